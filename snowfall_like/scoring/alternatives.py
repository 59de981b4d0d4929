"""sclite's alignment and alternatives, as in `{ A / B C / @ }`. `@` is no word; braces may nest."""

import re
from collections.abc import Sequence
from itertools import pairwise

from snowfall_like.base.errors import InputError

OPEN, OR, CLOSE, NULL = "{", "/", "}", "@"
_GAP_COST, _SUBSTITUTION_COST = 3, 4  # sclite's
_MOST_CELLS = 4_000_000
# For each state, the arcs into it as (earlier state, word or None). The last state is final.
_Graph = list[list[tuple[int, str | None]]]


def with_marks_apart(words: Sequence[str]) -> list[str]:
    """`{a/b}` as five fields, and `and/or` as one. Braces that do not pair are a ValueError."""
    fields: list[str] = []
    depth = 0
    for part in re.split(r"([{}])", " ".join(words)):
        depth += (part == OPEN) - (part == CLOSE)
        if depth < 0:
            break
        fields += (part.replace(OR, f" {OR} ") if depth else part).split()
    if depth:
        raise ValueError("the braces of the alternatives do not pair up")
    return fields


def closest_readings(ref: Sequence[str], hyp: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words of each side, with those alternatives that make the two most alike."""
    if OPEN not in (*ref, *hyp):
        return [word for word in ref if word != NULL], [word for word in hyp if word != NULL]
    if len(ref) * len(hyp) > _MOST_CELLS:
        message = f"an utterance with alternatives has {len(ref):,} by {len(hyp):,} words"
        raise InputError(f"{message}; give the references in shorter segments, as an STM")
    left, right = _graph(ref), _graph(hyp)
    # The cost of each pair of states, the pair before it, and the words between.
    best: dict[tuple[int, int], tuple[int, int, int, str | None, str | None]] = {}
    for i, said in enumerate(left):
        for j, heard in enumerate(right):
            steps = [(_GAP_COST * bool(a), p, j, a, None) for p, a in said]
            gaps = [(_GAP_COST * bool(b), i, q, None, b) for q, b in heard]
            pairs = [
                (_SUBSTITUTION_COST * (a != b), p, q, a, b)
                for p, a in said
                for q, b in heard
                if a and b
            ]
            options = [(best[p, q][0] + c, p, q, a, b) for c, p, q, a, b in [*pairs, *steps, *gaps]]
            best[i, j] = min(options, key=lambda step: step[0], default=(0, 0, 0, None, None))
    i, j, path = len(left) - 1, len(right) - 1, []
    while i or j:
        _, i, j, a, b = best[i, j]
        path.append((a, b))
    return [a for a, _ in path[::-1] if a], [b for _, b in path[::-1] if b]


def sclite_alignment(ref: Sequence[str], hyp: Sequence[str], gap: str) -> list[tuple[str, str]]:
    """With sclite's costs and its choice among ties, which kaldialign's `sclite_mode` lacks."""
    costs = [[_GAP_COST * j for j in range(len(hyp) + 1)]]
    for word in ref:
        row = [costs[-1][0] + _GAP_COST]
        for other, (corner, above) in zip(hyp, pairwise(costs[-1]), strict=True):
            paired = corner + _SUBSTITUTION_COST * (word != other)
            row.append(min(paired, above + _GAP_COST, row[-1] + _GAP_COST))
        costs.append(row)
    i, j, path = len(ref), len(hyp), []
    while i or j:
        a, b = ref[i - 1] if i else gap, hyp[j - 1] if j else gap
        if not (i and j and costs[i][j] == costs[i - 1][j - 1] + _SUBSTITUTION_COST * (a != b)):
            a, b = (gap, b) if j and costs[i][j] == costs[i][j - 1] + _GAP_COST else (a, gap)
        path.append((a, b))
        i, j = i - (a != gap), j - (b != gap)
    return path[::-1]


def _graph(fields: Sequence[str]) -> _Graph:
    graph: _Graph = [[]]
    here = 0
    opened: list[list[int]] = []  # where each open choice began, and then where its options end
    for field in fields:
        if field == OPEN:
            opened.append([here])
        elif field == OR and opened:
            opened[-1].append(here)
            here = opened[-1][0]
        elif field == CLOSE:
            graph.append([(end, None) for end in [*opened.pop()[1:], here]])
            here = len(graph) - 1
        elif field != NULL:
            graph.append([(here, field)])
            here = len(graph) - 1
    return graph
