"""The fused engine on a GPU. Pruned searches and n-best lists are left to the host.

Triton is imported at the first use, so that `self_check` can say when it is missing.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines import agreement
from snowfall_like.engines.autograd import WithGradient
from snowfall_like.engines.cpu import cpu_paths
from snowfall_like.engines.gpu_mmi import cells_or_none, lengths_on, mmi_paths
from snowfall_like.engines.paths import AnyGraphs, Beams, Graphs, Labels, Paths, each_graph
from snowfall_like.engines.plain import as_arcs
from snowfall_like.graphs.bigram import SparseBigram
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Expansion, as_graph

if TYPE_CHECKING:
    from snowfall_like.kernels.gpu.layout import Layout
    from snowfall_like.kernels.gpu.sweep import Cost, Sums

_shared: "WeakKeyDictionary[Graph, dict[torch.device, Layout]]" = WeakKeyDictionary()


@cache
def self_check(device: torch.device) -> str | None:
    """Why the kernels cannot be used on `device`, or None if they give the CPU's results there."""
    if torch.version.hip:
        return "they are written for NVIDIA's GPUs"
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
    graphs: AnyGraphs,
    weights: Tensor | None = None,
    beams: Beams | None = None,
    *,
    arcs: bool = False,
) -> Paths:
    """An `Engine`."""
    # A search touches only what survives its beam, and a GPU would visit every arc in every frame.
    if beams:
        return cpu_paths(scores, lengths, graphs, weights, beams, arcs=arcs)
    weights = None if weights is None else to_device(weights, scores.device)
    is_sparse = isinstance(graphs, SparseBigram)

    def with_arcs() -> Paths:
        if is_sparse:  # its pairs may be too many to list
            return cpu_paths(scores, lengths, graphs, weights, arcs=True)
        return _general_paths(scores, lengths, *as_arcs(graphs, weights, scores.shape[2]))

    if arcs and not is_sparse:
        return with_arcs()
    return mmi_paths(scores, lengths, graphs, weights, with_arcs) or with_arcs()


def _general_paths(
    scores: Tensor, lengths: list[int], graphs: Graphs, weights: Tensor | None
) -> Paths:
    listed = each_graph(graphs, len(lengths))
    [(common, uses)] = Counter(listed).most_common(1)
    if uses == len(listed) or 2 * uses <= len(listed):
        graphs = [common] if uses == len(listed) else listed
        return _GeneralPaths(scores, lengths, graphs, weights)
    # A few utterances with graphs of their own must not make the rest stop sharing theirs.
    order = sorted(range(len(listed)), key=lambda n: listed[n] is not common)
    rows = scores.index_select(0, to_device(torch.tensor(order), scores.device))
    sizes, others = [lengths[n] for n in order], [listed[n] for n in order[uses:]]
    parts = (
        _GeneralPaths(rows[:uses], sizes[:uses], [common], weights),
        _GeneralPaths(rows[uses:], sizes[uses:], others, weights),
    )
    return _JoinedPaths(parts, np.argsort(order))


class _GeneralPaths:
    """`graphs` has one for all, or one for each."""

    def __init__(
        self,
        scores: Tensor,
        lengths: list[int],
        graphs: Sequence[Graph | Expansion],
        weights: Tensor | None,
    ) -> None:
        self._scores, self._weights, self._graphs = scores, weights, graphs
        self._learns = weights is not None and weights.requires_grad and torch.is_grad_enabled()
        self._lengths, self._layout = lengths, _layout(graphs, scores.device)
        self._sums = self._sweep()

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
            sums = self._sweep(Cost(table, labels == "onsets"))
            return self._gradients(sums, torch.ones_like(sums.totals))

        value = shares.to(self._scores.dtype)
        return WithGradient.apply(value, backward, self._scores, self._weights)

    def nbest(self, count: int) -> list[list[list[int]]]:
        graphs = self._graphs[0] if len(self._graphs) == 1 else self._graphs
        return cpu_paths(self._scores, self._lengths, graphs, self._weights, arcs=True).nbest(count)

    def _sweep(self, cost: "Cost | None" = None) -> "Sums":
        from snowfall_like.kernels.gpu.sweep import sweep

        layout, weights = self._layout, self._layout.scores
        if self._weights is not None:
            learned = torch.nn.functional.pad(self._weights.detach(), (1, 0))
            weights = weights + learned.index_select(0, layout.cells)
        lengths = lengths_on(self._scores.device, tuple(self._lengths))
        return sweep(self._scores, lengths, layout, weights, cost, self._learns)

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


def _layout(graphs: Sequence[Graph | Expansion], device: torch.device) -> "Layout":
    from snowfall_like.kernels.gpu.layout import Arcs, lay_out

    plain = [as_graph(graph) for graph in graphs]
    kept = _shared.setdefault(plain[0], {}) if len(plain) == 1 else {}
    if device not in kept:
        arcs = [
            Arcs(
                *(graph.sources(), graph.destinations, graph.labels, graph.labels * graph.onsets),
                *(graph.scores, cells_or_none(graph.cells, graph.scores)),
                *(graph.final_scores, cells_or_none(graph.final_cells, graph.final_scores)),
            )
            for graph in plain
        ]
        kept[device] = lay_out(arcs, device)
    return kept[device]
