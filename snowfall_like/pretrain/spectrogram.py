"""The second-feature target: log linear spectrograms, computed from the cuts' audio."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.audio import SAMPLE_RATE, load_audio, resample
from snowfall_like.data.features import FRAME_SHIFT, HIGH_HZ, LOW_HZ, NUM_MEL
from snowfall_like.data.prepared import CUTS_FILE, PreparedSet
from snowfall_like.models.encoders.encoder import normalize_utterances

_SHIFT, _WINDOW = round(FRAME_SHIFT * SAMPLE_RATE), 400
_POWER_FLOOR = 1e-10


class _Stretch(NamedTuple):
    """Seconds of a file as it is stored, to be played at `speed`."""

    path: str
    start: float
    duration: float
    channel: int | None
    speed: float


class Spectrograms:
    """Frames line up with the filterbanks'. They are not stored: 1,025 bins take 13 times more."""

    def __init__(self, prepared: PreparedSet, bins: int) -> None:
        self.bins, self._manifest = bins, prepared.folder / CUTS_FILE
        self._stretches = dict(
            self._parse(number, line) for number, line in read_lines(self._manifest, compose=False)
        )
        low, high = np.log1p(np.array([LOW_HZ, HIGH_HZ]) / 700)
        mel = np.log1p(np.linspace(0, SAMPLE_RATE / 2, bins) / 700)
        nearest = np.rint((mel - low) / (high - low) * (NUM_MEL + 1)) - 1
        # The filterbank channel that is centred nearest to each bin: masking it masks the bin.
        self.channel_of_bin = nearest.clip(0, NUM_MEL - 1).astype(np.int64)

    def normalized(self, cut_ids: Sequence[str], lengths: Sequence[int], size: int) -> Tensor:
        """(N, size, bins): each cut's first `length` frames, normalised by utterance."""
        batch = torch.zeros(len(cut_ids), size, self.bins)
        for row, cut_id, length in zip(batch, cut_ids, lengths, strict=True):
            if length:
                row[:length] = self._compute(cut_id, length)
        return normalize_utterances(batch, torch.tensor(lengths))

    def _compute(self, cut_id: str, frames: int) -> Tensor:
        if cut_id not in self._stretches:
            raise InputError(f"lacks the cut {cut_id}; run `prepare` again", self._manifest)
        path, start, duration, channel, speed = self._stretches[cut_id]
        samples = resample(load_audio(path, start, duration, channel), SAMPLE_RATE * speed)
        if len(samples) < (frames - 1) * _SHIFT:
            raise InputError("is shorter than when it was prepared; run `prepare` again", path)
        padded = np.pad(samples, ((_WINDOW - _SHIFT) // 2, _WINDOW))
        windows = torch.from_numpy(padded).unfold(0, _WINDOW, _SHIFT)[:frames]
        spectrum = torch.fft.rfft(windows * torch.hann_window(_WINDOW), n=2 * (self.bins - 1))
        return (spectrum.abs().square() + _POWER_FLOOR).log()

    def _parse(self, number: int, line: str) -> tuple[str, _Stretch]:
        try:
            cut = json.loads(line)
            (source,) = cut["recording"]["sources"]
            transforms = cut["recording"].get("transforms", [])
            speed = next((t["kwargs"]["factor"] for t in transforms if t["name"] == "Speed"), 1.0)
            channel = None if isinstance(cut["channel"], list) else cut["channel"]
            times = cut["start"] * speed, cut["duration"] * speed
            if source["type"] == "file":
                return cut["id"], _Stretch(source["source"], *times, channel, speed)
            message = "the audio is not a file, and `target: spectrogram` runs no commands"
        except (ValueError, KeyError, TypeError, AttributeError):
            message = "is not a cut as `prepare` writes them"
        raise InputError(f"{message}; prepare the set again from files", self._manifest, number)
