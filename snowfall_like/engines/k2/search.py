"""Lattices by k2's pruned intersection with a graph: the reference for the fused searches."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.k2_loading import k2
from snowfall_like.graphs.graph import Graph

# k2 indexes an arc's score as frame * (tokens + 1) + token, in 32 bits.
_MAX_SCORE_CELLS = 2**31 - 1
Beams = tuple[float, float, int, int]  # search_beam, output_beam, min_active, max_active
Weights = tuple[float, float]  # lm_scale, word_penalty
# Each state's frame; then each arc's source, target, word, acoustic score and graph score.
Columns = tuple[ArrayLike, ...]
_NO_FRAMES: Columns = [0, 0], [0], [1], [0], [0], [0]


class K2Search:
    """The graph is converted once, whatever the weights of later searches."""

    def __init__(self, graph: Graph, device: torch.device | str = "cpu") -> None:
        self._graph, self._device = graph, device
        self._fsa, self._weights = k2.create_fsa_vec([graph.to_k2(device)]), (1.0, 0.0)
        self._fsa.graph_scores = self._fsa.scores.clone()
        self._ending_anywhere: K2Search | None = None

    def lattices(
        self, utterances: Sequence[np.ndarray], weights: Weights, beams: Beams
    ) -> list[tuple[Columns, bool]]:
        """For each (T, V), a lattice with an arc a frame, and whether it reached a final state.

        k2 aborts on scores that are not finite.
        """
        found = self._intersect(dict(enumerate(utterances)), weights, beams)
        if failed := {i: rows for i, rows in enumerate(utterances) if i not in found}:
            if self._ending_anywhere is None:  # k2 1.23 has no allow_partial
                everywhere = np.zeros_like(self._graph.final_scores)
                graph = dataclasses.replace(self._graph, final_scores=everywhere)
                self._ending_anywhere = K2Search(graph, self._device)
            found |= self._ending_anywhere._intersect(failed, weights, beams)
        return [(found.get(i, _NO_FRAMES), i not in failed) for i in range(len(utterances))]

    def _intersect(
        self, utterances: dict[int, np.ndarray], weights: Weights, beams: Beams
    ) -> dict[int, Columns]:
        """The lattices of those that reach a final state."""
        fsa = self._fsa
        if weights != self._weights:
            penalties = weights[1] * (fsa.aux_labels > 0)
            fsa.scores, self._weights = weights[0] * fsa.graph_scores - penalties, weights
        # k2 wants the longest first, and refuses an utterance without frames.
        found = {i: _NO_FRAMES for i, rows in utterances.items() if not len(rows)}
        order = sorted(utterances.keys() - found.keys(), key=lambda i: -len(utterances[i]))
        while order:
            frames, tokens = utterances[order[0]].shape
            count = max(1, _MAX_SCORE_CELLS // ((frames + 1) * (tokens + 1)))
            part, order = order[:count], order[count:]
            rows = [torch.tensor(utterances[index]) for index in part]
            segments = torch.tensor([[i, 0, len(x)] for i, x in enumerate(rows)], dtype=torch.int32)
            dense = k2.DenseFsaVec(pad_sequence(rows, True).to(self._device), segments)
            fsas = k2.intersect_dense_pruned(fsa, dense, *beams, frame_idx_name="frames").to("cpu")
            for place, index in enumerate(part):
                if ((one := fsas[place]).labels == -1).any():
                    found[index] = _columns(one, utterances[index])
        return found


def _columns(fsa: "k2.Fsa", log_probs: np.ndarray) -> Columns:
    sources, targets, labels = fsa.arcs.values().numpy().T[:3]
    frames = np.full(fsa.shape[0], len(log_probs))
    frames[sources] = fsa.frames.numpy()
    # The arcs into the final state have the label -1, and read no frame.
    acoustic = np.where(labels < 0, 0, log_probs[frames[sources] * (labels >= 0), labels])
    words, graph = fsa.aux_labels.clamp(min=0).numpy(), fsa.graph_scores.numpy()
    return frames, sources, targets, words, acoustic, graph
