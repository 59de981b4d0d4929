"""Measure `align` and `prepare --align-with` on LibriSpeech. See egs/librispeech/RESULTS.md."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import soundfile

from snowfall_like import InputError, Recognizer
from snowfall_like.base.console import console
from snowfall_like.base.storage import write_text
from snowfall_like.base.textio import read_lines
from snowfall_like.data.audio import SAMPLE_RATE, load_audio
from snowfall_like.scoring.wer import Score, score_utterance

MISSING, WRONG = 0.1, 0.05  # of the sentences on each side, and of the words
Spoken = tuple[Path, list[str]]  # an utterance's audio and words


class Damaged(NamedTuple):
    """A text for a recording, and the utterance in which each word is said, or -1."""

    words: list[str]
    homes: list[int]
    edges: np.ndarray  # of the utterances, in seconds
    said: list[list[str]]


def read_utterances(source: Path, speakers: Path | None = None) -> list[Spoken]:
    """In reading order. `speakers` is a file that lists those to keep."""
    audio = {path.stem: path for path in source.rglob("*") if path.suffix != ".txt"}
    rows = (line.split() for path in source.rglob("*.trans.txt") for _, line in read_lines(path))
    kept = tuple(f"{line.strip()}-" for _, line in read_lines(speakers)) if speakers else ""
    return [(audio[name], words) for name, *words in sorted(rows) if name.startswith(kept)]


def join(utterances: list[Spoken], minutes: float, place: int, out: Path) -> Damaged:
    """Write `out`.wav and .txt, from the utterance at `place` on, and round again if need be."""
    rng, running = np.random.default_rng(place), [word for _, words in utterances for word in words]
    words, homes, edges = [], [], [0.0]
    said: list[list[str]] = []
    with soundfile.SoundFile(out.with_suffix(".wav"), "w", SAMPLE_RATE, 1) as file:
        while edges[-1] < 60 * minutes:
            (path, sentence), lot = utterances[place % len(utterances)], rng.random()
            place, is_spoken, has_text = place + 1, lot >= MISSING, lot < 1 - MISSING
            for word in sentence if has_text else ():
                words.append(running[rng.integers(len(running))] if rng.random() < WRONG else word)
                homes.append(len(said) if is_spoken and words[-1] == word else -1)
            if is_spoken:
                file.write(load_audio(path))
                edges.append(file.frames / SAMPLE_RATE)
                said.append(sentence)
    write_text(out.with_suffix(".txt"), " ".join(words))
    return Damaged(words, homes, np.array(edges), said)


def placed(record: dict, truth: Damaged) -> np.ndarray:
    """Counts of right words in their own utterance, of right words, of others placed, of others."""
    # A passage of unspoken text comes before the first word that starts at its end or later.
    parts = [(p["end"], 0, [None] * len(p["text"].split())) for p in record["unspoken"]]
    parts += [(w["start"], 1, [(w["start"] + w["end"]) / 2]) for w in record["words"]]
    times = np.array([t for *_, part in sorted(parts, key=lambda p: p[:2]) for t in part], float)
    homes, found = np.array(truth.homes), ~np.isnan(times)
    at_home = found & (truth.edges.searchsorted(times) - 1 == homes)
    return np.array([at_home, homes >= 0, found & (homes < 0), homes < 0]).sum(axis=1)


def run(*arguments: object) -> tuple[str, float, float]:
    """A command's output, CPU seconds and peak gigabytes."""
    command = [sys.executable, "-m", "snowfall_like", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()  # type: ignore[union-attr]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise InputError(f"`{arguments[0]}` failed; see above")
    return printed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
@click.argument("exp", type=_FOLDER)
@click.argument("source", type=_FOLDER)
@click.option("--speakers", type=_FILE, help="Only those listed in this file.")
@click.pass_context
def main(context: click.Context, exp: Path, source: Path, speakers: Path | None) -> None:
    """Measure the model in EXP on SOURCE, a LibriSpeech tree."""
    folder = Path(context.with_resource(tempfile.TemporaryDirectory()))
    context.obj = exp, read_utterances(source, speakers), source, folder


@main.command()
@click.argument("minutes", type=float, nargs=-1, required=True)
@click.pass_obj
def loose(given: tuple, minutes: tuple[float, ...]) -> None:
    """`align --loose` on recordings of so many MINUTES, with damaged texts."""
    exp, utterances, _, folder = given
    for number, length in enumerate(minutes):
        truth = join(utterances, length, number * len(utterances) // len(minutes), folder / "a")
        files = folder / "a.wav", folder / "a.txt"
        printed, seconds, gigabytes = run("align", exp, *files, "--loose", "--format=json")
        at_home, right, astray, unspoken = placed(json.loads(printed), truth)
        click.echo(
            f"{length:g} min: {at_home / right:.1%} of {right} right words in their utterance, "
            f"{astray / unspoken:.1%} of {unspoken} unspoken ones placed; "
            f"{seconds:.1f} s of CPU, {gigabytes:.2f} GB"
        )


@main.command()
@click.argument("minutes", type=float)
@click.pass_obj
def cut(given: tuple, minutes: float) -> None:
    """`prepare --align-with` on such a recording, and how faulty the text is before and after."""
    from lhotse import load_manifest_lazy

    exp, utterances, _, folder = given
    (corpus := folder / "corpus").mkdir()
    truth = join(utterances, minutes, 0, corpus / "a")
    click.echo(run("prepare", corpus, "--out", folder / "set", "--align-with", exp)[0], nl=False)
    said = [word for sentence in truth.said for word in sentence]
    exact = Recognizer.load(exp, max_mismatch=99, unknown_word_cost=3)
    timed = exact.align(corpus / "a.wav", " ".join(said)).words
    middles, kept = np.array([(word.start + word.end) / 2 for word in timed]), Score()
    for each in load_manifest_lazy(folder / "set" / "cuts.jsonl.gz") or ():
        first, after = middles.searchsorted([each.start, each.end])
        kept += score_utterance(said[first:after], each.supervisions[0].text.split())
    click.echo(f"given text {score_utterance(said, truth.words).kaldi_line()}")
    click.echo(f"kept text  {kept.kaldi_line()}")


if __name__ == "__main__":
    with console():
        main(prog_name="local/check_alignment.py")
