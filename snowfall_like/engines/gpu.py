"""The fused engine on a GPU. Only n-best lists read anything back to the host.

Triton is imported at the first use, so that `self_check` can say when it is missing.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines import agreement
from snowfall_like.engines.cpu import CpuPaths, WithGradient
from snowfall_like.engines.paths import Beams, Graphs, Labels, Paths, each_graph
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Expansion, as_graph

if TYPE_CHECKING:
    from snowfall_like.kernels.gpu.layout import Layout
    from snowfall_like.kernels.gpu.sweep import Cost, Sums

# A bigram with more pairs is too large to list arc by arc for the rare inexact utterance.
_MOST_LISTED_PAIRS = 2**22
# What a shared graph has on each device: a layout for a `Graph`, and matrices for a bigram.
_resident: "WeakKeyDictionary[Graph | Expansion, dict[torch.device, Any]]" = WeakKeyDictionary()


@cache
def self_check(device: torch.device) -> str | None:
    """Why the kernels cannot be used on `device`, or None if they give the CPU's results there."""
    try:
        import triton  # noqa: F401
    except ImportError:
        return "Triton is not installed; it comes with torch 2 for CUDA on Linux"
    for name, problem in agreement.small_problems().items():
        try:
            error = agreement.largest_error(gpu_paths, device, problem)
        except Exception as fault:  # a compiler, a driver or a C header may be what fails
            lines = str(fault).strip().splitlines() or [""]
            return f"Triton failed on {name}, with {type(fault).__name__}: {lines[-1]}"
        if not error <= agreement.TOLERANCE:
            return f"Triton's results differ from the CPU's by {error:.2g} on {name}"
    return None


def gpu_paths(
    scores: Tensor,
    lengths: list[int],
    graphs: Graphs,
    weights: Tensor | None = None,
    beams: Beams | None = None,
    *,
    arcs: bool = False,
) -> Paths:
    """An `Engine`, whose one sweep answers everything."""
    listed = each_graph(graphs, len(lengths))
    weights = None if weights is None else to_device(weights, scores.device)
    [(common, uses)] = Counter(listed).most_common(1)
    if uses == len(listed) or 2 * uses <= len(listed):
        graphs = [common] if uses == len(listed) else listed
        return _DevicePaths(scores, lengths, graphs, weights, beams)
    # A few utterances with graphs of their own must not make the rest stop sharing theirs.
    order = sorted(range(len(listed)), key=lambda n: listed[n] is not common)
    rows = scores.index_select(0, to_device(torch.tensor(order), scores.device))
    sizes, others = [lengths[n] for n in order], [listed[n] for n in order[uses:]]
    parts = (
        _DevicePaths(rows[:uses], sizes[:uses], [common], weights, beams),
        _DevicePaths(rows[uses:], sizes[uses:], others, weights, beams),
    )
    return _JoinedPaths(parts, np.argsort(order))


class _DevicePaths:
    """`graphs` has one for all, or one for each."""

    def __init__(
        self,
        scores: Tensor,
        lengths: list[int],
        graphs: Sequence[Graph | Expansion],
        weights: Tensor | None,
        beams: Beams | None,
    ) -> None:
        self._scores, self._weights, self._graphs, self._beams = scores, weights, graphs, beams
        self._learns = weights is not None and weights.requires_grad and torch.is_grad_enabled()
        self._sizes = lengths
        self._lengths = to_device(torch.tensor(lengths, dtype=torch.int32), scores.device)
        self._sums = self._run()

    @property
    def totals(self) -> Tensor:
        sums = self._sums
        return WithGradient.apply(
            sums.totals, lambda factors: self._gradients(sums, factors), self._scores, self._weights
        )

    def occupancy(self) -> Tensor:
        return self._sums.by_token.to(self._scores.dtype)

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        from snowfall_like.kernels.gpu.sweep import Cost

        shares = self._sums.by_onset if labels == "onsets" else self._sums.by_token

        def backward(cost: Tensor) -> tuple[Tensor, Tensor | None]:
            # Every path pays a frame's mean alike. Without it, costs add up to little in float32.
            table = cost - (cost * shares).sum(2, keepdim=True)
            sums = self._sweep(self._layout, self._lengths, Cost(table, labels == "onsets"))
            return self._gradients(sums, torch.ones_like(sums.totals))

        value = shares.to(self._scores.dtype)
        return WithGradient.apply(value, backward, self._scores, self._weights)

    def nbest(self, count: int) -> list[list[list[int]]]:
        graphs = self._graphs[0] if len(self._graphs) == 1 else self._graphs
        weights = None if self._weights is None else self._weights.detach().cpu()
        problem = self._scores.detach().cpu(), self._sizes, graphs, weights, self._beams
        return CpuPaths(*problem, arcs=True).nbest(count)

    def _run(self) -> "Sums":
        from snowfall_like.kernels.gpu.bigram import bigram_sweep

        graph, size = self._graphs[0], self._scores.shape[2]
        if not (
            len(self._graphs) == 1
            and not (self._learns or self._beams)
            and isinstance(graph, Expansion)
            and len(graph.token_graph.final_scores) == size
            and graph.is_bigram
        ):
            return self._sweep(self._layout, self._lengths)
        kept, device = _resident.setdefault(graph, {}), self._scores.device
        if device not in kept:
            kept[device] = _matrices(graph.token_graph, device)
        log_probs = self._scored(*kept[device]).view(size, size)
        quick, inexact = bigram_sweep(
            self._scores, self._lengths, log_probs, graph.topology.ctc == "modified"
        )
        if len(graph.token_graph.tokens) > _MOST_LISTED_PAIRS:
            return quick
        # The host never learns which are taken again. With none, the two launches end at once.
        again = self._sweep(
            self._layout._replace(programs=1), self._lengths.masked_fill(~inexact, -1)
        )
        return quick._replace(
            totals=torch.where(inexact, again.totals, quick.totals),
            by_token=torch.where(inexact[:, None, None], again.by_token, quick.by_token),
            by_onset=torch.where(inexact[:, None, None], again.by_onset, quick.by_onset),
        )

    @cached_property
    def _layout(self) -> "Layout":
        from snowfall_like.kernels.gpu.layout import Arcs, lay_out

        graphs, device = [as_graph(graph) for graph in self._graphs], self._scores.device
        kept = _resident.setdefault(graphs[0], {}) if len(graphs) == 1 else {}
        if device not in kept:
            arcs = [
                Arcs(
                    *(graph.sources(), graph.destinations, graph.labels),
                    *(graph.labels * graph.onsets, graph.scores, _cells(graph.cells, graph.scores)),
                    *(graph.final_scores, _cells(graph.final_cells, graph.final_scores)),
                )
                for graph in graphs
            ]
            kept[device] = lay_out(arcs, device)
        return kept[device]

    def _sweep(self, layout: "Layout", lengths: Tensor, cost: "Cost | None" = None) -> "Sums":
        from snowfall_like.kernels.gpu.sweep import Pruning, sweep

        pruning = self._beams and Pruning(self._beams.search_beam, self._beams.min_active)
        weights = self._scored(layout.scores, layout.cells)
        return sweep(self._scores, lengths, layout, weights, pruning, cost, self._learns)

    def _scored(self, scores: Tensor, cells: Tensor) -> Tensor:
        if self._weights is None:
            return scores
        return scores + torch.nn.functional.pad(self._weights.detach(), (1, 0)).index_select(
            0, cells
        )

    def _gradients(self, sums: "Sums", factors: Tensor) -> tuple[Tensor, Tensor | None]:
        """To the scores and the weights, with each utterance's part multiplied by its factor."""
        # An utterance with no path has no gradient, even if its -inf has made the factor NaN.
        factors = factors.masked_fill(sums.totals == -torch.inf, 0.0)
        to_scores = (sums.by_token * factors[:, None, None]).to(self._scores.dtype)
        if sums.by_arc is None or self._weights is None:
            return to_scores, None
        layout = self._layout
        of_arcs = factors[:, None] if layout.shared else factors.index_select(0, layout.owners)
        by_cell = factors.new_zeros(len(self._weights) + 1)
        by_cell.index_add_(0, layout.cells, (sums.by_arc * of_arcs).sum(0))
        return to_scores, by_cell[1:].to(self._weights.dtype)


class _JoinedPaths:
    """The paths of the parts of a batch. Utterance `n` is number `places[n]` of them all."""

    def __init__(self, parts: Sequence[Paths], places: np.ndarray) -> None:
        self._parts, self._places = parts, places

    @property
    def totals(self) -> Tensor:
        return self._joined([part.totals for part in self._parts])

    def occupancy(self) -> Tensor:
        return self._joined([part.occupancy() for part in self._parts])

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        return self._joined([part.posteriors(labels) for part in self._parts])

    def nbest(self, count: int) -> list[list[list[int]]]:
        lists = [found for part in self._parts for found in part.nbest(count)]
        return [lists[place] for place in self._places]

    def _joined(self, values: list[Tensor]) -> Tensor:
        places = to_device(torch.from_numpy(self._places), values[0].device)
        return torch.cat(values).index_select(0, places)


def _cells(cells: np.ndarray | None, scores: np.ndarray) -> np.ndarray:
    return np.full(len(scores), -1, np.int32) if cells is None or not len(cells) else cells


def _matrices(graph: TokenGraph, device: torch.device) -> tuple[Tensor, ...]:
    """A bigram's scores and its cells plus 1, as flattened (V, V) matrices. Column 0 is the end."""
    size = len(graph.final_scores)
    scores, cells = np.full((size, size), -np.inf), np.full((size, size), -1, np.int32)
    scores[graph.sources, graph.tokens], scores[:, 0] = graph.scores, graph.final_scores
    cells[graph.sources, graph.tokens] = _cells(graph.cells, graph.scores)
    cells[:, 0] = _cells(graph.final_cells, graph.final_scores)
    return tuple(to_device(torch.from_numpy(a.ravel()), device) for a in (scores, cells + 1))
