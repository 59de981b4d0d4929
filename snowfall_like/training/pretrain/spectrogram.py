"""The second-feature target: log linear spectrograms, computed from the cuts' audio."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.front_end import Fbank
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.models.encoders.encoder import normalize_utterances

_FBANK = Fbank()
_SHIFT, _WINDOW = _FBANK.hop_samples, round(_FBANK.window_seconds * SAMPLE_RATE)
_POWER_FLOOR = 1e-10


class Spectrograms:
    """Frames line up with the filterbanks'. They are not stored: 1,025 bins take 13 times more."""

    def __init__(self, prepared: PreparedSet, bins: int) -> None:
        self.bins, self._prepared = bins, prepared
        records = map(prepared.record, range(len(prepared)))
        self._records = {prepared.labels(record).cut_id: record for record in records}
        low, high = np.log1p(np.array([_FBANK.low_hz, _FBANK.high_hz]) / 700)
        mel = np.log1p(np.linspace(0, SAMPLE_RATE / 2, bins) / 700)
        nearest = np.rint((mel - low) / (high - low) * (_FBANK.dim + 1)) - 1
        # The filterbank channel that is centred nearest to each bin: masking it masks the bin.
        self.channel_of_bin = nearest.clip(0, _FBANK.dim - 1).astype(np.int64)

    def normalized(self, cut_ids: Sequence[str], lengths: Sequence[int], size: int) -> Tensor:
        """(N, size, bins): each cut's first `length` frames, normalised by utterance."""
        batch = torch.zeros(len(cut_ids), size, self.bins)
        for row, cut_id, length in zip(batch, cut_ids, lengths, strict=True):
            if length:
                row[:length] = self._compute(cut_id, length)
        return normalize_utterances(batch, torch.tensor(lengths))

    def _compute(self, cut_id: str, frames: int) -> Tensor:
        samples = self._prepared.samples(self._records[cut_id])
        padded = np.pad(samples, ((_WINDOW - _SHIFT) // 2, _WINDOW))
        windows = torch.from_numpy(padded).unfold(0, _WINDOW, _SHIFT)[:frames]
        spectrum = torch.fft.rfft(windows * torch.hann_window(_WINDOW), n=2 * (self.bins - 1))
        return (spectrum.abs().square() + _POWER_FLOOR).log()
