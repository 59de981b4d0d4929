"""A numerator graph as SVG.

The graph is nearly a line, so it needs no general layout: each word gets a box, each of its
pronunciations a lane in that box, and each token a state with the blank after it set lower.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from snowfall_like.base.errors import InputError
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang.lexicon import Lexicon

logger = logging.getLogger(__name__)

MAX_WORDS = 200

_RADIUS, _LETTER = 17, 8  # a state is wider than high if its token's letters need it
_BLANK_SHIFT = 34, 58
_BEND = 70  # the width in which an arc changes lanes
_LANE, _TOP, _MARGIN = 160, 140, 20
_LEAST_WIDTH = 720  # holds the legend
_LEGEND = (
    "Each arc reads one frame: the token of the state that it enters, or a blank (∅).",
    "A number is log P(token | last token) + log P(pronunciation), also for the arc above it.",
)
_STYLE = """
text { font: 13px sans-serif; fill: #1b2330; text-anchor: middle }
.legend { text-anchor: start; fill: #4a5565 }
.word rect { fill: #f1f4f9 }
.word text { font-size: 15px; font-weight: bold }
.state rect { fill: #d6e6fb; stroke: #1b2330 }
.blank rect { fill: #fff }
.final rect { stroke-width: 3 }
.arc { fill: none; stroke: #66738a; stroke-width: 1.2; marker-end: url(#head) }
.arc:hover { stroke: #c2410c; stroke-width: 2 }
.score { font-size: 11px; fill: #9a3412; stroke: #fff; stroke-width: 7; stroke-linejoin: round;
  paint-order: stroke }
"""


class _Place(NamedTuple):
    """A token's state. Its arcs run level from `left` and as far as `right`, clear of others."""

    x: float
    y: float
    left: float
    right: float


def numerator_svg(
    words: Sequence[str], lexicon: Lexicon, bigram: ArrayLike | None, topology: TopologyName
) -> str:
    """H∘P∘L∘`words`, where P is the (V, V) log-probabilities `bigram`, if there is one."""
    _check_words(words, lexicon)
    chain = TokenGraph.from_text(" ".join(words), lexicon.restricted(words))
    if bigram is not None:
        cells = np.asarray(bigram).ravel()
        final_scores = chain.final_scores + cells[chain.final_cells]
        chain = replace(chain, scores=chain.scores + cells[chain.cells], final_scores=final_scores)
    graph = Topology(topology).expand(chain)
    names = ["∅", *lexicon.tokens[1:]]
    half = max(_RADIUS, _LETTER * max(len(names[token]) for token in graph.labels) // 2 + 4)

    places, boxes, right = _lay_out(words, lexicon, half)
    width = max(_LEAST_WIDTH, right + _BEND)
    height = max(place.y for place in places) + _BLANK_SHIFT[1] + 3 * _RADIUS + _MARGIN
    held = np.zeros(graph.num_states, int)
    held[graph.destinations] = graph.labels
    picture = _Picture(graph, places, half)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}">',
        f"<title>Numerator graph of {_text(' '.join(words))}</title><style>{_STYLE}</style>",
        '<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" '
        'markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0 8 4 0 8z" fill="#66738a"/>'
        '</marker><rect width="100%" height="100%" fill="#fff"/>',
        *(
            f'<text class="legend" x="{_MARGIN}" y="{24 + 18 * row}">{line}</text>'
            for row, line in enumerate(_LEGEND)
        ),
        *boxes,
        *picture.arcs(names),
        *(picture.state(state, names[token]) for state, token in enumerate(held)),
        *picture.scores(),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _check_words(words: Sequence[str], lexicon: Lexicon) -> None:
    if not 0 < len(words) <= MAX_WORDS:
        raise InputError(f"there are {len(words):,} words to draw; give 1 to {MAX_WORDS}")
    for word in dict.fromkeys(words):
        if not lexicon.pronunciations(word):
            raise InputError(f"{word!r} has no pronunciation in the lexicon; leave it out")
        if word not in lexicon:
            logger.warning("%r is not in the lexicon, so it is read as %s", word, lexicon.unknown)


def _lay_out(
    words: Sequence[str], lexicon: Lexicon, half: int
) -> tuple[list[_Place], list[str], float]:
    """A place for each node of the transcript's graph, the words' boxes, and the right edge."""
    cell = half + _BLANK_SHIFT[0] + _RADIUS  # from a token's left edge to its blank's right edge
    right: float = _MARGIN + 2 * _RADIUS
    places = [_Place(right - _RADIUS - _BLANK_SHIFT[0], _TOP, 0, right)]
    boxes = []
    for word in words:
        sizes = [len(variant.tokens) for variant in lexicon.pronunciations(word)]
        title = word if word in lexicon else f"{word} ({lexicon.unknown})"
        span = max(max(sizes) * (cell + _BEND), 1.5 * _LETTER * len(title) + _BEND)
        left = right + _BEND * (1.6 if len(sizes) > 1 else 1.2)
        for lane, size in enumerate(sizes):
            step = span / size
            for start in (left + step * position for position in range(size)):
                end = start + step - _BEND
                x = (start + end - cell) / 2 + half
                places.append(_Place(x, _TOP + lane * _LANE, start, end))
        right = left + span - _BEND
        boxes.append(
            f'<g class="word"><rect x="{left - 10:g}" y="{_TOP - 76}" '
            f'width="{right - left + 20:g}" height="{len(sizes) * _LANE + 30}" rx="8"/>'
            f'<text x="{(left + right) / 2:g}" y="{_TOP - 54}">{_text(title)}</text></g>'
        )
    return places, boxes, right


class _Picture:
    """The states and arcs of `graph`, whose first `len(places)` states are the blanks."""

    def __init__(self, graph: Graph, places: Sequence[_Place], half: int) -> None:
        self._graph, self._places, self._half = graph, places, half
        self._ends = list(zip(graph.sources().tolist(), graph.destinations.tolist(), strict=True))
        self._nodes = graph.destinations[graph.labels == 0]  # where each state's blank leads

    def state(self, state: int, name: str) -> str:
        x, y, half = self._shape(state)
        final = self._graph.final_scores[state]
        kind = "state" + " blank" * self._is_blank(state) + " final" * bool(final > -np.inf)
        return (
            f'<g class="{kind}"><title>state {state}, ending scores {final:.4f}</title>'
            f'<rect x="{x - half:g}" y="{y - _RADIUS:g}" width="{2 * half}" '
            f'height="{2 * _RADIUS}" rx="{_RADIUS}"/>'
            f'<text x="{x:g}" y="{y + 4.5:g}">{_text(name)}</text></g>'
        )

    def arcs(self, names: Sequence[str]) -> Iterator[str]:
        for arc, (source, target) in enumerate(self._ends):
            token, score = names[self._graph.labels[arc]], self._graph.scores[arc]
            yield (
                f'<path class="arc" d="{self._path(source, target)}"><title>{source} → {target} '
                f"reads {_text(token)} and scores {score:.4f}</title></path>"
            )

    def scores(self) -> Iterator[str]:
        """A blank has every onset that the token before it has, so only its arcs are labelled."""
        for arc, (source, target) in enumerate(self._ends):
            if self._graph.onsets[arc] and self._is_blank(source):
                (x0, y0), (x1, y1) = self._bend(source, target)
                # A third of the way along, where arcs that will cross are still apart.
                x, y = x0 + 0.37 * (x1 - x0), y0 + 0.26 * (y1 - y0)
                yield _score(x, y + 4, f"{self._graph.scores[arc]:.2f}")
        for state, final in enumerate(self._graph.final_scores[: len(self._places)]):
            if final > -np.inf:
                x, y, half = self._shape(state)
                yield _score(x + half + 32, y + 4, f"end {final:.2f}")
        x, y, _ = self._shape(0)
        yield f'<text x="{x:g}" y="{y - _RADIUS - 8:g}">start</text>'

    def _is_blank(self, state: int) -> bool:
        return state < len(self._places)

    def _shape(self, state: int) -> tuple[float, float, int]:
        """The centre and half the width."""
        x, y, *_ = self._places[self._nodes[state]]
        if self._is_blank(state):
            return x + _BLANK_SHIFT[0], y + _BLANK_SHIFT[1], _RADIUS
        return x, y, self._half

    def _bend(self, source: int, target: int) -> tuple[tuple[float, float], tuple[float, float]]:
        before, after = (self._places[self._nodes[state]] for state in (source, target))
        return (before.right, self._shape(source)[1]), (after.left - 9, after.y)

    def _path(self, source: int, target: int) -> str:
        (x, y, half), (to_x, to_y, to_half) = self._shape(source), self._shape(target)
        if source == target:
            side = 1 if self._is_blank(source) else -1
            edge = y + side * (_RADIUS - 1)
            return f"M{x - 7:g} {edge:g}c-16 {30 * side} 30 {30 * side} 14 0"
        if self._is_blank(target):
            return f"M{x + 8:g} {y + _RADIUS - 2:g}L{to_x - 8:g} {to_y - _RADIUS + 2:g}"
        (start, _), (end, _) = self._bend(source, target)
        middle = (start + end) / 2
        return (
            f"M{x + half:g} {y:g}H{max(start, x + half):g}"
            f"C{middle:g} {y:g} {middle:g} {to_y:g} {end:g} {to_y:g}H{to_x - to_half:g}"
        )


def _score(x: float, y: float, text: str) -> str:
    return f'<text class="score" x="{x:.1f}" y="{y:.1f}">{text}</text>'


def _text(text: str) -> str:
    """XML has no way to write a control character."""
    return escape("".join(letter if letter.isprintable() else "\ufffd" for letter in text))
