"""A batch's scores on the CPU, as the kernels read them without a copy."""

import numpy as np
from torch import Tensor


class Frames:
    """An (N, T, V) `array` whose memory is `flat`, with a row for each frame.

    The rows go by utterance or, as `torch.nn.CTCLoss` has them, by time.
    """

    def __init__(self, array: np.ndarray) -> None:
        count, length, size = array.shape
        turned = array.transpose(1, 0, 2)
        self._by_time = turned.flags.c_contiguous and not array.flags.c_contiguous
        self.array = array if self._by_time else np.ascontiguousarray(array)
        self.flat = (turned if self._by_time else self.array).reshape(-1, size)
        self.firsts = np.arange(count) * (1 if self._by_time else length)
        self.step = count if self._by_time else 1

    @classmethod
    def of(cls, scores: Tensor) -> "Frames":
        return cls(scores.detach().cpu().numpy())

    def rows(self, n: int, length: int) -> np.ndarray:
        """Those of utterance `n`."""
        return np.arange(self.firsts[n], self.firsts[n] + length * self.step, self.step)

    def like(self, flat: np.ndarray) -> "Frames":
        """Other values in the same order."""
        count, length, size = self.array.shape
        if self._by_time:
            return Frames(flat.reshape(length, count, size).transpose(1, 0, 2))
        return Frames(flat.reshape(count, length, size))

    def zeros(self) -> "Frames":
        return self.like(np.zeros(self.flat.shape, self.flat.dtype))
