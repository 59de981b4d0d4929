"""The reference engine: k2 lattices, differentiated by k2."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.k2_loading import k2
from snowfall_like.engines.k2.sparse import create_sparse
from snowfall_like.engines.paths import Beams, Graphs, Labels, each_graph
from snowfall_like.engines.plain import as_arcs
from snowfall_like.graphs.bigram import Sequences, SparseBigram
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.k2_fsa import to_fsa
from snowfall_like.graphs.topology import Expansion, as_graph
from snowfall_like.kernels import trellis

# k2 does its beam arithmetic in single precision, where infinity would turn into NaN.
_WIDEST_BEAM = 1e10
_shared: "WeakKeyDictionary[Graph | Expansion, dict[torch.device, k2.Fsa]]" = WeakKeyDictionary()


def to_fsa_vec(graphs: list[Graph], device: torch.device) -> "k2.Fsa":
    return k2.create_fsa_vec([to_fsa(graph, with_cells=True) for graph in graphs]).to(device)


def with_weights(fsas: "k2.Fsa", weights: Tensor | None) -> "k2.Fsa":
    """A copy of the result of `to_fsa_vec`, with its cells of `weights` added to the scores."""
    fsas = fsas.clone()
    if weights is not None:
        # A cell of -1 reads the appended zero.
        scores = torch.cat([weights, weights.new_zeros(1)]).to(fsas.device, torch.float32)
        fsas.scores = fsas.scores + scores[fsas.cell.long()]
    del fsas.cell
    return fsas


def _fsas(graphs: Sequence[Graph | Expansion], device: torch.device) -> "k2.Fsa":
    """If the graphs are all the same, a vector of that one, which is kept."""
    if len(set(graphs)) > 1:
        return to_fsa_vec([as_graph(graph) for graph in graphs], device)
    kept = _shared.setdefault(graphs[0], {})
    if device not in kept:
        kept[device] = to_fsa_vec([as_graph(graphs[0])], device)
    return kept[device]


class K2Paths:
    """Given its `lattice_beam`, the class is an `Engine`. It answers in the caller's order."""

    def __init__(
        self,
        lattice_beam: float,
        scores: Tensor,
        lengths: list[int],
        graphs: Graphs | Sequences | SparseBigram,
        weights: Tensor | None = None,
        beams: Beams | None = None,
        *,
        arcs: bool = False,
    ) -> None:
        graphs, weights = as_arcs(graphs, weights, scores.shape[2])
        # k2 wants its segments on the CPU, and the longest first.
        sizes, order = torch.tensor(lengths).sort(descending=True, stable=True)
        segments = torch.stack([order, torch.zeros_like(order), sizes], dim=1).int()
        dense, listed = k2.DenseFsaVec(scores.float(), segments), each_graph(graphs, len(lengths))
        names = {"seqframe_idx_name": "row", "frame_idx_name": "frame"}
        fsas = _fsas([listed[n] for n in order.tolist()], scores.device)
        fsas = fsas if weights is None else with_weights(fsas, weights)
        if beams:
            bounds = [min(beam, _WIDEST_BEAM) for beam in beams[:2]]
            lattices = k2.intersect_dense_pruned(fsas, dense, *bounds, *beams[2:], **names)
        else:
            if fsas.shape[0] < len(order):
                fsas = k2.index_fsa(fsas, torch.zeros_like(order).to(fsas.device, torch.int32))
            lattices = k2.intersect_dense(fsas, dense, min(lattice_beam, _WIDEST_BEAM), **names)
        self._lattices, self._order = lattices, order.to(scores.device)
        self._shape, self._dtype = scores.shape, scores.dtype
        totals = lattices.get_tot_scores(log_semiring=True, use_double_scores=True)
        self.totals = totals[self._order.argsort()]

    @cached_property
    def _arc_posteriors(self) -> Tensor:
        return self._lattices.get_arc_post(log_semiring=True, use_double_scores=True).exp()

    @cached_property
    def _arc_lattice(self) -> Tensor:
        shape = self._lattices.arcs.shape()
        return shape.row_ids(1).long()[shape.row_ids(2).long()]

    def sparse_posteriors(self, labels: Labels) -> Tensor:
        lattices = self._lattices
        column = lattices.phones if labels == "onsets" else lattices.labels
        indices = [self._order[self._arc_lattice], lattices.frame, column]
        return create_sparse(indices, self._arc_posteriors, self._shape, min_col_index=0)

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        return self.sparse_posteriors(labels).coalesce().to_dense()

    def occupancy(self) -> Tensor:
        return self.posteriors().detach().to(self._dtype)

    def nbest(self, count: int) -> list[list[list[int]]]:
        owner = self._order[self._arc_lattice].cpu().numpy()
        ends = self._lattices.arcs.values()[:, :2].cpu().numpy()
        words, posterior = (
            self._lattices.aux_labels.cpu().numpy(),
            self._arc_posteriors.detach().cpu().numpy(),
        )
        found = []
        for n in range(self._shape[0]):
            own = np.flatnonzero(owner == n)[::-1]
            arcs = np.zeros((len(own), trellis.COLUMNS), np.int32)
            arcs[:, [trellis.SOURCE, trellis.TARGET]] = ends[own]
            paths = trellis.Trellis(arcs, posterior[own], int(arcs.max(initial=0)) + 1)
            found.append(trellis.best_sequences(paths, words[own], count))
        return found
