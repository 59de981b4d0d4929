"""Measure a trained model as it is deployed: confidences, long files, sherpa-onnx and start-up.

local/python.sh -m local.check_deployment EXP LibriSpeech/dev-clean-2 data/dev
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import soundfile
import torch

from snowfall_like import Recognizer
from snowfall_like.base.console import console
from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE, load_audio
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.data.sources.fields import AUDIO_SUFFIXES
from snowfall_like.recognition.export.sherpa import GRAPH, MODEL, SHERPA_BEAM, TOKENS, WORDS, export
from snowfall_like.recognition.model_scores import read_speaker_list
from snowfall_like.scoring.wer import GAP, Score, align_words, score_utterance

TIMED_SECONDS, TIMED_RUNS = 10, 3
MAX_ACTIVE = 3000  # sherpa-onnx's default
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

Chapter = list[tuple[Path, list[str]]]  # each utterance's audio and words, in reading order


class Setup(NamedTuple):
    exp: Path
    exported: Path
    max_active: int
    deadline: float  # by time.time(), which processes share


class Measured(NamedTuple):
    apart: Score
    joined: Score
    sherpa: Score
    confidences: list[float]
    right: list[bool]


def read_chapters(source: Path, prepared: Path, speakers: Path | None) -> dict[str, Chapter]:
    """The prepared set's utterances, grouped by the folder of `source` that holds their audio."""
    audio = {path.stem: path for path in source.rglob("*") if path.suffix in AUDIO_SUFFIXES}
    rows = sorted(PreparedSet(prepared).supervisions(perturbed=False))
    chosen = {speaker for _, speaker, _ in rows}
    if speakers is not None:
        chosen = read_speaker_list(speakers, chosen)
    chapters = defaultdict(list)
    for name, speaker, text in rows:
        if name not in audio:
            raise InputError(f"has no audio for {name}; give the source of {prepared}", source)
        if speaker in chosen:
            chapters[audio[name].parent.name].append((audio[name], text.split()))
    return dict(chapters)


def area_under_roc(scores: Sequence[float], right: Sequence[bool]) -> float:
    """The chance that a right word scores above a wrong one, with half of the ties."""
    values, marks = np.array(scores), np.array(right, bool)
    wrong = np.sort(values[~marks])
    if not 0 < len(wrong) < len(values):
        return float("nan")
    below, up_to = (wrong.searchsorted(values[marks]), wrong.searchsorted(values[marks], "right"))
    return float(np.mean(below + up_to) / (2 * len(wrong)))


def sherpa_recognizer(
    exported: Path, max_active: int = MAX_ACTIVE
) -> Callable[[np.ndarray], list[str]]:
    """sherpa-onnx on the folder that `export` wrote: 16 kHz samples to words."""
    import sherpa_onnx

    recognizer = sherpa_onnx.OfflineRecognizer.from_zipformer_ctc(
        str(exported / MODEL),
        str(exported / TOKENS),
        ctc_graph=str(exported / GRAPH),
        ctc_max_active=max_active,
    )
    words = (exported / WORDS).read_text("utf-8").split()[::2]

    def recognize(samples: np.ndarray) -> list[str]:
        stream = recognizer.create_stream()
        stream.accept_waveform(SAMPLE_RATE, samples)
        recognizer.decode_stream(stream)
        return [words[word] for word in stream.result.words]

    return recognize


@cache
def _recognizers(setup: Setup) -> tuple[Recognizer, Callable[[np.ndarray], list[str]]]:
    torch.set_num_threads(1)
    ours = Recognizer.load(setup.exp, device="cpu", max_active=setup.max_active)
    return ours, sherpa_recognizer(setup.exported, setup.max_active)


def measure(setup: Setup, chapter: Chapter) -> Measured | None:
    if time.time() > setup.deadline:
        return None
    ours, sherpa = _recognizers(setup)
    apart = theirs = Score()
    parts, confidences, right = [], [], []
    for path, spoken in chapter:
        parts.append(load_audio(path))
        transcript = ours.transcribe(parts[-1])
        heard = transcript.text.split()
        apart += score_utterance(spoken, heard)
        theirs += score_utterance(spoken, sherpa(parts[-1]))
        confidences += [word.confidence or 0.0 for word in transcript.words]
        right += [ref == hyp for ref, hyp in align_words(spoken, heard) if hyp != GAP]
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(f"{folder}/chapter.wav", np.concatenate(parts), SAMPLE_RATE, "FLOAT")
        whole = ours.transcribe(f"{folder}/chapter.wav", confidence=False).text.split()
    joined = score_utterance([word for _, spoken in chapter for word in spoken], whole)
    return Measured(apart, joined, theirs, confidences, right)


def transcribe_seconds(exp: Path, chapter: Chapter, clip: Path) -> list[float]:
    """The command's wall time on the chapter's opening, in new processes."""
    samples = np.zeros(0, np.float32)
    for path, _ in chapter:
        if len(samples) < TIMED_SECONDS * SAMPLE_RATE:
            samples = np.append(samples, load_audio(path))
    soundfile.write(clip, np.resize(samples, TIMED_SECONDS * SAMPLE_RATE), SAMPLE_RATE)
    command = [sys.executable, "-m", "snowfall_like", "transcribe", exp, clip, "--format=json"]
    seconds = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - start)
    return seconds


@click.command()
@click.argument("exp", type=_FOLDER)
@click.argument("source", type=_FOLDER)
@click.argument("prepared", type=_FOLDER)
@click.option("--speakers", type=click.Path(path_type=Path), help="Only those listed in this file.")
@click.option("--chapter", "wanted", multiple=True, help="Only this chapter; may be repeated.")
@click.option("--max-active", default=MAX_ACTIVE, show_default=True, help="For both searches.")
@click.option("--beam", default=SHERPA_BEAM, show_default=True, help="As for `export`.")
@click.option("--minutes", default=2.5, show_default=True, help="No chapter is begun after this.")
@click.option("--jobs", type=click.IntRange(1), help="Processes. [default: one a core]")
def main(
    exp: Path,
    source: Path,
    prepared: Path,
    speakers: Path | None,
    wanted: tuple[str, ...],
    max_active: int,
    beam: float,
    minutes: float,
    jobs: int | None,
) -> None:
    """Measure EXP on SOURCE, a folder of audio for each chapter, with the words of PREPARED."""
    found = read_chapters(source, prepared, speakers)
    if strangers := set(wanted) - set(found):
        raise InputError(f"has no chapter {min(strangers)}; give one such as {min(found)}", source)
    chapters = [found[name] for name in wanted or found]
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "export")
        difference = export(exp, exported, beam)
        setup = Setup(exp, exported, max_active, time.time() + 60 * minutes)
        with ProcessPoolExecutor(jobs or torch.get_num_threads(), context) as pool:
            results = [result for result in pool.map(partial(measure, setup), chapters) if result]
        if not results:
            raise InputError("the time ran out before the first chapter; raise --minutes")
        # Last, when the kernels are compiled and the files are in the system's cache.
        seconds = transcribe_seconds(exp, chapters[0], Path(folder, "clip.wav"))

    apart, joined, sherpa, confidences, right = (
        sum(parts[1:], parts[0]) for parts in zip(*results, strict=True)
    )
    click.echo(f"{len(results)} of {len(chapters)} chapters, max_active {max_active}")
    click.echo(f"utterances       {apart.kaldi_line()}")
    for name, score in (("joined chapters", joined), ("sherpa-onnx", sherpa)):
        click.echo(f"{name:16} {score.kaldi_line()} {score.wer - apart.wer:+.2f}")
    click.echo(f"confidence       AUC {area_under_roc(confidences, right):.3f}, {len(right)} words")
    click.echo(f"ONNX             within {difference:.1e} of torch")
    times = ", ".join(f"{each:.2f}" for each in seconds)
    click.echo(f"transcribe       {times} s for a {TIMED_SECONDS}-second file, loading included")


if __name__ == "__main__":
    with console():
        main(prog_name="local/check_deployment.py")
