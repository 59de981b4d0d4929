"""HLG: k2 composes the CTC topology with LG."""

import numpy as np

from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.lexicon_grammar import LexiconGrammar
from snowfall_like.graphs.ragged import check_arcs, pair_keys, row_starts
from snowfall_like.graphs.topology import Topology, ctc_topology
from snowfall_like.k2_engine.loading import k2


def compose_topology(graph: LexiconGrammar, num_tokens: int, topology: Topology) -> Graph:
    # k2 aborts the process when it runs out of memory or of 32-bit indices.
    check_arcs(_arcs_needed(graph, num_tokens))
    lg = Graph(
        num_tokens,
        graph.arc_starts,
        graph.final_scores,
        graph.destinations,
        graph.tokens,
        graph.tokens > 0,
        graph.words,
        graph.scores,
    ).to_fsa()
    del lg.phones
    # With these loops, a blank or a repeat in H is matched like any other label. Left to treat
    # epsilons specially, k2 would add states to order them.
    lg = k2.arc_sort(k2.add_epsilon_self_loops(lg))
    h = ctc_topology(num_tokens, topology)
    hlg = k2.compose(h, lg, treat_epsilons_specially=False, inner_labels="phones")
    del lg

    arcs, scores = hlg.arcs.values().numpy(), hlg.scores.numpy()
    ending = arcs[:, 2] < 0
    final_scores = np.full(hlg.shape[0] - 1, -np.inf, np.float32)
    final_scores[arcs[ending, 0]] = scores[ending]
    inner = ~ending
    return Graph(
        num_tokens,
        arc_starts=row_starts(np.bincount(arcs[:, 0][inner], minlength=len(final_scores))),
        final_scores=final_scores,
        destinations=arcs[:, 1][inner],
        labels=arcs[:, 2].astype(np.int16)[inner],
        onsets=(hlg.phones.numpy() > 0)[inner],
        words=hlg.aux_labels.numpy()[inner],
        scores=scores[inner],
    )


def _arcs_needed(graph: LexiconGrammar, num_tokens: int) -> int:
    """A close upper bound. Each state of LG appears after a blank and after each token into it."""
    entered = np.unique(pair_keys(graph.destinations, graph.tokens, num_tokens)) // num_tokens
    copies = np.bincount(entered, minlength=len(graph.final_scores))
    return int((copies * (np.diff(graph.arc_starts) + 2)).sum()) + len(copies) + len(graph.tokens)
