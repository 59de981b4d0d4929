"""Time and peak memory of `prepare`, `lm train`, `lang` and `score` at two sizes.

Each command runs in a process of its own, and start-up is included. The larger input is ten copies
of the smaller: under new ids for `prepare` and `score`, and with renamed words for the LM. Its
distinct trigrams grow nearly tenfold, which is more than in real text, while its vocabulary does
not grow. The default sizes write about 6 GB to TMPDIR, and need up to 13 GB of memory.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import click

from snowfall_like.base.console import console
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_blocks
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut, Utterance

FACTOR = 10
ERROR_RATE = 0.15
MINI_NGRAMS = 2_000_000
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

Command = list[str | Path]


@dataclass(frozen=True)
class Base:
    """The smaller size. None means all that `data` has."""

    data: Path
    utterances: int | None
    words: int | None
    ngrams: int


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def prepare_job(base: Base, copies: int, work: Path) -> tuple[Command, str]:
    """Each copy of an utterance has its own id and speaker, and is decoded and stored anew."""
    tables: dict[str, list[str]] = {"wav.scp": [], "text": [], "utt2spk": []}
    for utterance in _utterances(base, "train-clean-5"):
        (segment,) = utterance.segments
        for copy in range(copies):
            values = utterance.audio.tracks[0].source, segment.text, f"{segment.speaker}-{copy}"
            for lines, value in zip(tables.values(), values, strict=True):
                lines.append(f"{utterance.id}-{copy} {value}\n")
    for name, lines in tables.items():
        (work / name).write_text("".join(lines), encoding="utf-8")
    return ["prepare", work, "--out", work / "prepared"], f"{len(tables['text']):,} utterances"


def lm_job(base: Base, copies: int, work: Path) -> tuple[Command, str]:
    counts: Counter[str] = Counter()
    for words in _text(base):
        counts.update(words)
    del counts["\n"]
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    tables = [renaming(ranked, copy) | {"\n": "\n"} for copy in range(copies)]
    with open(work / "lm.txt", "w", encoding="utf-8") as file:
        for words in _text(base):
            file.writelines(" ".join(map(table.__getitem__, words)) for table in tables)
    size = ["--max-ngrams", str(copies * base.ngrams)]
    command: Command = ["lm", "train", work / "lm.txt", "--out", work / "lm.arpa", *size]
    return command, f"{copies * counts.total():,} words"


def renaming(ranked: list[str], copy: int) -> dict[str, str]:
    """Each word to the one `copy` places on, within its band of equally common words.

    Plain copies of a text would add no n-grams. Renamed ones keep its statistics and share few.
    """
    bands = (ranked[first : first + FACTOR] for first in range(0, len(ranked), FACTOR))
    return {word: band[(n + copy) % len(band)] for band in bands for n, word in enumerate(band)}


def lang_job(base: Base, copies: int, work: Path) -> tuple[Command, str]:
    arpa = work / "lm.arpa"
    if not arpa.exists():
        measure(lm_job(base, copies, work)[0])
    with open(arpa, encoding="utf-8") as file:
        ngrams = sum(int(x.split("=")[1]) for x in islice(file, 6) if x.startswith("ngram "))
    return ["lang", "--arpa", arpa, "--out", work / "lang"], f"{ngrams:,} n-grams"


def score_job(base: Base, copies: int, work: Path) -> tuple[Command, str]:
    texts = [(u.segments[0].text or "").split() for u in _utterances(base, "dev-clean-2")]
    words, rng = [word for text in texts for word in text], random.Random(0)

    def misheard(word: str) -> str:
        other = rng.choice(words)
        return rng.choice([other, "", f"{word} {other}"]) if rng.random() < ERROR_RATE else word

    for name, change in ("ref.txt", str), ("hyp.txt", misheard):
        lines = (f"u{n} {' '.join(map(change, text))}\n" for n, text in enumerate(texts * copies))
        (work / name).write_text("".join(lines), encoding="utf-8")
    return ["score", work / "ref.txt", work / "hyp.txt"], f"{copies * len(words):,} words"


JOBS: dict[str, Callable[[Base, int, Path], tuple[Command, str]]] = {
    "score": score_job,
    "prepare": prepare_job,
    "lm": lm_job,
    "lang": lang_job,
}


def _utterances(base: Base, part: str) -> list[Utterance]:
    """Evenly spaced, so that a few are not all one speaker's."""
    found = sorted(read_source(base.data / "LibriSpeech" / part, LeftOut()))
    count = min(base.utterances or len(found), len(found))
    return [found[n * len(found) // count] for n in range(count)]


def _text(base: Base) -> Iterator[list[str]]:
    """Blocks of whole lines, with a line's end as a word of its own."""
    total = 0
    for _, block in read_blocks(base.data / "lm" / "books.txt.xz"):
        words = []
        for line in block.splitlines():
            sentence = line.split()
            words += [*sentence, "\n"]
            total += len(sentence)
            if base.words and total >= base.words:
                yield words
                return
        yield words


def measure(command: Command) -> Cost:
    """Run one command in a process of its own. Start-up is counted."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "snowfall_like", *command], stdout=2) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        message = f"`{command[0]}` ended with status {process.returncode}"
        raise InputError(f"{message}; if it ran out of memory, choose a smaller base size")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6)


_COUNT = click.IntRange(min=1)


@click.command()
@click.option("--job", "jobs", type=click.Choice(list(JOBS)), multiple=True, help="[default: all]")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=SHARED_DATA,
    help="Holds LibriSpeech/{train-clean-5,dev-clean-2} and lm/books.txt.xz.",
)
@click.option("--utterances", type=_COUNT, help="Base size of prepare and score.  [default: all]")
@click.option("--words", type=_COUNT, help="Base size of the LM's text.  [default: all]")
@click.option(
    "--ngrams", type=_COUNT, default=MINI_NGRAMS, show_default=True, help="Base size of the LM."
)
def main(jobs: tuple[str, ...], **sizes: Any) -> None:
    """Print a Markdown table of each job's cost at the base size and at ten times it."""
    base = Base(**sizes)
    click.echo("| Command | Input | Seconds | CPU seconds | Peak MB |\n|---|---|--:|--:|--:|")
    # A new process inherits its parent's peak memory, so another one makes the inputs.
    with ProcessPoolExecutor(1) as maker, tempfile.TemporaryDirectory(prefix="scaling-") as scratch:
        for name in (name for name in JOBS if name in jobs or not jobs):
            for copies in 1, FACTOR:
                work = Path(scratch) / str(copies)
                work.mkdir(exist_ok=True)
                command, size = maker.submit(JOBS[name], base, copies, work).result()
                cost = measure(command)
                figures = f"{cost.seconds:.1f} | {cost.cpu_seconds:.1f} | {cost.megabytes:,.0f}"
                click.echo(f"| `{'lm train' if name == 'lm' else name}` | {size} | {figures} |")


if __name__ == "__main__":
    with console():
        main(prog_name="python -m local.measure_scaling")
