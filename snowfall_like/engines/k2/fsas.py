"""Graphs as k2 FSAs, and back."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.k2_loading import k2
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.k2_fsa import _words, to_fsa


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


def from_fsa_vec(fsas: "k2.Fsa") -> tuple[list[Graph], Tensor]:
    """Graphs whose scores are all in the weights, which are `fsas.scores` with their gradient."""
    fsas = k2.create_fsa_vec([fsas]) if len(fsas.shape) == 2 else fsas
    shape, table = fsas.arcs.shape(), fsas.arcs.values().cpu().numpy()
    state_splits = shape.row_splits(1).cpu().numpy()
    arc_splits = shape.row_splits(2).cpu().numpy()[state_splits]
    labels, words, weights = fsas.labels.cpu().numpy(), _words(fsas), fsas.scores
    onsets = fsas.phones.cpu().numpy() > 0 if hasattr(fsas, "phones") else None
    graphs = []
    for n, states in enumerate(np.diff(state_splits)):
        arcs = np.arange(arc_splits[n], arc_splits[n + 1])
        inner, ends = arcs[labels[arcs] >= 0], arcs[labels[arcs] < 0]
        final_cells = np.full(max(states - 1, 1), -1)
        final_cells[table[ends, 0]] = ends
        # A state has one final score, so further final arcs from it are summed into a new weight.
        for state in np.flatnonzero(np.bincount(table[ends, 0]) > 1):
            parallel = torch.from_numpy(ends[table[ends, 0] == state]).to(weights.device)
            final_cells[state] = len(weights)
            weights = torch.cat([weights, weights[parallel].logsumexp(0, keepdim=True)])
        graph = Graph.from_arcs(
            *(table[inner, 0], table[inner, 1], labels[inner], np.zeros(len(inner), np.float32)),
            np.where(final_cells < 0, -np.inf, 0).astype(np.float32),
            words=words[inner],
            onsets=None if onsets is None else onsets[inner],
        )
        graphs.append(replace(graph, cells=inner, final_cells=final_cells))
    return graphs, weights
