"""The loader alone: seconds of augmented speech that it delivers in a second."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.front_end import Fbank, FrontEnd, Waveform
from snowfall_like.data.loader import DataConfig, training_batches
from snowfall_like.data.prepare import PrepareConfig, prepare
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.scoring.markdown import markdown_table

EVERY_AUGMENTATION = DataConfig(
    time_warp_frames=20,
    gain_db=6,
    equalizer_db=3,
    frequency_warp=0.1,
    time_stretch=0.1,
    pad_to_bucket=True,
)
_WORKERS = (1, 2)
_GENERATED_UTTERANCES = 64


def loader_rows(run: Path | None, seconds: float) -> list[dict[str, Any]]:
    """On a recipe's training set, or on noise of LibriSpeech's lengths. All rows take `seconds`."""
    with tempfile.TemporaryDirectory() as scratch:
        noise, gain = _write_noise(Path(scratch, "audio")), DataConfig(gain_db=6)
        features = PreparedSet(run / "data" / "train") if run else _prepared(noise, Fbank())
        jobs = {
            "stored features, every augmentation": (
                features,
                features.front_end,
                EVERY_AUGMENTATION,
            ),
            "stored waveform (noise), gain": (_prepared(noise, Waveform()), Waveform(), gain),
            "waveform from the audio files, gain": (features, Waveform(), gain),
        }
        each = seconds / (len(jobs) * len(_WORKERS))
        return [
            {"input": name, **_measure(prepared, front_end, replace(config, workers=workers), each)}
            for name, (prepared, front_end, config) in jobs.items()
            for workers in _WORKERS
        ]


def loader_table(rows: list[dict[str, Any]]) -> str:
    cells = [
        [row["input"], row["workers"], f"{row['per_second']:,.0f}", f"{row['per_cpu_second']:,.0f}"]
        for row in rows
    ]
    return markdown_table(["Loader", "Workers", "Speech, s a second", "s a CPU second"], cells)


def _measure(
    prepared: PreparedSet, front_end: FrontEnd, config: DataConfig, seconds: float
) -> dict[str, Any]:
    def speech(config: DataConfig) -> Iterator[float]:
        for epoch in count():
            for batch in training_batches(
                prepared, config, seed=0, epoch=epoch, front_end=front_end
            ):
                yield int(batch.lengths.sum()) * front_end.hop_seconds

    next(speech(replace(config, workers=0)))  # compiles
    total, began, cpu_began = 0.0, time.perf_counter(), time.process_time()
    for amount in speech(config):
        total += amount
        wall, cpu = time.perf_counter() - began, time.process_time() - cpu_began
        if wall > seconds:
            break
    return {"workers": config.workers, "per_second": total / wall, "per_cpu_second": total / cpu}


def _write_noise(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number, seconds in enumerate(rng.uniform(8, 16, _GENERATED_UTTERANCES)):
        noise = rng.normal(0, 0.05, round(seconds * SAMPLE_RATE))
        soundfile.write(folder / f"{number}.flac", noise, SAMPLE_RATE)
    return folder


def _prepared(audio: Path, front_end: FrontEnd) -> PreparedSet:
    out = audio.with_name(type(front_end).__name__)
    prepare(audio, out, PrepareConfig(allow_untranscribed=True, front_end=front_end))
    return PreparedSet(out)
