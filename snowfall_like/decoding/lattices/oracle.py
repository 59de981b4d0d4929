"""The path of a lattice that is nearest to a known transcript."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.lattices.paths import Arcs

_FAR = 2**30


def oracle_words(lattice: Lattice, reference: Sequence[int]) -> list[int]:
    """The words with the fewest edits from `reference`, where -1 is a word that nothing matches."""
    wanted = np.asarray(reference, np.int32)
    return _trace(lattice.arcs, wanted, _edits_to_end(lattice.arcs, wanted)).tolist()


@njit(cache=True, nogil=True)
def _edits_to_end(lattice: Arcs, reference: np.ndarray) -> np.ndarray:
    """[state, i]: the fewest edits between reference[i:] and a path from the state to the end."""
    size = len(reference)
    edits = np.full((lattice.num_states, size + 1), _FAR, np.int32)
    for i in range(size + 1):
        edits[-1, i] = size - i
    for arc in range(len(lattice.words) - 1, -1, -1):
        here, there = edits[lattice.sources[arc]], edits[lattice.targets[arc]]
        word = lattice.words[arc]
        for i in range(size, -1, -1):
            best = min(here[i], there[i] + (word > 0))
            if i < size:
                best = min(best, here[i + 1] + 1, there[i + 1] + (word != reference[i]))
            here[i] = best
    return edits


@njit(cache=True, nogil=True)
def _trace(lattice: Arcs, reference: np.ndarray, edits: np.ndarray) -> np.ndarray:
    words = np.empty(lattice.num_states, np.int32)
    size = len(reference)
    state = i = count = 0
    for arc in range(len(lattice.words)):
        if lattice.sources[arc] != state:
            continue
        while i < size and edits[state, i] == edits[state, i + 1] + 1:
            i += 1
        target, word = lattice.targets[arc], lattice.words[arc]
        if i < size and edits[state, i] == edits[target, i + 1] + (word != reference[i]):
            i += 1
        elif edits[state, i] != edits[target, i] + (word > 0):
            continue
        state = target
        if word > 0:
            words[count] = word
            count += 1
    return words[:count]
