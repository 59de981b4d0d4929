"""MMI's numerators and denominator on a GPU, in few torch operations and with no wait.

Triton is imported at the first use, as in `gpu.py`.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines.autograd import WithGradient
from snowfall_like.engines.paths import (
    BATCHES_AHEAD,
    IMPOSSIBLE,
    AnyGraphs,
    Labels,
    Paths,
    each_graph,
)
from snowfall_like.graphs.bigram import Sequences, SparseBigram, token_columns
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Expansion

if TYPE_CHECKING:
    from snowfall_like.kernels.gpu.bigram import Pairs
    from snowfall_like.kernels.gpu.two_way import TwoWaySweep

_ROUNDING = 2e-5  # totals that are equal differ by less than this
_bigrams: "WeakKeyDictionary[SparseBigram | Expansion, dict[torch.device, Pairs | None]]"
_bigrams = WeakKeyDictionary()


def mmi_paths(
    scores: Tensor,
    lengths: list[int],
    graphs: AnyGraphs,
    weights: Tensor | None,
    with_arcs: Callable[[], Paths],
) -> "MmiPaths | None":
    """None if the graphs are neither transcripts nor a bigram. `with_arcs` is any other sweep."""
    if isinstance(graphs, Sequences):
        weights = None
    elif isinstance(graphs, SparseBigram) and weights is not None and weights.requires_grad:
        weights = weights.detach()
    learned = weights if weights is not None and weights.requires_grad else None
    if not torch.is_grad_enabled():
        learned = None
    with torch.no_grad():
        sweep = _sweep(scores, lengths, graphs, weights, learns=learned is not None)
    return None if sweep is None else MmiPaths(sweep, scores, learned, with_arcs)


class MmiPaths:
    def __init__(
        self,
        sweep: "TwoWaySweep",
        scores: Tensor,
        learned: Tensor | None,
        with_arcs: Callable[[], Paths],
    ) -> None:
        self.sweep, self.scores, self.learned = sweep, scores, learned
        self._with_arcs = cache(with_arcs)

    @property
    def totals(self) -> Tensor:
        return _Sum(self.sweep.totals, [(self.sweep, 1.0)], self.scores, self.learned).attached()

    def occupancy(self) -> Tensor:
        own = _Sum(self.sweep.totals, [(self.sweep, 1.0)], self.scores, None)
        return own.gradients(torch.ones_like(own.values))[0].to(self.scores.dtype)

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        return self._with_arcs().posteriors(labels)

    def nbest(self, count: int) -> list[list[list[int]]]:
        return self._with_arcs().nbest(count)


def fused_mmi(denominator: Paths, scale: float, numerator: Paths) -> Tensor | None:
    """`scale * denominator.totals - numerator.totals`, if one buffer can take both gradients."""
    if not (isinstance(denominator, MmiPaths) and isinstance(numerator, MmiPaths)):
        return None
    if denominator.scores is not numerator.scores or denominator.learned is not None:
        return None
    free = denominator.sweep.totals if scale == 1 else scale * denominator.sweep.totals
    values = (free - numerator.sweep.totals).hardshrink(_ROUNDING)
    parts = [(denominator.sweep, float(scale)), (numerator.sweep, -1.0)]
    return _Sum(values, parts, numerator.scores, numerator.learned).attached()


class _Sum(NamedTuple):
    """`values` is the sum of the sweeps' totals, each with its factor."""

    values: Tensor
    parts: "list[tuple[TwoWaySweep, float]]"
    scores: Tensor
    learned: Tensor | None

    def attached(self) -> Tensor:
        return WithGradient.apply(self.values, self._backward, self.scores, self.learned)

    def gradients(self, factors: Tensor) -> tuple[Tensor, Tensor | None]:
        from snowfall_like.kernels.gpu.two_way import Gradient

        to_scores = self.scores.new_zeros(self.scores.shape, dtype=torch.float32)
        to_weights = None if self.learned is None else to_scores.new_zeros(len(self.learned))
        for sweep, scale in self.parts:
            sweep.add_to(Gradient(self.values, factors, scale, to_scores, to_weights))
        return to_scores, to_weights

    def _backward(self, factors: Tensor) -> tuple[Tensor, Tensor | None]:
        gradients = self.gradients(factors)
        for sweep, _ in self.parts:  # a loop may keep its last loss during the next step
            sweep.release()
        return gradients


def _sweep(
    scores: Tensor, lengths: list[int], graphs: AnyGraphs, weights: Tensor | None, learns: bool
) -> "TwoWaySweep | None":
    from snowfall_like.kernels.gpu.bigram import BigramSweep
    from snowfall_like.kernels.gpu.chain import ChainSweep

    device, size, pairs, chains = scores.device, scores.shape[2], None, None
    if isinstance(graphs, Sequences):
        chains = _of_sequences(graphs, device)
    elif isinstance(graphs, SparseBigram):
        pairs = _pairs(graphs, size, device)
    else:
        listed = tuple(each_graph(graphs, len(lengths)))
        if len(set(listed)) == 1 and isinstance(listed[0], Expansion) and not learns:
            pairs = None if weights is None else _pairs(listed[0], size, device)
        chains = None if pairs else chain_table(listed, device)
    if not (pairs or chains):
        return None

    scores = scores.float() if scores.stride(2) == 1 else scores.float().contiguous()
    weights = None if weights is None else weights.float().contiguous()
    sizes = lengths_on(device, tuple(lengths))
    if chains:
        table = to_device(chains[0], device)
        return ChainSweep(scores, sizes, table, chains[1], weights, IMPOSSIBLE / 2)
    assert pairs and weights is not None
    return BigramSweep(scores, sizes, pairs, weights)


@lru_cache(2)
def lengths_on(device: torch.device, lengths: tuple[int, ...]) -> Tensor:
    """(N,) int32, not to be changed: all of a batch's sweeps share one upload."""
    with torch.inference_mode(False):
        return to_device(torch.from_numpy(np.array(lengths, np.int32)), device)


@lru_cache(BATCHES_AHEAD)
def chain_table(
    graphs: tuple[Graph | Expansion, ...], device: torch.device
) -> tuple[Tensor, int] | None:
    """If the graphs are all chains: their table, ready to upload, and the most states of one.

    The result is kept, so a loader's thread can do this work ahead of the step.
    """
    from snowfall_like.kernels.gpu.chain import Chains

    chains = [graph for graph in graphs if isinstance(graph, Expansion) and graph.is_chain]
    if len(chains) < len(graphs) or len({chain.topology.ctc for chain in chains}) > 1:
        return None
    columns = [
        (
            *(graph.sources, graph.destinations, graph.tokens, graph.scores),
            *(cells_or_none(graph.cells, graph.scores), graph.final_scores),
            cells_or_none(graph.final_cells, graph.final_scores),
        )
        for graph in (chain.token_graph for chain in chains)
    ]
    counts = np.array([(len(own[0]), len(own[-1])) for own in columns]).T
    joined = Chains(*counts, *map(np.concatenate, zip(*columns, strict=True)))
    return joined.table(0, chains[0].topology.ctc == "modified", device)


def _of_sequences(sequences: Sequences, device: torch.device) -> tuple[Tensor, int]:
    from snowfall_like.kernels.gpu.chain import Chains

    lengths, blank = sequences.lengths, sequences.blank
    rows, sources = np.nonzero(sequences.tokens)
    tokens, ends = sequences.tokens[rows, sources], np.cumsum(lengths + 1) - 1
    final_scores = np.full(ends[-1] + 1, -np.inf)
    final_scores[ends] = sequences.scores
    arcs = sources, sources + 1, tokens - (tokens <= blank), np.zeros(len(tokens))
    cells = np.full(len(tokens), -1), np.full(len(final_scores), -1)
    chains = Chains(lengths, lengths + 1, *arcs, cells[0], final_scores, cells[1])
    return chains.table(blank, sequences.topology.ctc == "modified", device)


def _pairs(graph: SparseBigram | Expansion, size: int, device: torch.device) -> "Pairs | None":
    """None unless every pair of the `size` tokens is allowed, and scored by the weights alone."""
    from snowfall_like.kernels.gpu.bigram import lay_out_pairs

    if isinstance(graph, Expansion) and len(graph.token_graph.tokens) != size * (size - 1):
        return None
    kept, modified = _bigrams.setdefault(graph, {}), graph.topology.ctc == "modified"
    if device in kept:
        return kept[device]
    found = None
    if isinstance(graph, SparseBigram):
        columns, count = token_columns(size, graph.blank), len(graph.pairs)
        pairs = np.vstack([columns[np.array(np.divmod(graph.pairs, size))], np.arange(count)])
        backoffs = count + np.argsort(columns) + np.array([[0], [size]])
        found = lay_out_pairs(pairs, backoffs, graph.blank, modified, device)
    elif graph.is_bigram and len((arcs := graph.token_graph).final_cells) == size:
        inner = arcs.sources, arcs.tokens, cells_or_none(arcs.cells, arcs.scores)
        pairs = np.hstack([inner, (np.arange(size), np.zeros(size, int), arcs.final_cells)])
        if pairs.min() >= 0 and not (arcs.scores.any() or arcs.final_scores.any()):
            found = lay_out_pairs(pairs, np.full((2, size), -1), 0, modified, device)
    return kept.setdefault(device, found)


def cells_or_none(cells: np.ndarray | None, scores: np.ndarray) -> np.ndarray:
    """A graph's cells, with -1 throughout if it has none."""
    return np.full(len(scores), -1, np.int32) if cells is None or not len(cells) else cells
