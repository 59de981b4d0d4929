"""Graphs as k2 FSAs, and back. Importing this needs k2."""

import logging
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.base.k2_loading import k2
from snowfall_like.graphs.ragged import Arcs, picked

if TYPE_CHECKING:
    from snowfall_like.graphs.graph import Graph

logger = logging.getLogger(__name__)


def to_fsa(graph: "Graph", with_cells: bool = False) -> "k2.Fsa":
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


def from_fsa(fsa: "k2.Fsa") -> tuple[Arcs, np.ndarray, np.ndarray | None]:
    """The arcs that read a frame, the final scores, and the onsets if the FSA has `phones`."""
    if len(fsa.shape) == 3 and fsa.shape[0] != 1:
        raise InputError(f"this is a vector of {fsa.shape[0]} FSAs; give one, such as fsas[0]")
    table, scores = fsa.arcs.values().cpu().numpy(), fsa.scores.detach().cpu().numpy()
    arcs = Arcs(table[:, 0], table[:, 1], table[:, 2], _words(fsa), scores)
    inner, states = arcs.labels >= 0, fsa.arcs.tot_size(len(fsa.shape) - 2)
    # k2's own final state is left out. Several arcs to it from one state add up.
    final_scores = np.full(max(states - 1, 1), -np.inf, np.float32)
    np.logaddexp.at(final_scores, arcs.sources[~inner], scores[~inner])
    onsets = fsa.phones.cpu().numpy()[inner] > 0 if hasattr(fsa, "phones") else None
    return arcs.take(inner), final_scores, onsets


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
