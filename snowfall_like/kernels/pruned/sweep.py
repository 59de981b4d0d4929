"""The pruned forward-backward as a whole.

It prunes as k2's `intersect_dense_pruned` does, so that both engines see the same competitors:

1. A Viterbi pass forwards keeps the arcs within the search beam of each frame's best. The beam
   adapts to hold the number of active states between two bounds.
2. A Viterbi pass backwards keeps the arcs on paths within the output beam of the best path.
3. The few survivors get their posteriors, in probabilities relative to the Viterbi scores, which
   keeps them in range for any input.
"""

import threading

import numpy as np

from snowfall_like.kernels.pruned.backward import posteriors, survivors
from snowfall_like.kernels.pruned.forward import TRIAL, search
from snowfall_like.kernels.pruned.layout import ENTRY, LINK, PrunedGraph
from snowfall_like.kernels.simd import exp_nonpositive
from snowfall_like.kernels.trellis import COLUMNS, Trellis

# Pages that are never filled cost nothing, and growing costs a copy.
_FIRST_ROOM, _FIRST_ARCS = 1 << 22, 1 << 17


class PrunedSweep(threading.local):
    """Searches one graph. Each thread has its own room, which serves all its utterances."""

    def __init__(
        self,
        graph: PrunedGraph,
        search_beam: float,
        output_beam: float,
        min_active: int,
        max_active: int,
    ) -> None:
        self._graph, self._output_beam = graph, float(output_beam)
        self._beams = float(search_beam), min_active, max_active
        self._entries, self._links = np.empty(_FIRST_ROOM, ENTRY), np.empty(_FIRST_ROOM, LINK)
        self._trials = np.empty(len(graph.sites), TRIAL)
        self._make_room(_FIRST_ARCS)

    def __call__(self, scores: np.ndarray) -> tuple[float, Trellis]:
        """The total (-inf if no path survives) and the trellis for (T, V) `scores`."""
        graph, peaks = self._graph, scores.max(1, keepdims=True).astype(np.float64)
        shifted, place = np.ascontiguousarray(scores - peaks), np.zeros(len(graph.sites), np.uint32)
        record = search(
            shifted, graph, *self._beams, self._entries, self._links, self._trials, place
        )
        self._entries, self._links = record[:2]
        while True:
            best, used, states = survivors(
                shifted, graph, *record, self._output_beam, self._arcs, self._relative
            )
            if used >= 0:
                break
            self._make_room(4 * len(self._relative))
        arcs, shares = self._arcs[:used].copy(), exp_nonpositive(self._relative[:used])
        total = peaks.sum() + best + posteriors(arcs, shares, states) if used else -np.inf
        return total, Trellis(arcs, shares, states)

    def _make_room(self, arcs: int) -> None:
        self._arcs, self._relative = np.empty((arcs, COLUMNS), np.int32), np.empty(arcs)
