"""From a lattice with an arc for each frame to one with an arc for each word."""

import numpy as np
from numba import njit

from snowfall_like.decoding.lattices.lattice import ROUNDING, Lattice
from snowfall_like.decoding.lattices.paths import Arcs, prefixes, suffixes


def remove_epsilons(lattice: Lattice, beam: float) -> Lattice:
    """Keep the start, the end and the states that a word leads to; only last arcs lack a word.

    Between two such states a word keeps its best alignment, if that lies within `beam`.
    """
    rows = _word_arcs(lattice.arcs, lattice.acoustic, lattice.graph, beam + ROUNDING)
    states, ends = np.unique(rows[:, :2].ravel().astype(np.int64), return_inverse=True)
    return lattice.with_arcs(lattice.frames[states], ends[0::2], ends[1::2], *rows[:, 2:5].T)


@njit(cache=True, nogil=True)
def _word_arcs(
    lattice: Arcs, arc_acoustic: np.ndarray, arc_graph: np.ndarray, beam: float
) -> np.ndarray:
    """Rows of (source, target, word, acoustic, graph)."""
    before, after = prefixes(lattice, False), suffixes(lattice, False)
    final = lattice.num_states - 1
    is_origin = np.zeros(lattice.num_states, np.bool_)
    is_origin[0] = True
    # The best wordless path from the present origin to each state.
    total = np.full(lattice.num_states, -np.inf)
    acoustic, graph = np.zeros(lattice.num_states), np.zeros(lattice.num_states)
    # The rows into one target are chained, newest first, to find an earlier one of the same word.
    newest = np.full(lattice.num_states, -1)
    rows = [(0, 0, 0, 0.0, 0.0, 0.0, 0)][:0]

    for origin in range(final):
        if not is_origin[origin]:
            continue
        total[origin], acoustic[origin], graph[origin] = before[origin], 0.0, 0.0
        first_row, state, furthest = len(rows), origin - 1, origin
        while state < furthest:
            state += 1
            reached, total[state] = total[state], -np.inf
            if reached == -np.inf:
                continue
            for arc in range(lattice.starts[state], lattice.starts[state + 1]):
                target = int(np.int64(lattice.targets[arc]))
                word = int(np.int64(lattice.words[arc]))
                score = reached + lattice.scores[arc]
                if score + after[target] < after[0] - beam:
                    continue
                heard = acoustic[state] + arc_acoustic[arc]
                expected = graph[state] + arc_graph[arc]
                if word == 0 and target != final:
                    if score > total[target]:
                        total[target], acoustic[target], graph[target] = score, heard, expected
                        furthest = max(furthest, target)
                    continue
                row = newest[target]
                while row >= first_row and rows[row][2] != word:
                    row = rows[row][6]
                if row < first_row:
                    rows.append((origin, target, word, heard, expected, score, newest[target]))
                    newest[target], is_origin[target] = len(rows) - 1, True
                elif score > rows[row][5]:
                    rows[row] = (origin, target, word, heard, expected, score, rows[row][6])

    arcs = np.empty((len(rows), 5))
    for index, found in enumerate(rows):
        arcs[index, 0], arcs[index, 1], arcs[index, 2], arcs[index, 3], arcs[index, 4] = found[:5]
    return arcs
