"""Word lattices as plain arrays, with their best path, pruning and OpenFst text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

# Sums taken in two orders differ by rounding, which must not cut the best path at a beam of 0.
ROUNDING = 1e-6


class Weights(NamedTuple):
    """A path scores acoustic + lm_scale * graph - word_penalty * words."""

    lm_scale: float
    word_penalty: float


class WordLattice(NamedTuple):
    """An acyclic graph from state 0 to the last state. Arcs rise, and are sorted by source.

    `words` is 0 on an arc without a word. `graph` is the unscaled natural-log score of the LM,
    the pronunciation and any boost. Only sums along whole paths mean anything: the decoding
    graph may have moved a word's label and score away from its frames.
    """

    num_states: int
    sources: np.ndarray
    targets: np.ndarray
    words: np.ndarray
    acoustic: np.ndarray
    graph: np.ndarray

    def scores(self, weights: Weights) -> np.ndarray:
        penalties = weights.word_penalty * (self.words > 0)
        return self.acoustic + weights.lm_scale * self.graph - penalties


def make_lattice(
    num_states: int,
    sources: Sequence[int] | np.ndarray,
    targets: Sequence[int] | np.ndarray,
    words: Sequence[int] | np.ndarray,
    acoustic: Sequence[float] | np.ndarray,
    graph: Sequence[float] | np.ndarray,
) -> WordLattice:
    """A lattice from arcs in any order, in the one set of types that the kernels compile for."""
    order = np.argsort(sources, kind="stable")
    return WordLattice(
        int(num_states),
        np.asarray(sources, np.int32)[order],
        np.asarray(targets, np.int32)[order],
        np.asarray(words, np.int32)[order],
        np.asarray(acoustic, np.float64)[order],
        np.asarray(graph, np.float64)[order],
    )


def best_words(lattice: WordLattice, weights: Weights) -> list[int]:
    return _trace_best(lattice, lattice.scores(weights)).tolist()


def arc_losses(lattice: WordLattice, weights: Weights) -> np.ndarray:
    """How far the best path through each arc lies below the best path of all."""
    scores = lattice.scores(weights)
    before, after = best_prefixes(lattice, scores), best_suffixes(lattice, scores)
    return after[0] - (before[lattice.sources] + scores + after[lattice.targets])


def prune(lattice: WordLattice, weights: Weights, beam: float) -> WordLattice:
    """Keep the arcs of the paths within `beam` of the best."""
    losses = arc_losses(lattice, weights)
    keep = np.isfinite(losses) & (losses <= beam + ROUNDING)
    sources, targets = lattice.sources[keep], lattice.targets[keep]
    used = np.zeros(lattice.num_states, bool)
    used[sources] = used[targets] = True
    renumbered = np.cumsum(used, dtype=np.int32) - np.int32(1)
    return WordLattice(
        int(used.sum()),
        renumbered[sources],
        renumbered[targets],
        lattice.words[keep],
        lattice.acoustic[keep],
        lattice.graph[keep],
    )


def prune_to_size(lattice: WordLattice, weights: Weights, max_states: int) -> WordLattice:
    """Keep the best `max_states` states or so, and in any case the best path."""
    if lattice.num_states <= max_states:
        return lattice
    losses = np.full(lattice.num_states, np.inf)
    np.minimum.at(losses, lattice.sources, arc_losses(lattice, weights))
    return prune(lattice, weights, max(0.0, np.sort(losses)[max_states] - 2 * ROUNDING))


def openfst_text(lattice: WordLattice, weights: Weights) -> str:
    """The lattice as `fstcompile` reads it: word ids on both sides, and costs for scores."""
    columns = lattice.sources, lattice.targets, lattice.words, 0.0 - lattice.scores(weights)
    arcs = zip(*(column.tolist() for column in columns), strict=True)
    lines = [f"{source} {target} {word} {word} {cost:.4f}\n" for source, target, word, cost in arcs]
    return "".join(lines) + f"{lattice.num_states - 1}\n"


@njit(cache=True, nogil=True)
def best_prefixes(lattice: WordLattice, scores: np.ndarray) -> np.ndarray:
    """The best score from the start to each state."""
    best = np.full(lattice.num_states, -np.inf)
    best[0] = 0.0
    for arc in range(len(scores)):
        target = lattice.targets[arc]
        best[target] = max(best[target], best[lattice.sources[arc]] + scores[arc])
    return best


@njit(cache=True, nogil=True)
def best_suffixes(lattice: WordLattice, scores: np.ndarray) -> np.ndarray:
    """The best score from each state to the end."""
    best = np.full(lattice.num_states, -np.inf)
    best[-1] = 0.0
    for arc in range(len(scores) - 1, -1, -1):
        source = lattice.sources[arc]
        best[source] = max(best[source], scores[arc] + best[lattice.targets[arc]])
    return best


@njit(cache=True, nogil=True)
def _trace_best(lattice: WordLattice, scores: np.ndarray) -> np.ndarray:
    after = best_suffixes(lattice, scores)
    words = np.empty(lattice.num_states, np.int32)
    state = count = 0
    for arc in range(len(scores)):
        target = lattice.targets[arc]
        if lattice.sources[arc] == state and scores[arc] + after[target] == after[state]:
            state = target
            if lattice.words[arc] > 0:
                words[count] = lattice.words[arc]
                count += 1
    return words[:count]
