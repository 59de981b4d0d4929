"""Log-mel filter bank features, for a whole signal or a stream."""

from collections.abc import Callable
from functools import cache

import numpy as np

from snowfall_like.data.audio import SAMPLE_RATE

NUM_MEL = 80
FRAME_SHIFT = 0.01
LOW_HZ, HIGH_HZ = 20.0, 7600.0
# The value of every bin in digital silence.
LOG_FLOOR = float(np.log(np.finfo(np.float32).eps))

_SHIFT = round(FRAME_SHIFT * SAMPLE_RATE)
_WINDOW = 400
# Frame t is centred on the middle of shift t, so the first one reaches this far before the signal.
_OVERHANG = (_WINDOW - _SHIFT) // 2
# Few enough for the intermediate arrays to stay in the cache.
_FRAMES_AT_ONCE = 256


def count_frames(samples: int) -> int:
    return (samples + _SHIFT // 2) // _SHIFT


def fbank(samples: np.ndarray) -> np.ndarray:
    """(T, 80) float32 from 16 kHz samples in [-1, 1]: the values of lhotse's default `Fbank`."""
    stream = StreamingFbank()
    return np.concatenate([stream.push(samples), stream.flush()])


class StreamingFbank:
    """`fbank` piece by piece. Each call returns the (frames, 80) that have become complete."""

    _pending: np.ndarray
    _samples: int
    _frames: int

    def __init__(self) -> None:
        self._reset()

    def push(self, samples: np.ndarray) -> np.ndarray:
        self._samples += len(samples)
        self._pending = np.concatenate([self._pending, np.asarray(samples, dtype=np.float32)])
        ready = max(0, (self._samples + _OVERHANG - _WINDOW) // _SHIFT + 1)
        return self._emit(ready, mirrored_tail=0)

    def flush(self) -> np.ndarray:
        """The last frames. The next `push` begins a new signal."""
        features = self._emit(count_frames(self._samples), mirrored_tail=_WINDOW)
        self._reset()
        return features

    def _reset(self) -> None:
        self._pending = np.zeros(0, np.float32)
        self._samples = self._frames = 0

    def _emit(self, total: int, mirrored_tail: int) -> np.ndarray:
        count = total - self._frames
        features = np.empty((count, NUM_MEL), np.float32)
        if count == 0:
            return features
        # Kaldi continues a signal past both ends with its mirror image.
        mirrored_head = _OVERHANG if self._frames == 0 else 0
        signal = np.pad(self._pending, (mirrored_head, mirrored_tail), mode="symmetric")
        for first in range(0, count, _FRAMES_AT_ONCE):
            last = min(first + _FRAMES_AT_ONCE, count)
            features[first:last] = _extractor()(
                signal[first * _SHIFT : (last - 1) * _SHIFT + _WINDOW]
            )
        self._pending, self._frames = signal[count * _SHIFT :].copy(), total
        return features


@cache
def _extractor() -> Callable[[np.ndarray], np.ndarray]:
    """lhotse's filter bank over the windows that fit wholly in a signal."""
    # Imported late: training needs this module's constants and not lhotse's import time.
    import torch
    from lhotse.features.kaldi.layers import Wav2LogFilterBank

    layer = Wav2LogFilterBank(
        SAMPLE_RATE, num_filters=NUM_MEL, low_freq=LOW_HZ, high_freq=HIGH_HZ
    ).eval()
    # Set afterwards, as the constructor warns about frame counts that this module handles itself.
    layer.wav2win.snip_edges = True

    def extract(signal: np.ndarray) -> np.ndarray:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return layer(torch.from_numpy(signal)[None])[0].numpy()

    return extract
