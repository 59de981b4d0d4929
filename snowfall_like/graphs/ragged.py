"""Index arithmetic for building graphs a whole layer of arcs at a time, and checks on graphs."""

import os
import resource
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError

# The least that a build takes at its peak for each arc of the HLG.
_BYTES_PER_ARC = 40
_REMEDY = "use a pruned language model (`lm train --max-ngrams`), and rescore with this one"


class Arcs(NamedTuple):
    """A value for each arc, in any order."""

    sources: np.ndarray
    destinations: np.ndarray
    labels: np.ndarray
    words: np.ndarray
    scores: np.ndarray

    def take(self, index: np.ndarray) -> "Arcs":
        return Arcs(*(column[index] for column in self))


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


def as_scores(values: ArrayLike) -> np.ndarray:
    """Single precision, unless the values are doubles."""
    array = np.asarray(values)
    return np.ascontiguousarray(array, np.float64 if array.dtype == np.float64 else np.float32)


def as_labels(values: ArrayLike) -> np.ndarray:
    """Two bytes each where that is enough, as labels are much of a decoding graph."""
    array = np.asarray(values)
    is_short = array.dtype == np.int16 or array.max(initial=0) < 2**15 - 1
    return np.ascontiguousarray(array, np.int16 if is_short else np.int32)


def check_arc_list(
    sources: np.ndarray,
    destinations: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    final_scores: np.ndarray,
    *optional: np.ndarray | None,
) -> None:
    """Neither the kernels nor k2 check an index before they follow it."""
    columns = [sources, destinations, labels, scores]
    columns += [column for column in optional if column is not None and column.size]
    if final_scores.ndim != 1 or {column.shape for column in columns} != {(sources.size,)}:
        shapes = ", ".join(str(column.shape) for column in columns)
        raise InputError(f"a graph needs one value an arc in each array, not the shapes {shapes}")
    for name, column, bound in (
        ("source", sources, len(final_scores)),
        ("destination", destinations, len(final_scores)),
        ("label", labels, limits.MAX_TOKENS + 1),
    ):
        for value in (column.min(), column.max()) if len(column) else ():
            if column.dtype.kind not in "iu" or not 0 <= value < bound:
                message = f"an arc has the {name} {value}"
                raise InputError(f"{message}; it must be a whole number from 0 to {bound - 1}")
    if not all(values.max(initial=0) < np.inf for values in (scores, final_scores)):
        raise InputError("the graph has a score that is NaN or +inf; give logarithms")
    check_can_end(final_scores)


def check_can_end(final_scores: np.ndarray) -> None:
    if not (final_scores > -np.inf).any():
        raise InputError("the graph has no final state, so it accepts nothing; make one final")


def picked(values: np.ndarray | None, index: np.ndarray, default: int) -> np.ndarray:
    """`values[index]`, with `default` for an index of -1, and throughout if there are no values."""
    if values is None or not len(values):
        return np.full(len(index), default, np.int32)
    return np.append(values, values.dtype.type(default))[index]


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
