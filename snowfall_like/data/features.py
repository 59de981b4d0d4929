"""The default filterbank by its former names. New code takes a `FrontEnd`."""

from collections.abc import Iterator

import numpy as np

from snowfall_like.data.front_end import LOG_FLOOR, Fbank

__all__ = ["FRAME_SHIFT", "HIGH_HZ", "LOG_FLOOR", "LOW_HZ", "NUM_MEL", "StreamingFbank", "fbank"]

fbank = Fbank()
NUM_MEL, FRAME_SHIFT, LOW_HZ, HIGH_HZ = fbank.dim, fbank.hop_seconds, fbank.low_hz, fbank.high_hz


class StreamingFbank:
    def __init__(self) -> None:
        self._blocks: list[np.ndarray] = []
        self._frames = fbank.stream(self._pushed())

    def _pushed(self) -> Iterator[np.ndarray]:
        while self._blocks:
            yield self._blocks.pop()

    def push(self, samples: np.ndarray) -> np.ndarray:
        self._blocks.append(samples)
        return next(self._frames)

    def flush(self) -> np.ndarray:
        last, self._frames = next(self._frames), fbank.stream(self._pushed())
        return last
