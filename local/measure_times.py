"""Word and phone times against TIMIT's own, and first words against the start of the speech."""

from pathlib import Path

import click
import numpy as np
from rapidfuzz.distance import Levenshtein

from snowfall_like import InputError, Recognizer
from snowfall_like.base.console import console
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut

# TIMIT's phones that CMUdict spells otherwise.
_AS_CMUDICT = {"ax": "ah", "ax-h": "ah", "axr": "er", "ix": "ih", "ux": "uw", "hv": "hh"}
_AS_CMUDICT |= {"el": "l", "em": "m", "en": "n", "nx": "n", "eng": "ng"}
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def labelled(path: Path) -> list[tuple[float, float, str]]:
    rows = map(str.split, path.read_text().splitlines())
    return [(int(start) / SAMPLE_RATE, int(end) / SAMPLE_RATE, name) for start, end, name in rows]


def phone_starts(path: Path) -> list[tuple[str, float]]:
    """In CMUdict's names. A stop begins with its closure."""
    starts, closed = [], ""
    for start, _, name in labelled(path):
        if name != closed and (closed, name) not in (("t", "ch"), ("d", "jh")):
            starts.append((_AS_CMUDICT.get(name, name).removesuffix("cl").upper(), start))
        else:
            starts[-1] = name.upper(), starts[-1][1]
        closed = name[0] if name.endswith("cl") else ""
    return starts


def speech_start(samples: np.ndarray) -> float:
    """Where the power first stays within 25 dB of its peak, and 10 above its floor, for 50 ms."""
    powers = samples[: len(samples) // 160 * 160].reshape(-1, 160).var(axis=1)
    loud = powers > max(powers.max() / 10**2.5, 10 * np.percentile(powers, 10))
    return int(np.convolve(loud, np.ones(5), "valid").argmax()) / 100


def summary(name: str, errors: list[float], within_ms: int) -> str:
    sizes = 1000 * np.abs(errors)
    share = np.mean(sizes <= within_ms + 1e-6)
    return f"{len(sizes)} {name}: mean error {sizes.mean():.1f} ms, {share:.0%} within {within_ms}"


@click.group()
def main() -> None:
    """Measure the times that `align` gives with the model in EXP."""


@main.command()
@click.argument("exp", type=_FOLDER)
@click.argument("source", type=_FOLDER)
@click.option("--tuning", is_flag=True, help="The half that chose the constants, not the other.")
def timit(exp: Path, source: Path, tuning: bool) -> None:
    """SOURCE has a folder for each speaker, with .wrd and .phn beside each audio file."""
    recognizer, refused = Recognizer.load(exp), 0
    words: list[float] = []
    phones: list[float] = []
    speakers = sorted(path for path in source.iterdir() if path.is_dir())[not tuning :: 2]
    for path in (path for speaker in speakers for path in sorted(speaker.iterdir())):
        if path.suffix in (".wrd", ".phn", ".txt"):
            continue
        truth = labelled(path.with_suffix(".wrd"))
        try:
            found = recognizer.align(path, " ".join(word for *_, word in truth)).as_written().words
        except InputError as error:
            click.echo(f"{path.name}: {error}", err=True)
            refused += 1
            continue
        for word, (start, end, _) in zip(found, truth, strict=True):
            words += [word.start - start, word.end - end]
        ours, theirs = [p for w in found for p in w.phones], phone_starts(path.with_suffix(".phn"))
        same = Levenshtein.opcodes([p.phone for p in ours], [name for name, _ in theirs])
        for i, j, size in same.as_matching_blocks():
            phones += [ours[i + k].start - theirs[j + k][1] for k in range(size)]
    click.echo(f"{refused} refused\n{summary('word starts and ends', words, 25)}")
    if "AH" in recognizer.decoder.lang.tokens:
        click.echo(summary("starts of phones that both have", phones, 25))


@main.command()
@click.argument("exp", type=_FOLDER)
@click.argument("source", type=_FOLDER)
def onsets(exp: Path, source: Path) -> None:
    """SOURCE is a corpus with a file for each utterance."""
    recognizer, errors, refused = Recognizer.load(exp), [], 0
    for utterance in read_source(source, LeftOut(), "utf-8"):
        (segment,) = utterance.segments
        samples = np.concatenate(list(utterance.blocks(segment)))
        try:
            first = recognizer.align(samples, segment.text or "").words[0]
            errors.append(first.start - speech_start(samples))
        except InputError as error:
            click.echo(f"{segment.id}: {error}", err=True)
            refused += 1
    click.echo(f"{refused} refused\n{summary('first words', errors, 80)}")


if __name__ == "__main__":
    with console():
        main(prog_name="local/measure_times.py")
