"""The speed and WER of `transcribe` with a hub model, beside transformers and faster-whisper."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import click
import numpy as np
import torch

from snowfall_like import Recognizer
from snowfall_like.base.console import console
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import score_utterance

Transcriber = Callable[[np.ndarray], str]


def ours(name: str) -> Transcriber:
    recognizer = Recognizer.load(name, device="cpu")
    return lambda samples: recognizer.transcribe(samples, confidence=False).text


def plain_transformers(name: str) -> Transcriber:
    from transformers import AutoModelForCTC, AutoProcessor

    model = AutoModelForCTC.from_pretrained(name, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(name)

    @torch.inference_mode()
    def transcribe(samples: np.ndarray) -> str:
        inputs = processor.feature_extractor(
            samples, sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        return processor.batch_decode(model(**inputs).logits.argmax(2))[0]

    return transcribe


def faster_whisper(name: str) -> Transcriber:
    """At its quickest: greedy, told the language, and with no times."""
    from faster_whisper import WhisperModel

    model = WhisperModel(name, "cpu", compute_type="int8", cpu_threads=torch.get_num_threads())
    run = partial(model.transcribe, language="en", beam_size=1, without_timestamps=True)
    return lambda samples: " ".join(segment.text for segment in run(samples)[0])


@click.command(context_settings={"show_default": True})
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="nvidia/parakeet-ctc-0.6b", help="A CTC model of transformers.")
@click.option("--whisper", help="A model of faster-whisper, such as small, or its folder.")
@click.option("--every", default=1, help="Take one utterance in so many.")
def main(source: Path, model: str, whisper: str | None, every: int) -> None:
    """Transcribe the utterances of the corpus SOURCE one at a time, the programs taking turns."""
    clips = [
        (np.concatenate(list(utterance.blocks(segment))), normalise_text(segment.text or ""))
        for utterance in islice(read_source(source, LeftOut(), "utf-8"), 0, None, every)
        for segment in utterance.segments
    ]
    loaders = {
        "snowfall-like": partial(ours, model),
        "transformers, float32": partial(plain_transformers, model),
        **({"faster-whisper, int8": partial(faster_whisper, whisper)} if whisper else {}),
    }
    programs, loading = {}, {}
    for name, load in loaders.items():
        start = time.perf_counter()
        programs[name] = load()
        programs[name](clips[0][0])  # mapped weights are read only now
        loading[name] = time.perf_counter() - start
    totals = {name: np.zeros(3) for name in programs}
    for samples, text in clips:
        for name, transcribe in programs.items():
            start, cpu_start = time.perf_counter(), time.process_time()
            words = normalise_text(transcribe(samples)).upper().split()
            seconds = time.perf_counter() - start, time.process_time() - cpu_start
            totals[name] += (*seconds, score_utterance(text.upper().split(), words).errors)
    speech = sum(len(samples) for samples, _ in clips) / SAMPLE_RATE
    count = sum(len(text.split()) for _, text in clips)
    click.echo(f"{speech:.0f} s of speech, {count:,} words, {torch.get_num_threads()} thread(s)\n")
    rows = [
        [
            name,
            *(
                f"{x:.2f}"
                for x in (speech / wall, speech / cpu, 100 * errors / count, loading[name])
            ),
        ]
        for name, (wall, cpu, errors) in totals.items()
    ]
    header = "Program", "Times real time", "By CPU time", "WER", "Seconds to start"
    click.echo(markdown_table(header, rows))


if __name__ == "__main__":
    with console():
        main(prog_name="local/measure_transcription.py")
