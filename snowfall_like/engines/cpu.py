"""The fused engine on the CPU: picks a kernel for each graph, and joins it to autograd."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from snowfall_like.engines.autograd import WithGradient as WithGradient
from snowfall_like.engines.frames import Frames
from snowfall_like.engines.paths import Beams, Graphs, Labels, Paths, each_graph
from snowfall_like.engines.sparse_cpu import SparsePaths, difference
from snowfall_like.graphs.bigram import Sequences, SparseBigram, token_columns
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import picked
from snowfall_like.graphs.topology import Expansion, as_graph
from snowfall_like.kernels.denominator import Transitions, denominator_sweep
from snowfall_like.kernels.general import Layout, Sweep, general_sweep
from snowfall_like.kernels.lanes import WIDTH
from snowfall_like.kernels.logarithmic import logarithmic_sweep
from snowfall_like.kernels.numerator import NumeratorSweep, add_occupancy, numerator_sweep
from snowfall_like.kernels.pruned.layout import PrunedGraph
from snowfall_like.kernels.pruned.sweep import PrunedSweep
from snowfall_like.kernels.threads import map_threads
from snowfall_like.kernels.trellis import (
    ONSET,
    ORIGIN,
    TOKEN,
    Trellis,
    best_sequences,
    cost_gradient,
    sum_by_label,
)

_COLUMN = {"onsets": ONSET, "tokens": TOKEN}
_EXACT = Beams(np.inf, np.inf, 0, 0)
# With a smaller share of all pairs, following a bigram's arcs beats multiplying by its zeros.
_DENSE_SHARE = 0.02
_layouts: "WeakKeyDictionary[Graph, Layout]" = WeakKeyDictionary()
_searches: "WeakKeyDictionary[Expansion, PrunedSweep]" = WeakKeyDictionary()
Task = Callable[[], None]


def cpu_paths(
    scores: Tensor,
    lengths: list[int],
    graphs: Graphs | Sequences | SparseBigram,
    weights: Tensor | None = None,
    beams: Beams | None = None,
    *,
    arcs: bool = False,
) -> Paths:
    """An `Engine`."""
    if isinstance(graphs, SparseBigram):
        assert weights is not None
        return SparsePaths(scores, lengths, graphs, weights)
    if isinstance(graphs, Sequences):
        chains = graphs.chains(scored=False)  # a whole sentence's score may underflow a weight
        return CpuPaths(scores, lengths, chains, arcs=arcs, blank=graphs.blank, added=graphs.scores)
    return CpuPaths(scores, lengths, graphs, weights, beams, arcs=arcs)


class CpuPaths:
    """Totals and occupancy cost less than posteriors with a gradient.

    `blank` is as in `Sequences`, and only transcripts may have one other than 0. The totals get
    `added`.
    """

    def __init__(
        self,
        scores: Tensor,
        lengths: list[int],
        graphs: Graphs,
        weights: Tensor | None = None,
        beams: Beams | None = None,
        *,
        arcs: bool = False,
        blank: int = 0,
        added: np.ndarray | float = 0.0,
    ) -> None:
        graphs = each_graph(graphs, len(lengths))
        self.inputs, self._lengths, self._graphs = (scores, weights), lengths, graphs
        self._given, self._beams, self._added = Frames.of(scores), beams, added
        self._order = token_columns(scores.shape[2], blank)
        self._learns = weights is not None and weights.requires_grad and torch.is_grad_enabled()
        # A cell of -1 reads the appended zero.
        self._weights = None if weights is None else np.append(weights.detach().cpu().numpy(), 0.0)
        self._rows: dict[Graph | Expansion, list[int]] = {}
        for n in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
            self._rows.setdefault(graphs[n], []).append(n)
        self._totals = np.full(len(lengths), -np.inf)
        # By utterance: the cells and posterior counts of its arcs, and a trellis or else a sweep.
        self._counts: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._trellises: dict[int, tuple[Trellis, Any]] = {}
        self._sweeps: dict[int, Sweep] = {}
        self._run(arcs or bool(beams))

    @property
    def totals(self) -> Tensor:
        def backward(gradient: Tensor) -> tuple[Tensor, Tensor | None]:
            factors = gradient.cpu().numpy()
            return self._tensor(self._weighted(factors)), self.to_weights(factors)

        return WithGradient.apply(self._tensor(self._totals + self._added), backward, *self.inputs)

    def occupancy(self) -> Tensor:
        return self._tensor(self._weighted(np.ones(len(self._lengths))))

    def less(self, numerator: "CpuPaths", scale: float) -> Tensor:
        return difference(self._totals, lambda by: Frames(self._weighted(by)), scale, numerator)

    def add_to(self, out: Frames, factors: np.ndarray) -> None:
        """Add each utterance's occupancy, times its factor."""
        for n, factor in enumerate(factors):
            if (sweep := self._chains.get(n)) is not None:
                rows = out.rows(n, self._lengths[n])
                add_occupancy(sweep.occupancy, sweep.columns, factor, rows, out.flat)
            else:
                out.array[n][:, self._order] += factor * self._occupancy[n]

    def to_weights(self, factors: np.ndarray) -> Tensor | None:
        """The gradient to the weights of the totals, each times its factor."""
        counts = sorted(self._counts.items())
        return self._to_weights([(cells, values * factors[n]) for n, (cells, values) in counts])

    def _weighted(self, factors: np.ndarray) -> np.ndarray:
        if not self._chains and not self._order[0]:
            return self._occupancy * factors.astype(self._occupancy.dtype)[:, None, None]
        out = self._given.zeros()
        self.add_to(out, factors)
        return out.array

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        if not self._has_arcs:
            self._run(with_arcs=True)
        sums = self._zeros()
        for n, ((arcs, posterior, _), _) in self._trellises.items():
            sum_by_label(arcs, posterior, _COLUMN[labels], sums[n])
        for n, sweep in self._sweeps.items():
            _sum_kinds(sweep, self._columns(n, labels), sums[n])
        backward = partial(self._cost_gradient, labels)
        return WithGradient.apply(self._tensor(sums), backward, *self.inputs)

    def nbest(self, count: int) -> list[list[list[int]]]:
        if not self._has_arcs:
            self._run(with_arcs=True)

        def work(n: int) -> list[list[int]]:
            trellis, graph = self._trellises.get(n) or self._logarithmic(n)[1:]
            origin, arcs = trellis.arcs[:, ORIGIN], len(graph.scores)
            words = picked(graph.words, np.where(origin < arcs, origin, -1), 0)
            return best_sequences(trellis, words, count)

        return map_threads(work, range(len(self._lengths)))

    def _run(self, with_arcs: bool) -> None:
        # A transcript reads few columns, so its sweep keeps its own occupancy of those. The
        # pages of this array are then never touched.
        self._occupancy, self._has_arcs = self._zeros(), with_arcs
        self._chains: dict[int, NumeratorSweep] = {}
        map_threads(lambda task: task(), list(self._tasks()))

    def _tasks(self) -> Iterator[Task]:
        for graph, rows in self._rows.items():
            ctc = graph if isinstance(graph, Expansion) and graph.topology.ctc else None
            if self._beams and ctc and self._weights is None:
                search = _search(ctc)
                yield from (partial(self._pruned, search, ctc, n) for n in rows)
            elif self._beams:
                yield from (partial(self._slow, n) for n in rows)
            elif ctc and ctc.is_chain:
                yield from (partial(self._chain, ctc, n) for n in rows)
            elif ctc and (transitions := self._transitions(ctc)):
                parts = range(min(torch.get_num_threads(), len(rows)))
                yield from (
                    partial(self._bigram, transitions, rows[k :: len(parts)]) for k in parts
                )
            else:
                yield from (partial(self._general, part) for part in _in_lanes(rows))

    def _transitions(self, graph: Expansion) -> Transitions | None:
        """The matrices of a dense bigram over all columns, if its fast path will do."""
        arcs, size = graph.token_graph, len(self._order)
        dense = len(arcs.final_scores) == size and len(arcs.tokens) >= _DENSE_SHARE * size**2
        if self._has_arcs or self._learns or not dense or not graph.is_bigram:
            return None
        weights, exact = self._scored(arcs), self._given.flat.dtype == np.float64
        if weights.max() > 0:
            return None
        return Transitions.of(
            arcs.sources, arcs.tokens, weights, graph.topology.ctc == "modified", exact
        )

    def _bigram(self, transitions: Transitions, rows: list[int]) -> None:
        lengths = np.array(self._lengths)[rows]
        self._totals[rows] = denominator_sweep(
            np.ascontiguousarray(self._given.array),
            np.array(rows),
            lengths,
            transitions,
            self._occupancy,
        )
        for part in _in_lanes([n for n in rows if np.isnan(self._totals[n])]):
            self._occupancy[part] = 0.0
            self._general(part)

    def _chain(self, graph: Expansion, n: int) -> None:
        arcs = graph.token_graph
        cells = _cells(arcs)
        sweep = numerator_sweep(
            *(self._given.flat, self._given.rows(n, self._lengths[n]), self._order),
            *(arcs.sources, arcs.destinations, arcs.tokens, self._scored(arcs, cells)),
            *(graph.topology.ctc == "modified", self._has_arcs),
        )
        if sweep is None:
            return self._slow(n)
        self._totals[n], self._trellises[n] = sweep.total, (sweep.trellis, arcs)
        self._chains[n] = sweep
        if self._learns:
            self._counts[n] = cells, sweep.counts

    def _pruned(self, search: PrunedSweep, graph: Expansion, n: int) -> None:
        assert self._beams
        self._keep(n, *search(self._frames(n), *self._beams), graph.token_graph)

    def _general(self, rows: list[int]) -> None:
        for n, sweep in zip(rows, self._general_sweep(rows), strict=True):
            if sweep is None:
                self._slow(n)
                continue
            self._totals[n], self._sweeps[n] = sweep.total, sweep
            _sum_kinds(sweep, self._columns(n, "tokens"), self._occupancy[n])
            if self._learns:
                self._counts[n] = _cells(as_graph(self._graphs[n])), sweep.by_arc

    def _general_sweep(
        self, rows: list[int], costs: list[np.ndarray] | None = None
    ) -> list[Sweep | None]:
        graph, frames = as_graph(self._graphs[rows[0]]), [self._frames(n) for n in rows]
        return general_sweep(frames, _layout(graph), self._scored(graph), self._learns, costs)

    def _slow(self, n: int) -> None:
        self._keep(n, *self._logarithmic(n))

    def _logarithmic(self, n: int) -> tuple[float, Trellis, Graph]:
        graph, (beam, _, *active) = as_graph(self._graphs[n]), self._beams or _EXACT
        arcs = graph.arc_starts, graph.destinations, graph.labels, graph.onsets, self._scored(graph)
        frames = self._frames(n).astype(np.float64)
        found = logarithmic_sweep(frames, *arcs, float(beam), *active)
        return found[0], Trellis(*found[1:]), graph

    def _keep(self, n: int, total: float, trellis: Trellis, graph: Any) -> None:
        self._totals[n], self._trellises[n] = total, (trellis, graph)
        sum_by_label(trellis.arcs, trellis.posterior, TOKEN, self._occupancy[n])
        if self._learns:
            self._counts[n] = picked(_cells(graph), trellis.arcs[:, ORIGIN], -1), trellis.posterior

    def _cost_gradient(self, labels: Labels, cost: Tensor) -> tuple[Tensor, Tensor | None]:
        costs, out = self._array(cost), self._zeros()
        by_arc: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def by_trellis(n: int) -> None:
            trellis, graph = self._trellises[n]
            gradient = cost_gradient(*trellis, _COLUMN[labels], costs[n])
            sum_by_label(trellis.arcs, gradient, TOKEN, out[n])
            if self._learns:
                by_arc[n] = picked(_cells(graph), trellis.arcs[:, ORIGIN], -1), gradient

        def by_sweep(rows: list[int]) -> None:
            own = [costs[n, : self._lengths[n]][:, self._columns(n, labels)] for n in rows]
            for n, sweep in zip(rows, self._general_sweep(rows, own), strict=True):
                assert sweep
                _sum_kinds(sweep, self._columns(n, "tokens"), out[n])
                by_arc[n] = _cells(as_graph(self._graphs[n])), sweep.by_arc

        tasks: list[Task] = []
        for rows in self._rows.values():
            tasks += [partial(by_trellis, n) for n in rows if n not in self._sweeps]
            tasks += [
                partial(by_sweep, p) for p in _in_lanes([n for n in rows if n in self._sweeps])
            ]
        map_threads(lambda task: task(), tasks)
        return self._tensor(out), self._to_weights([by_arc[n] for n in sorted(by_arc)])

    def _to_weights(self, by_arc: list[tuple[np.ndarray, np.ndarray]]) -> Tensor | None:
        weights = self.inputs[1]
        if weights is None or not self._learns:
            return None
        cells, values = map(np.concatenate, zip(*by_arc, strict=True))
        return torch.from_numpy(np.bincount(cells + 1, values, len(weights) + 1)[1:]).to(weights)

    def _scored(self, graph: Any, cells: np.ndarray | None = None) -> np.ndarray:
        """The score of each arc and then each final score, with the learned weights."""
        scores = np.concatenate([graph.scores, graph.final_scores], dtype=np.float64)
        if self._weights is not None:
            scores += self._weights.take(_cells(graph) if cells is None else cells)
        return scores

    def _columns(self, n: int, labels: Labels) -> np.ndarray:
        layout = _layout(as_graph(self._graphs[n]))
        return layout.labels if labels == "tokens" else layout.labels * layout.onsets

    def _frames(self, n: int) -> np.ndarray:
        frames = self._given.array[n, : self._lengths[n]]
        return frames.take(self._order, 1) if self._order[0] else np.ascontiguousarray(frames)

    def _zeros(self) -> np.ndarray:
        return np.zeros(self._given.array.shape, self._given.array.dtype)

    def _array(self, tensor: Tensor) -> np.ndarray:
        return tensor.detach().to("cpu", self.inputs[0].dtype).contiguous().numpy()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.inputs[0].device)


def _layout(graph: Graph) -> Layout:
    if graph not in _layouts:
        arcs = graph.sources(), graph.destinations, graph.labels, graph.onsets
        _layouts[graph] = Layout.of(*arcs, graph.num_states)
    return _layouts[graph]


def _search(graph: Expansion) -> PrunedSweep:
    if graph not in _searches:
        own, modified = graph.token_graph, graph.topology.ctc == "modified"
        arcs = own.sources, own.destinations, own.tokens, own.scores
        _searches[graph] = PrunedSweep(PrunedGraph.of(*arcs, own.final_scores, modified))
    return _searches[graph]


def _cells(graph: Any) -> np.ndarray:
    """Of each arc and then each state of a `Graph` or a `TokenGraph`."""
    parts = (graph.cells, graph.scores), (graph.final_cells, graph.final_scores)
    return np.concatenate([c if np.shape(c) == s.shape else np.full(len(s), -1) for c, s in parts])


def _in_lanes(rows: list[int]) -> list[list[int]]:
    return [rows[first : first + WIDTH] for first in range(0, len(rows), WIDTH)]


def _sum_kinds(sweep: Sweep, columns: np.ndarray, out: np.ndarray) -> None:
    for kind, column in enumerate(columns):
        out[: len(sweep.by_kind), column] += sweep.by_kind[:, kind]
