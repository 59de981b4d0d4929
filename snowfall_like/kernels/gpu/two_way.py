"""How MMI's two sweeps are run, in two launches each for any number of frames.

The first launch has two programs for each utterance. One takes all its frames forwards and the
other backwards, at the same time, and both keep every frame's values: the *history*. The second
launch has a program for each frame, which multiplies the two histories into posteriors and adds
them to the gradient.

Scores may be -inf, and padding is never read. A NaN that is read makes the total NaN.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from snowfall_like.kernels.gpu.launch import how_many_fit


class Gradient(NamedTuple):
    """Utterance `n` adds its posteriors times `scale * factors[n]` to the last two.

    It adds nothing if its factor is 0, or its value is not finite.
    """

    values: Tensor  # (N,) float64, like the next: the totals, or what was made of them
    factors: Tensor
    scale: float
    to_scores: Tensor  # (N, T, V) float32
    to_weights: Tensor | None  # float32


class TwoWaySweep(ABC):
    """`scores` is (N, T, V) float32 with adjacent columns, and `lengths` is (N,) int32.

    An utterance's history is `rows` by `room` doubles in each direction.
    """

    def __init__(self, scores: Tensor, lengths: Tensor, rows: int, room: int) -> None:
        count, self._frames, self._columns = scores.shape
        self._batch, self._shape = (scores, *scores.stride()[:2], lengths), (rows, room)
        self.totals = scores.new_empty(count, dtype=torch.float64)
        size = how_many_fit(count, 16 * rows * room, scores.device)
        self._groups = [range(first, min(first + size, count)) for first in range(0, count, size)]
        # If the whole batch's history does not fit, each group's is computed again when needed.
        self._kept = self._history(self._groups[0]) if size == count else None
        for group in self._groups if size < count else ():
            self._history(group)

    def add_to(self, gradient: Gradient) -> None:
        for group in self._groups:
            self._collect(
                group, self._history(group) if self._kept is None else self._kept, gradient
            )

    def release(self) -> None:
        """Give back the history's memory. `add_to` still works."""
        self._kept = None

    def _history(self, group: range) -> Tensor:
        history = self.totals.new_empty(len(group), 2, *self._shape)
        self._recurse(group, history)
        return history

    @abstractmethod
    def _recurse(self, group: range, history: Tensor) -> None:
        """Fill the history and the totals of these utterances."""

    @abstractmethod
    def _collect(self, group: range, history: Tensor, gradient: Gradient) -> None: ...
