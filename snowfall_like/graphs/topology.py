"""`Topology`: how tokens are spread over frames. It is the H of HLG."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numba import njit

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.graphs.composition import ALONE, Side, compose
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import (
    as_labels,
    check_arc_list,
    check_arcs,
    pair_keys,
    picked,
    row_starts,
)
from snowfall_like.graphs.token_graph import TokenGraph

# "modified" lets a token follow itself with no blank between.
TopologyName = Literal["standard", "modified"]


class Topology:
    """How tokens are spread over frames. `name` chooses one of CTC's two topologies.

    "standard" needs a blank between equal tokens, and "modified" does not. For another topology,
    use `from_arcs` or override `expand`.
    """

    def __init__(self, name: TopologyName = "standard") -> None:
        if name not in get_args(TopologyName):
            raise InputError(f"unknown topology {name!r}; {suggest(name, get_args(TopologyName))}")
        self._name = name

    @staticmethod
    def from_arcs(
        arcs: Iterable[tuple[int, int, int, int]], final_states: Iterable[int] | None = None
    ) -> "Topology":
        """A topology whose `arcs` are (source, destination, column read, token begun or 0).

        State 0 is the start. A path may end in any state, unless `final_states` names some.
        """
        return _Transducer(np.array(list(arcs)), final_states)

    @property
    def ctc(self) -> TopologyName | None:
        """Which of CTC's topologies this is. It is None for any other, and for a subclass."""
        return self._name if type(self) is Topology else None

    def columns(self, num_tokens: int) -> int:
        """How many outputs the network needs for `num_tokens` tokens, the blank included."""
        return num_tokens

    def expand(self, token_graph: TokenGraph) -> Graph:
        """The `Graph` of all the ways to spread the paths of `token_graph` over frames."""
        # State `n` is the blank at state `n` of `token_graph`. After those comes a state for each
        # token that leads into one of its states. A state's arcs are those that begin a token, then
        # its blank, and then the repeat of its own token.
        graph, count = token_graph, len(token_graph.final_scores)
        check_token_graph(graph)
        width = int(graph.tokens.max(initial=0)) + 1
        keys = pair_keys(graph.destinations, graph.tokens, width)
        pairs, entered = np.unique(keys, return_inverse=True)
        node = np.concatenate([np.arange(count), pairs // width]).astype(np.int32)
        held = as_labels(np.concatenate([np.zeros(count, np.int64), pairs % width]))
        entered = (entered + count).astype(np.int32)
        del keys, pairs
        fan_out = np.bincount(graph.sources, minlength=count)
        most = int(fan_out[node].sum()) + 2 * len(node)
        check_arcs(most)
        leaving = row_starts(fan_out), np.argsort(graph.sources, kind="stable").astype(np.int32)
        starts, destinations, origin = _spread(
            node, held, entered, *leaving, self._name == "modified", most
        )
        return _with_scores(graph, width, starts, destinations, held[destinations], origin, node)


class _Transducer(Topology):
    def __init__(self, arcs: np.ndarray, final_states: Iterable[int] | None) -> None:
        if arcs.ndim != 2 or arcs.shape[1] != 4 or arcs.dtype.kind not in "iu" or arcs.min() < 0:
            raise InputError("an arc is four whole numbers: source, destination, column and token")
        sources, destinations, self._labels, self._tokens = arcs.T
        states = np.arange(arcs[:, :2].max() + 1)
        final = np.isin(states, states if final_states is None else list(final_states))
        self._final_scores = np.where(final, 0, -np.inf).astype(np.float32)
        check_arc_list(*arcs.T, self._final_scores)
        symbols = np.where(self._tokens > 0, self._tokens, ALONE)
        self._side = Side.of(sources, destinations, symbols, len(states))

    def columns(self, num_tokens: int) -> int:
        return int(self._labels.max()) + 1

    def expand(self, token_graph: TokenGraph) -> Graph:
        graph = token_graph
        check_token_graph(graph)
        if len(lacking := np.setdiff1d(graph.tokens, self._tokens)):
            raise InputError(f"no arc of the topology begins token {lacking[0]}; add one")
        side = Side.of(graph.sources, graph.destinations, graph.tokens, len(graph.final_scores))
        both = compose(self._side, side)
        starts = row_starts(np.bincount(both.sources, minlength=len(both.left_states)))
        arcs = starts, both.destinations, self._labels[both.left_arcs], both.right_arcs
        expanded = _with_scores(graph, self.columns(0), *arcs, both.right_states)
        expanded.final_scores[:] += self._final_scores[both.left_states]
        return expanded


@dataclass(frozen=True, eq=False)
class Expansion:
    """`topology.expand(token_graph)`, put off: an engine's fast paths need no such arcs."""

    topology: Topology
    token_graph: TokenGraph

    @cached_property
    def graph(self) -> Graph:
        return self.topology.expand(self.token_graph)

    @cached_property
    def is_bigram(self) -> bool:
        """Under CTC's topology, state `v` follows token `v`, and no pair has two arcs."""
        graph = self.token_graph
        if not self.topology.ctc or not np.array_equal(graph.destinations, graph.tokens):
            return False
        keys = pair_keys(graph.sources, graph.tokens, len(graph.final_scores))
        return bool((np.diff(keys) > 0).all())

    @cached_property
    def is_chain(self) -> bool:
        """Under CTC's topology, arcs lead onwards, in order, and each state has one token."""
        graph = self.token_graph
        arcs = graph.sources, graph.destinations, graph.tokens
        return bool(self.topology.ctc) and _is_chain(*arcs, len(graph.final_scores))


def as_graph(graph: Graph | Expansion) -> Graph:
    return graph.graph if isinstance(graph, Expansion) else graph


def check_token_graph(graph: TokenGraph) -> None:
    arcs = graph.sources, graph.destinations, graph.tokens, graph.scores
    # A transcript may have no path, and is then dropped like any that does not fit its frames.
    check_arc_list(*arcs, np.maximum(graph.final_scores, 0), graph.words, graph.cells)
    if graph.tokens.min(initial=1) == 0:
        raise InputError("a TokenGraph has an arc with token 0; blanks come from the topology")


def _with_scores(
    graph: TokenGraph,
    columns: int,
    starts: np.ndarray,
    destinations: np.ndarray,
    labels: np.ndarray,
    origin: np.ndarray,
    node: np.ndarray,
) -> Graph:
    """`origin` is each arc's in `graph`, or -1, and `node` each state's."""
    arcs = destinations, labels, origin >= 0, picked(graph.words, origin, 0)
    cells = []
    if len(graph.cells) or len(graph.final_cells):
        cells = [picked(graph.cells, origin, -1), picked(graph.final_cells, node, -1)]
    scores = picked(graph.scores, origin, 0)
    return Graph(columns, starts, graph.final_scores[node], *arcs, scores, *cells)


@njit(cache=True, nogil=True)
def _spread(
    node: np.ndarray,
    held: np.ndarray,
    entered: np.ndarray,
    leaving_starts: np.ndarray,
    leaving: np.ndarray,
    modified: bool,
    most: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arcs' starts, their destinations, and the token arc behind each or -1."""
    starts, used = np.zeros(len(node) + 1, np.int32), 0
    destinations, origin = np.empty(most, np.int32), np.empty(most, np.int32)
    for state in range(len(node)):
        for arc in leaving[leaving_starts[node[state]] : leaving_starts[node[state] + 1]]:
            if modified or held[entered[arc]] != held[state]:
                destinations[used], origin[used], used = entered[arc], arc, used + 1
        destinations[used], origin[used], used = node[state], -1, used + 1
        if held[state]:
            destinations[used], origin[used], used = state, -1, used + 1
        starts[state + 1] = used
    return starts, destinations[:used], origin[:used]


@njit(cache=True, nogil=True)
def _is_chain(
    sources: np.ndarray, destinations: np.ndarray, tokens: np.ndarray, states: int
) -> bool:
    state, token = 0, 0
    for arc in range(len(sources)):
        if destinations[arc] == state + 1:
            state, token = state + 1, tokens[arc]
        if destinations[arc] != state or tokens[arc] != token or sources[arc] >= state:
            return False
    return state == states - 1
