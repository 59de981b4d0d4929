"""The symbols that make a lexicon's transducer determinisable."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise


def disambiguation_symbols(pronunciations: Sequence[tuple[int, ...]]) -> list[int]:
    """For each token sequence, the n of the symbol #n to put after it, or 0 if it needs none.

    With them, no sequence equals another or begins another. #0 is left to the LM's back-off arcs.
    """
    counts = Counter(pronunciations)
    ordered = sorted(counts)
    # In sorted order, a sequence that begins any other begins the next one.
    prefixes = {a for a, b in pairwise(ordered) if b[: len(a)] == a}
    used: Counter[tuple[int, ...]] = Counter()
    symbols = []
    for sequence in pronunciations:
        if counts[sequence] > 1 or sequence in prefixes:
            used[sequence] += 1
        symbols.append(used[sequence])
    return symbols
