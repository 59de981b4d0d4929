"""The reference engine: k2 lattices, differentiated by k2."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from snowfall_like.graphs.chain import Chain
from snowfall_like.k2_engine.loading import k2
from snowfall_like.k2_engine.sparse import create_sparse
from snowfall_like.kernels import trellis
from snowfall_like.objectives.compiler import FsaSource
from snowfall_like.objectives.config import Labels, LossConfig

# k2 does its beam arithmetic in single precision, where infinity would turn into NaN.
_WIDEST_BEAM = 1e10


class K2Engine:
    def __init__(self, fsas: FsaSource, config: LossConfig) -> None:
        self._fsas, self._config = fsas, config

    def numerator(
        self, scores: Tensor, lengths: list[int], chains: Sequence[Chain], bigram: Tensor
    ) -> "Lattices":
        dense, order = _dense(scores, lengths)
        graphs = self._fsas.numerator([chains[n] for n in order.tolist()], bigram.to(scores.device))
        return Lattices(self._intersect(graphs, dense), order, scores)

    def denominator(self, scores: Tensor, lengths: list[int], bigram: Tensor) -> "Lattices":
        dense, order = _dense(scores, lengths)
        graph = self._fsas.denominator(bigram.to(scores.device), self._config.pruned_bigram)
        shared = torch.zeros(len(order), dtype=torch.int32, device=scores.device)
        return Lattices(self._intersect(k2.index_fsa(graph, shared), dense), order, scores)

    def _intersect(self, graphs: "k2.Fsa", dense: "k2.DenseFsaVec") -> "k2.Fsa":
        beam = min(self._config.lattice_beam, _WIDEST_BEAM)
        return k2.intersect_dense(
            graphs, dense, beam, seqframe_idx_name="row", frame_idx_name="frame"
        )

    def decoding(self, scores: Tensor, lengths: list[int], lm_scale: float) -> "Lattices":
        dense, order = _dense(scores, lengths)
        config = self._config
        lattices = k2.intersect_dense_pruned(
            self._fsas.decoding(lm_scale, scores.device),
            dense,
            search_beam=min(config.search_beam, _WIDEST_BEAM),
            output_beam=min(config.output_beam, _WIDEST_BEAM),
            min_active_states=config.min_active,
            max_active_states=config.max_active,
            frame_idx_name="frame",
            seqframe_idx_name="row",
        )
        return Lattices(lattices, order, scores)


def _dense(scores: Tensor, lengths: list[int]) -> tuple["k2.DenseFsaVec", Tensor]:
    """The scores for k2, which wants its segments on the CPU and longest first, and that order."""
    sizes, order = torch.tensor(lengths).sort(descending=True, stable=True)
    segments = torch.stack([order, torch.zeros_like(order), sizes], dim=1).int()
    return k2.DenseFsaVec(scores.float(), segments), order


class Lattices:
    """Lattices in k2's order, answering in the caller's."""

    def __init__(self, lattices: "k2.Fsa", order: Tensor, scores: Tensor) -> None:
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

    def posteriors(self, labels: Labels) -> Tensor:
        lattices = self._lattices
        column = lattices.phones if labels == "onsets" else lattices.labels
        indices = [self._order[self._arc_lattice], lattices.frame, column]
        return create_sparse(indices, self._arc_posteriors, self._shape, min_col_index=0)

    def occupancy(self) -> Tensor:
        return self.posteriors("tokens").detach().to_dense().to(self._dtype)

    def hypotheses(self, count: int) -> list[list[list[int]]]:
        owner = self._order[self._arc_lattice].cpu().numpy()
        ends = self._lattices.arcs.values()[:, :2].cpu().numpy()
        words, posterior = (
            self._lattices.word.cpu().numpy(),
            self._arc_posteriors.detach().cpu().numpy(),
        )
        found = []
        for n in range(self._shape[0]):
            own = np.flatnonzero(owner == n)[::-1]
            arcs = np.zeros((len(own), trellis.COLUMNS), np.int32)
            arcs[:, [trellis.SOURCE, trellis.TARGET]] = ends[own]
            paths = trellis.Trellis(arcs, posterior[own], int(arcs.max(initial=0)) + 1)
            found.append(trellis.best_sequences(paths, words[own].astype(np.int64), count))
        return found
