"""OpenFst's text and binary files, as lists of arcs."""

import logging
import math
import struct
from collections.abc import Iterator

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.graphs.ragged import Arcs, row_starts, spread

logger = logging.getLogger(__name__)

_MAGIC = struct.pack("<i", 2125659606)
_FINAL = -1
# Source, destination (_FINAL for a final cost), input label, output label, cost.
_Row = tuple[int, int, int, int, float]


def read(path: StrPath) -> tuple[Arcs, np.ndarray]:
    """The arcs, with no input epsilon left, and the final scores. The start is state 0."""
    try:
        with open(path, "rb") as file:
            binary = file.read(4) == _MAGIC
    except OSError as error:
        raise InputError(f"{error.strerror}; check the path", path) from None
    rows = np.fromiter(_binary_rows(path) if binary else _text_rows(path), "i8,i8,i8,i8,f8")
    if not len(rows):
        raise InputError("the graph has no states, and so no final state", path)
    ids, numbers = np.unique(
        np.concatenate([rows["f0"], rows["f1"], [_FINAL]]), return_inverse=True
    )
    # Renumber: gaps close, the start changes places with state 0, and ending is the last state.
    states, start = len(ids) - 1, numbers[0]
    names = np.arange(-1, states)
    names[[start, 1]], names[0] = (0, start - 1), states
    sources, destinations = names[numbers[:-1]].reshape(2, -1)
    arcs = Arcs(sources, destinations, rows["f2"], rows["f3"], -rows["f4"])
    arcs = _without_epsilons(arcs.take(arcs.scores != -np.inf), states, path)
    ending = arcs.destinations == states
    final_scores = np.full(states, -np.inf)
    np.logaddexp.at(final_scores, arcs.sources[ending], arcs.scores[ending])
    return arcs.take(~ending), final_scores


def write(path: StrPath, arcs: Arcs, final_scores: np.ndarray) -> None:
    """A binary vector FST of `arcs` in order of source: far faster than adding them one by one."""
    states, count = len(final_scores), len(arcs.sources)
    sizes = np.bincount(arcs.sources, minlength=states)
    # After the header, a state is (final cost, 64-bit arc count) and then its arcs, each
    # (input, output, cost, destination): three and four 32-bit cells.
    body = np.zeros(3 * states + 4 * count, "<i4")
    costs = body.view("<f4")
    cells = 3 * np.arange(states) + 4 * row_starts(sizes)[:-1]
    costs[cells], body[cells + 1] = -final_scores, sizes
    cells = 3 * (arcs.sources.astype(np.int64) + 1) + 4 * np.arange(count)
    body[cells], body[cells + 1] = arcs.labels, arcs.words
    costs[cells + 2], body[cells + 3] = -arcs.scores, arcs.destinations
    version, flags, expanded_and_mutable, start = 2, 0, 3, 0
    header = struct.pack(
        "<i6si8siiQqqq",
        *(6, b"vector", 8, b"standard", version, flags, expanded_and_mutable, start, states, count),
    )
    with atomic_path(path) as scratch, open(scratch, "wb") as file:
        file.write(_MAGIC + header)
        file.write(body.data)


def _text_rows(path: StrPath) -> Iterator[_Row]:
    lines = [(number, line.split()) for number, line in read_lines(path)]
    # Four fields are a transducer's arc with no cost, as for fstcompile, unless some line shows
    # that the file is an acceptor's.
    acceptor = any(len(f) == 3 or (len(f) == 4 and not f[3].isdecimal()) for _, f in lines)
    for number, fields in lines:
        whole = 1 if len(fields) < 3 else 3 if acceptor else 4
        try:
            ids = [int(field) for field in fields[:whole]]
            (cost,) = [float(field) for field in fields[whole:]] or [0.0]
            if not (all(0 <= value < 2**31 for value in ids) and cost > -math.inf):
                raise ValueError
        except ValueError:
            labels = "LABEL" if acceptor else "INPUT OUTPUT"
            message = f"expected `FROM TO {labels} [COST]` or `STATE [COST]`, all of them numbers"
            raise InputError(f"{message}; print it without symbol tables", path, number) from None
        if whole == 1:
            yield ids[0], _FINAL, _FINAL, 0, cost
        else:
            yield ids[0], ids[1], ids[2], 0 if acceptor else ids[3], cost


def _binary_rows(path: StrPath) -> Iterator[_Row]:
    import kaldifst

    # OpenFst aborts the process on a header that it cannot use, so the types are looked at first.
    with open(path, "rb") as file:
        header = file.read(32)
    kinds = {b"vector": kaldifst.StdVectorFst, b"const": kaldifst.StdConstFst}
    kind = next((kind for name, kind in kinds.items() if header[8:].startswith(name)), None)
    fst = kind.read(str(path)) if kind and b"standard" in header else None
    if fst is None:
        message = "is damaged, or is no vector or const FST with standard arcs"
        raise InputError(f"{message}; give the output of `fstprint`", path)
    states = sorted(range(fst.num_states), key=lambda state: state != fst.start)
    for state in states if fst.start >= 0 else ():
        yield state, _FINAL, _FINAL, 0, fst.final(state).value
        for arc in kaldifst.ArcIterator(fst, state):
            yield state, arc.nextstate, arc.ilabel, arc.olabel, arc.weight.value


def _without_epsilons(arcs: Arcs, end: int, path: StrPath) -> Arcs:
    """Each run of epsilons is joined to the arc after it. Runs with the same ends are summed.

    OpenFst's own removal keeps only the best of such runs, which changes a sum over paths.
    """
    epsilons, others = arcs.take(arcs.labels == 0), arcs.take(arcs.labels != 0)
    _refuse_cycles(epsilons, end, path)
    parts, runs, lost = [others], epsilons, False
    while len(runs.sources):
        (closed, lost_here), (runs, lost_there) = _follow(runs, others), _follow(runs, epsilons)
        lost |= lost_here or lost_there or bool(closed.words[closed.destinations == end].any())
        parts.append(closed)
        keys, run = np.unique(np.stack(runs[:4]), axis=1, return_inverse=True)
        scores = np.full(keys.shape[1], -np.inf)
        np.logaddexp.at(scores, run.ravel(), runs.scores)
        runs = Arcs(keys[0], keys[1], keys[2], keys[3], scores)
    if lost:
        logger.warning(
            "%s: some words on epsilon arcs have no frame of their own, and are left out of "
            "n-best lists; totals and posteriors are exact",
            path,
        )
    return Arcs(*map(np.concatenate, zip(*parts, strict=True)))


def _follow(first: Arcs, second: Arcs) -> tuple[Arcs, bool]:
    """An arc for each of `first` followed by one of `second`, and whether any had two words."""
    second = second.take(np.argsort(second.sources, kind="stable"))
    low, high = np.searchsorted(second.sources, [first.destinations, first.destinations + 1])
    left, right = spread(low, high - low)
    before, after = first.take(left), second.take(right)
    words = np.where(before.words > 0, before.words, after.words)
    joined = after._replace(
        sources=before.sources, words=words, scores=before.scores + after.scores
    )
    return joined, bool(np.minimum(before.words, after.words).any())


def _refuse_cycles(epsilons: Arcs, states: int, path: StrPath) -> None:
    """Peel off the arcs that no epsilon leads to. What cannot be peeled holds a cycle."""
    while len(epsilons.sources):
        entered = np.bincount(epsilons.destinations, minlength=states)[epsilons.sources] > 0
        if entered.all():
            message = "the graph has a cycle of epsilon arcs, which reads no frame"
            raise InputError(f"{message}; break it, or give one of its arcs a label", path)
        epsilons = epsilons.take(entered)
