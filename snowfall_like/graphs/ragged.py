"""Index arithmetic for building graphs a whole layer of arcs at a time, and the limit on size."""

import os
import resource

import numpy as np

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError

# The least that a build takes at its peak, during k2's composition, for each arc of the HLG.
_BYTES_PER_ARC = 80
_REMEDY = "use a pruned language model (`lm train --max-ngrams`), and rescore with this one"


def check_arcs(count: int) -> None:
    """Refuse a graph that needs `count` arcs or more, before any of them is allocated."""
    need = f"the decoding graph needs about {count:,} arcs or more"
    if count > limits.MAX_GRAPH_ARCS:
        raise InputError(f"{need}, over the limit of {limits.MAX_GRAPH_ARCS:,}; {_REMEDY}")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap != resource.RLIM_INFINITY:
        memory = min(memory, cap)
    if count * _BYTES_PER_ARC > memory:
        raise InputError(f"{need}, too many for {memory / 1e9:.1f} GB of memory; {_REMEDY}")


def row_starts(sizes: np.ndarray) -> np.ndarray:
    """Where each row begins, and then the total."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def spread(firsts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the ranges `firsts[i] .. firsts[i] + sizes[i]`: each element's `i`, and its value."""
    starts = row_starts(sizes)
    check_arcs(int(starts[-1]))
    rows = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    values = (firsts - starts[:-1]).astype(np.int32)[rows]
    values += np.arange(len(rows), dtype=np.int32)
    return rows, values


def pair_keys(major: np.ndarray, minor: np.ndarray | int, minor_count: int) -> np.ndarray:
    """One integer for each pair, in the pairs' order."""
    return major.astype(np.int64) * minor_count + minor
