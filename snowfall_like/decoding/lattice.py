"""Lattices by k2's pruned intersection with the HLG: the reference for the fused searches."""

import dataclasses
import logging

import numpy as np
import torch
from torch import Tensor

from snowfall_like.decoding.best_path import BestPath
from snowfall_like.decoding.frame_scores import checked_scores
from snowfall_like.decoding.fused_lattice import FrameLattice
from snowfall_like.decoding.search_config import SearchConfig
from snowfall_like.graphs.graph import Graph
from snowfall_like.k2_engine.loading import k2
from snowfall_like.lattices.word_lattice import make_lattice

logger = logging.getLogger(__name__)

# k2 indexes an arc's score as frame * (tokens + 1) + token, in 32 bits.
_MAX_SCORE_CELLS = 2**31 - 1


class LatticeSearch:
    """A lattice's states are in the order of their frames, and its arcs have these attributes.

    `labels`: the frame's token. `aux_labels`: a word id or 0. `phones`: the token on the arc that
    begins it, else 0. `frames`: the frame read. `graph_scores`: the graph's unscaled score.
    `scores`: acoustic + lm_scale * graph - word_penalty * words. `partial`: 1 on the arcs of an
    utterance that reached no final state. Last arcs have -1 as label, word and phone.
    """

    def __init__(
        self, graph: Graph, config: SearchConfig, device: torch.device | str = "cpu"
    ) -> None:
        self.graph, self.config, self.device = graph, config, torch.device(device)
        self._fsa = self._to_fsa(graph)
        self._ending_anywhere: k2.Fsa | None = None

    def reweight(self, config: SearchConfig) -> None:
        """Search with other settings from now on, without converting the graph again."""
        if config != self.config:
            self.config = config
            for fsa in (self._fsa, self._ending_anywhere):
                if fsa is not None:
                    self._scale(fsa)

    def lattices(self, log_probs: Tensor, lengths: Tensor) -> "k2.Fsa":
        """An FsaVec for (N, T, V) `log_probs`, in the caller's order. No lattice is empty."""
        scores, sizes = checked_scores(log_probs, lengths, self.graph.num_tokens)
        scores = scores.to(self.device)
        found = self._intersect(self._fsa, scores, sizes, [i for i, n in enumerate(sizes) if n])
        failed = [index for index, size in enumerate(sizes) if size and index not in found]
        if failed:
            logger.warning(
                "%d utterance(s) reached no final state, so the best partial path stands in; "
                "a wider search_beam may help",
                len(failed),
            )
            if self._ending_anywhere is None:  # k2 1.23 has no allow_partial
                everywhere = np.zeros_like(self.graph.final_scores)
                graph = dataclasses.replace(self.graph, final_scores=everywhere)
                self._ending_anywhere = self._to_fsa(graph)
            found |= self._intersect(self._ending_anywhere, scores, sizes, failed)
        lattices = [found[i] if i in found else self._nothing() for i in range(len(sizes))]
        for index, lattice in enumerate(lattices):
            lattice.partial = torch.full_like(lattice.frames, int(index in failed))
        return k2.create_fsa_vec(lattices)

    def best_paths(self, log_probs: Tensor, lengths: Tensor) -> list[BestPath]:
        best = k2.shortest_path(self.lattices(log_probs, lengths), use_double_scores=True).to("cpu")
        paths = [best[index] for index in range(best.shape[0])]
        return [
            BestPath(
                path.aux_labels[path.aux_labels > 0].tolist(),
                path.labels[:-1].numpy().astype(np.int64),
                (path.phones[:-1] > 0).numpy(),
                path.scores.double().sum().item(),
                not path.partial.any(),
            )
            for path in paths
        ]

    def frame_lattices(self, log_probs: Tensor, lengths: Tensor) -> list[FrameLattice]:
        """`lattices` as plain arrays. k2 does not say how many frames it narrowed."""
        lattices = self.lattices(log_probs, lengths).to("cpu")
        converted = []
        for index in range(lattices.shape[0]):
            fsa = lattices[index]
            arcs, words = fsa.arcs.values().numpy(), fsa.aux_labels.clamp(min=0).numpy()
            graph = fsa.graph_scores.double().numpy()
            acoustic = fsa.scores.numpy() - self.config.lm_scale * graph
            acoustic += self.config.word_penalty * (words > 0)
            lattice = make_lattice(fsa.shape[0], arcs[:, 0], arcs[:, 1], words, acoustic, graph)
            converted.append(FrameLattice(lattice, not fsa.partial.any(), 0))
        return converted

    def _to_fsa(self, graph: Graph) -> "k2.Fsa":
        fsa = k2.create_fsa_vec([graph.to_k2(self.device)])
        fsa.graph_scores = fsa.scores.clone()
        self._scale(fsa)
        return fsa

    def _scale(self, fsa: "k2.Fsa") -> None:
        penalties = self.config.word_penalty * (fsa.aux_labels > 0)
        fsa.scores = self.config.lm_scale * fsa.graph_scores - penalties

    def _intersect(
        self, fsa: "k2.Fsa", scores: Tensor, sizes: list[int], indices: list[int]
    ) -> dict[int, "k2.Fsa"]:
        """The lattices of those `indices` that have one."""
        order = sorted(indices, key=lambda index: -sizes[index])
        step = max(1, _MAX_SCORE_CELLS // ((scores.shape[1] + 1) * (scores.shape[2] + 1)))
        found = {}
        for start in range(0, len(order), step):
            part = order[start : start + step]
            segments = torch.tensor([[index, 0, sizes[index]] for index in part], dtype=torch.int32)
            lattices = k2.intersect_dense_pruned(
                fsa,
                k2.DenseFsaVec(scores, segments),
                self.config.search_beam,
                self.config.output_beam,
                self.config.min_active,
                self.config.max_active,
                frame_idx_name="frames",
            )
            for position, index in enumerate(part):
                lattice = lattices[position]
                if (lattice.labels == -1).any():
                    found[index] = lattice
        return found

    def _nothing(self) -> "k2.Fsa":
        """The lattice of no frames, which k2 itself refuses to make."""
        fsa = k2.Fsa(torch.tensor([[0, 1, -1, 0]], dtype=torch.int32))
        fsa.aux_labels = torch.tensor([-1], dtype=torch.int32)
        fsa.phones = torch.tensor([-1], dtype=torch.int32)
        fsa.frames = torch.zeros(1, dtype=torch.int32)
        fsa.graph_scores = torch.zeros(1)
        return fsa.to(self.device)
