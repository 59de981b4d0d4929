"""Composition without epsilons: a topology with a token graph, or a transcript with a model."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numba import njit

from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import check_arcs, picked, row_starts
from snowfall_like.graphs.token_graph import TokenGraph

AnyGraph = TypeVar("AnyGraph", Graph, TokenGraph)
ALONE = -1  # the symbol of a left arc that is taken while the right side stays where it is


class Side(NamedTuple):
    """The arcs of one graph, by source and then by the symbol that they are matched on."""

    starts: np.ndarray
    symbols: np.ndarray
    destinations: np.ndarray
    arcs: np.ndarray  # where each stands in the graph

    @classmethod
    def of(
        cls, sources: np.ndarray, destinations: np.ndarray, symbols: np.ndarray, states: int
    ) -> "Side":
        order = np.lexsort((symbols, sources))
        starts = row_starts(np.bincount(sources, minlength=states))
        return cls(
            starts, symbols[order].astype(np.int64), destinations[order].astype(np.int64), order
        )


class Product(NamedTuple):
    """What can be reached from both starts. Arcs are grouped by source."""

    sources: np.ndarray
    destinations: np.ndarray
    left_arcs: np.ndarray
    right_arcs: np.ndarray  # -1 where the left side went alone
    left_states: np.ndarray
    right_states: np.ndarray


def compose(left: Side, right: Side) -> Product:
    """It is quickest if the right side's states have the fewer arcs."""
    room = 4 * len(right.arcs) + 16
    while (found := _compose(left, right, room))[0].shape[1] == room:
        room *= 4
        check_arcs(room)
    return Product._make((*found[0], *np.divmod(found[1], len(right.starts) - 1)))


class Restriction:
    """Keeps of a transcript's paths those that `model` has too, and gives them its cells."""

    def __init__(self, model: Graph | TokenGraph, by_onset: bool) -> None:
        """`by_onset` also matches where tokens begin, for frames that leave it open."""
        self._model, self._by_onset = model, by_onset
        self._side = self._side_of(model)

    def __call__(self, graph: AnyGraph) -> AnyGraph:
        """`graph` is of the model's own kind."""
        model, both = self._model, compose(self._side, self._side_of(graph))
        own, other = both.right_arcs, both.left_arcs
        shared = dict(
            destinations=both.destinations,
            scores=graph.scores[own] + model.scores[other],
            final_scores=graph.final_scores[both.right_states]
            + model.final_scores[both.left_states],
            words=picked(graph.words, own, 0),
            cells=picked(model.cells, other, -1),
            final_cells=picked(model.final_cells, both.left_states, -1),
        )
        if isinstance(graph, TokenGraph):
            return TokenGraph(sources=both.sources, tokens=graph.tokens[own], **shared)
        starts = row_starts(np.bincount(both.sources, minlength=len(both.left_states)))
        labels, onsets = graph.labels[own], graph.onsets[own]
        return replace(graph, arc_starts=starts, labels=labels, onsets=onsets, **shared)  # type: ignore[arg-type]

    def _side_of(self, graph: Graph | TokenGraph) -> Side:
        states = len(graph.final_scores)
        if isinstance(graph, TokenGraph):
            return Side.of(graph.sources, graph.destinations, graph.tokens, states)
        symbols = 2 * graph.labels.astype(np.int64) + (graph.onsets & self._by_onset)
        return Side.of(graph.sources(), graph.destinations, symbols, states)


@njit(cache=True, nogil=True)
def _compose(left: Side, right: Side, room: int) -> tuple[np.ndarray, np.ndarray]:
    """The four arc columns of `Product`, and each state's pair. It stops once `room` is full."""
    width = len(right.starts) - 1
    arcs, pairs, numbers = np.empty((4, room), np.int64), np.zeros(room + 1, np.int64), {0: 0}
    state, used = 0, 0
    while state < len(numbers):
        here, there = divmod(pairs[state], width)
        first = left.starts[here]
        symbols = left.symbols[first : left.starts[here + 1]]
        for arc in range(right.starts[there] - 1, right.starts[there + 1]):
            alone = arc < right.starts[there]
            symbol = ALONE if alone else right.symbols[arc]
            place = np.searchsorted(symbols, symbol)
            while place < len(symbols) and symbols[place] == symbol:
                if used == room:
                    return arcs[:, :used], pairs[:0]
                pair = left.destinations[first + place] * width
                pair += there if alone else right.destinations[arc]
                if pair not in numbers:
                    number = len(numbers)
                    pairs[number], numbers[pair] = pair, number
                arcs[0, used], arcs[1, used] = state, numbers[pair]
                arcs[2, used] = left.arcs[first + place]
                arcs[3, used] = -1 if alone else right.arcs[arc]
                place, used = place + 1, used + 1
        state += 1
    return arcs[:, :used], pairs[:state]
