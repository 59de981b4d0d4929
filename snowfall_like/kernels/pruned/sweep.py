"""The pruned forward-backward as a whole.

It prunes as k2's `intersect_dense_pruned` does, so that both engines see the same competitors:

1. A Viterbi pass forwards keeps the arcs within the search beam of each frame's best. The beam
   adapts to hold the number of active states between two bounds.
2. A Viterbi pass backwards keeps the arcs on paths within the output beam of the best path.
3. The few survivors get their posteriors, in probabilities relative to the Viterbi scores, which
   keeps them in range for any input.

The first two steps list the active states. If many of a small graph's are active, `dense.py` takes
their place.
"""

import math
import threading
from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit

from snowfall_like.kernels.lanes import largest
from snowfall_like.kernels.pruned.backward import posteriors, survivors
from snowfall_like.kernels.pruned.dense import DenseGraph, dense_search, dense_survivors
from snowfall_like.kernels.pruned.forward import HOPEFUL, TRIAL, search
from snowfall_like.kernels.pruned.layout import ENTRY, LINK, PrunedGraph
from snowfall_like.kernels.simd import exp_nonpositive
from snowfall_like.kernels.trellis import COLUMNS, Trellis

# Pages that are never filled cost nothing, and growing costs a copy.
_FIRST_ROOM, _FIRST_ARCS = 1 << 22, 1 << 17
# The dense search passes so many arcs in the time of one entry or link, and keeps at most so many
# scores of an utterance.
_DENSE_PACE, _DENSE_SCORES = 20, 1 << 27
_DENSE_ARCS = 1 << 18
# From the output beam and room for arcs and their scores to what `survivors` returns.
_Backward = Callable[[float, np.ndarray, np.ndarray], tuple[float, int, int]]


class _Room(threading.local):
    """Each thread keeps its own: fresh pages from the system can cost as much as the search."""

    def __init__(self, graph: PrunedGraph) -> None:
        self.entries = np.empty(_FIRST_ROOM + 2 * len(graph.sites), ENTRY)
        self.links = np.empty(_FIRST_ROOM + len(graph.arcs), LINK)
        self.lists = np.empty(len(graph.sites), HOPEFUL), np.empty(len(graph.arcs) + 8, TRIAL)
        self.place, self.arcs = np.zeros(len(graph.sites), np.uint32), _arc_room(_FIRST_ARCS)


class PrunedSweep:
    """Searches one graph, from any number of threads."""

    def __init__(self, graph: PrunedGraph) -> None:
        self._graph, self._room = graph, _Room(graph)
        self._dense = DenseGraph.of(graph) if len(graph.arcs) <= _DENSE_ARCS else None

    def __call__(
        self,
        scores: np.ndarray,
        search_beam: float,
        output_beam: float,
        min_active: int,
        max_active: int,
    ) -> tuple[float, Trellis]:
        """The total (-inf if no path survives) and the trellis for (T, V) `scores`."""
        shifted, offset = _shifted(scores)
        problem = shifted, (float(search_beam), min_active, max_active)
        backward = (
            self._listed(*problem, self._dense_cost(len(scores)))
            or self._densely(*problem)
            or self._listed(*problem, math.inf)
        )
        assert backward
        arcs, relative = self._room.arcs
        while (found := backward(float(output_beam), arcs, relative))[1] < 0:
            arcs, relative = _arc_room(4 * len(relative))
        best, used, states = found
        arcs, shares = arcs[:used].copy(), exp_nonpositive(relative[:used])
        total = offset + best + posteriors(arcs, shares, states) if used else -np.inf
        return total, Trellis(arcs, shares, states)

    def _dense_cost(self, frames: int) -> float:
        """Of a frame, in entries and links. A run of twigs counts as one, like each other cell."""
        dense = self._dense
        if dense is None or frames * sum(dense.widths) > _DENSE_SCORES:
            return math.inf
        return (
            len(dense.read) / _DENSE_PACE + len(dense.runs) + len(dense.held) - int(dense.runs[-1])
        )

    def _listed(
        self, scores: np.ndarray, beams: tuple[float, int, int], rival: float
    ) -> _Backward | None:
        graph, room = self._graph, self._room
        try:
            lists = room.entries, room.links, *room.lists, room.place
            record = search(scores, graph, *beams, rival, *lists)
        except MemoryError:  # the caller may go on with shorter utterances
            room.place.fill(0)
            raise
        return (
            partial(survivors, scores, graph, *record) if len(record[-1]) == len(scores) else None
        )

    def _densely(self, scores: np.ndarray, beams: tuple[float, int, int]) -> _Backward | None:
        assert self._dense
        rows, widths, room = len(scores) + 2, self._dense.widths, self._room.entries.view("f4")
        if len(room) < (size := rows * sum(widths)) + 16:
            room = np.empty(size + 16, np.float32)
        room = room[-room.ctypes.data % 64 // 4 :][:size]  # from the start of a cache line
        insides, tops = (part.reshape(rows, -1) for part in np.split(room, [rows * widths[0]]))
        in_range, bests, cutoffs = dense_search(scores, self._dense, *beams, insides, tops)
        record = insides, tops, bests, cutoffs
        return partial(dense_survivors, scores, self._dense, *record) if in_range else None


@njit(cache=True, nogil=True)
def _shifted(scores: np.ndarray) -> tuple[np.ndarray, float]:
    """The scores less each frame's best, in double precision, and the sum of those bests."""
    shifted, offset = np.empty(scores.shape), 0.0
    for t in range(len(scores)):
        best = np.float64(largest(scores[t]))
        for v in range(scores.shape[1]):
            shifted[t, v] = scores[t, v] - best
        offset += best
    return shifted, offset


def _arc_room(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((count, COLUMNS), np.int32), np.empty(count)
