"""Word lattices from the fused search. It needs no k2 and lets go of the interpreter lock."""

from typing import NamedTuple

import numpy as np

from snowfall_like.decoding.search_config import SearchConfig
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.lattice_search import search_lattice
from snowfall_like.lattices.word_lattice import WordLattice, make_lattice


class FrameLattice(NamedTuple):
    """A lattice with an arc for each frame, and what became of its search."""

    lattice: WordLattice
    complete: bool  # a final state was reached; otherwise the paths are the best partial ones
    narrowed_frames: int  # frames on which max_active cut deeper than the search beam


def fused_lattice(graph: Graph, log_probs: np.ndarray, config: SearchConfig) -> FrameLattice:
    """Search one utterance's finite (T, V) float32 log-probabilities."""
    arrays = graph.arc_starts, graph.destinations, graph.labels, graph.words, graph.scores
    nodes, links, endings, complete, narrowed = search_lattice(
        (*arrays, graph.final_scores),
        log_probs,
        (float(config.lm_scale), float(config.word_penalty)),
        (float(config.search_beam), float(config.output_beam)),
        (config.min_active, config.max_active),
    )
    final, arcs, zeros = len(nodes), links["arc"], np.zeros(len(endings), np.int32)
    lattice = make_lattice(
        final + 1,
        np.concatenate([links["source"], np.arange(final - len(endings), final)]),
        np.concatenate([links["target"], zeros + final]),
        np.concatenate([graph.words[arcs], zeros]),
        np.concatenate([log_probs[nodes["frame"][links["source"]], graph.labels[arcs]], zeros]),
        np.concatenate([graph.scores[arcs], endings]),
    )
    return FrameLattice(lattice, complete, narrowed)
