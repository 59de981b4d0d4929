"""Graphs as k2 FSAs, and back."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.engines.k2.loading import k2
from snowfall_like.graphs.composition import picked
from snowfall_like.graphs.graph import Graph

logger = logging.getLogger(__name__)


def to_fsa(graph: Graph, with_cells: bool = False) -> "k2.Fsa":
    """Each final state gains, before its other arcs, an arc to k2's one final state.

    That arc has -1 as its label, aux label and phone.
    """
    final = np.flatnonzero(graph.final_scores > -np.inf)
    places = graph.arc_starts[final]

    def column(of_arcs: np.ndarray, of_ends: np.ndarray | int) -> np.ndarray:
        return np.insert(of_arcs, places, of_ends).astype(np.int32, copy=False)

    arcs = np.empty((graph.num_arcs + len(final), 4), np.int32)
    arcs[:, 0] = column(graph.sources(), final)
    arcs[:, 1] = column(graph.destinations, graph.num_states)
    arcs[:, 2] = column(graph.labels, -1)
    arcs.view(np.float32)[:, 3] = np.insert(graph.scores, places, graph.final_scores[final])
    if not len(final):
        # k2 takes the last state for the final one, and needs an arc into it. This one is barred.
        barred = np.array([[0, 1, -1, np.float32(-np.inf).view(np.int32)]], np.int32)
        fsa = k2.Fsa(torch.from_numpy(barred), torch.tensor([-1], dtype=torch.int32))
        fsa.phones = fsa.aux_labels.clone()
        fsa.cell = fsa.aux_labels.clone()
        return fsa
    fsa = k2.Fsa(torch.from_numpy(arcs), torch.from_numpy(column(graph.words, -1)))
    fsa.phones = torch.from_numpy(column(graph.labels * graph.onsets, -1))
    if with_cells:
        cells = picked(graph.cells, np.arange(graph.num_arcs), -1)
        fsa.cell = torch.from_numpy(column(cells, picked(graph.final_cells, final, -1)))
    return fsa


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


def from_fsa(fsa: "k2.Fsa") -> Graph:
    if len(fsa.shape) == 3 and fsa.shape[0] != 1:
        raise InputError(f"this is a vector of {fsa.shape[0]} FSAs; give one, such as fsas[0]")
    graphs, weights = from_fsa_vec(fsa)
    graph, scores = graphs[0], weights.detach().cpu().numpy()
    assert graph.cells is not None and graph.final_cells is not None
    final_scores = graph.final_scores + picked(scores, graph.final_cells, 0)
    return replace(
        graph, scores=scores[graph.cells], final_scores=final_scores, cells=None, final_cells=None
    )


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


def _words(fsas: "k2.Fsa") -> np.ndarray:
    if not hasattr(fsas, "aux_labels"):
        # The compiler's decoding graph counts its words from 0.
        return fsas.word.cpu().numpy() + 1 if hasattr(fsas, "word") else np.zeros(fsas.num_arcs)
    if isinstance(fsas.aux_labels, Tensor):
        return fsas.aux_labels.cpu().numpy()
    ragged = fsas.aux_labels.remove_values_leq(0)
    splits = ragged.shape.row_splits(1).cpu().numpy()
    if np.diff(splits).max(initial=0) > 1:
        logger.warning("some arcs have several words; n-best lists will hold the first of each")
    return picked(ragged.values.cpu().numpy(), np.where(np.diff(splits), splits[:-1], -1), 0)
