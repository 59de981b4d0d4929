"""The paths of a `SparseBigram` on the CPU, in no more memory than their gradient takes."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from snowfall_like.engines.autograd import WithGradient
from snowfall_like.engines.frames import Frames
from snowfall_like.engines.paths import Labels
from snowfall_like.graphs.bigram import SparseBigram, token_columns
from snowfall_like.kernels.lanes import WIDTH
from snowfall_like.kernels.sparse_bigram import (
    Group,
    SparseTransitions,
    sparse_sweep,
    sparse_transitions,
)
from snowfall_like.kernels.threads import map_threads

# A graph's last weights, and their layout. A fixed P is laid out once.
_laid_out: "WeakKeyDictionary[SparseBigram, tuple[np.ndarray, SparseTransitions]]"
_laid_out = WeakKeyDictionary()


class SparsePaths:
    def __init__(
        self, scores: Tensor, lengths: list[int], graph: SparseBigram, weights: Tensor
    ) -> None:
        self._scores, self._given, self._lengths = scores, Frames.of(scores), np.array(lengths)
        self._transitions = _transitions(graph, weights.detach().cpu().numpy())
        self._totals = np.empty(len(lengths))
        self._occupancy: Frames | None = self._sweep("tokens")

    @property
    def totals(self) -> Tensor:
        def backward(gradient: Tensor) -> tuple[Tensor]:
            return (self._tensor(self._weighted(gradient.cpu().numpy()).array),)

        return WithGradient.apply(self._tensor(self._totals.copy()), backward, self._scores)

    def less(self, numerator: Any, scale: float) -> Tensor:
        return difference(self._totals, self._weighted, scale, numerator)

    def occupancy(self) -> Tensor:
        return self._tensor((self._occupancy or self._sweep("tokens")).array.copy())

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        def backward(cost: Tensor) -> tuple[Tensor]:
            costs = self._given.zeros()
            costs.array[:] = cost.cpu().numpy()
            return (self._tensor(self._sweep(labels, costs.flat).array),)

        value = self.occupancy() if labels == "tokens" else self._tensor(self._sweep(labels).array)
        return WithGradient.apply(value, backward, self._scores)

    def nbest(self, count: int) -> list[list[list[int]]]:
        raise NotImplementedError("a bigram over tokens has no words; use competitors='decoding'")

    def _weighted(self, factors: np.ndarray) -> Frames:
        """The occupancy itself is scaled and given away. A second backward pass sweeps again."""
        out, self._occupancy = self._occupancy or self._sweep("tokens"), None
        if (factors != 1).any():
            out.array *= factors.astype(out.array.dtype)[:, None, None]
        return out

    def _sweep(self, labels: Labels, costs: np.ndarray | None = None) -> Frames:
        given, lengths = self._given, self._lengths
        out = np.zeros((1 if costs is None else 2, *given.flat.shape), given.flat.dtype)
        sweep = partial(sparse_sweep, given.flat, self._transitions, labels == "onsets", costs, out)

        def work(rows: np.ndarray) -> None:
            self._totals[rows] = sweep(Group(given.firsts[rows], given.step, lengths[rows]))

        parts = max(-(-len(lengths) // WIDTH), min(torch.get_num_threads(), len(lengths)))
        map_threads(work, np.array_split(np.argsort(-lengths, kind="stable"), parts))
        return given.like(out[-1])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._scores.device)


def difference(
    totals: np.ndarray, weighted: Callable[[np.ndarray], Frames], scale: float, numerator: Any
) -> Tensor:
    """`scale * totals - numerator.totals`, whose gradient takes one array and not three.

    `numerator` is a `CpuPaths` through the same scores. `weighted` gives away the occupancy behind
    `totals`, with each utterance's times a factor.
    """
    spoken = numerator.totals.detach()

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        factors = gradient.cpu().numpy()
        out = weighted(scale * factors)
        numerator.add_to(out, -factors)
        return torch.from_numpy(out.array).to(spoken.device), numerator.to_weights(-factors)

    value = torch.from_numpy(scale * totals).to(spoken.device) - spoken
    return WithGradient.apply(value, backward, *numerator.inputs)


def _transitions(graph: SparseBigram, weights: np.ndarray) -> SparseTransitions:
    last = _laid_out.get(graph)
    if last is None or not np.array_equal(last[0], weights):
        columns, modified = token_columns(graph.size, graph.blank), graph.topology.ctc == "modified"
        probabilities = np.exp(weights, dtype=np.float64)
        last = weights.copy(), sparse_transitions(graph.pairs, probabilities, columns, modified)
        _laid_out[graph] = last
    return last[1]
