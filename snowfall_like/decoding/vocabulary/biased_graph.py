"""A decoding graph with new words and boosted phrases, in time that does not grow with the graph.

The new words are a small graph of their own, a loop at the LM's empty history. It is joined to the
large one where that has backed off so far: the states there get each other's first arcs. The
phrases are an automaton over word ids, which the search runs beside the graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import row_starts
from snowfall_like.kernels.search.frontier import Arcs, Bias, Phrases
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon_grammar import EMPTY_HISTORY, START

# A gain is paid ahead, to carry its words through the beam. More than this would push their rivals
# out of it, and half a phrase could then win.
_MOST_CREDIT = 4.0


@dataclass(frozen=True, eq=False, kw_only=True)
class BiasedGraph(Graph):
    """Its arrays are the plain graph's own. Only `Search` reads its `bias`."""

    bias: Bias


def flattened(graph: Graph) -> Graph:
    """One plain graph, for other decoders. It lacks the phrases of more than one word."""
    if not isinstance(graph, BiasedGraph):
        return graph
    joints, added, phrases = graph.bias
    own = graph.num_states + np.arange(len(added.final_scores) - len(joints))
    sources = np.append(joints, own).repeat(np.diff(added.arc_starts))
    targets, labels, onsets, words, scores = map(np.append, _arcs(graph)[1:-1], added[1:-1])
    gains = np.zeros(max(len(phrases.listed), words.max() + 1), np.float32)
    single = phrases.keys < len(phrases.listed)
    gains[phrases.keys[single]] = (phrases.gains - phrases.credits[phrases.targets])[single]
    arcs = np.append(graph.sources(), sources), targets, labels, scores + gains[words]
    final_scores = np.append(graph.final_scores, added.final_scores[len(joints) :])
    return Graph.from_arcs(*arcs, final_scores, words=words, onsets=onsets)


def search_arrays(graph: Graph) -> tuple[Arcs, Bias]:
    return _arcs(graph), graph.bias if isinstance(graph, BiasedGraph) else _no_bias(
        graph.labels.dtype
    )


class _Joints(NamedTuple):
    """States between two words, the token that each still holds, and what leaving them costs."""

    states: np.ndarray
    held: np.ndarray
    scores: np.ndarray


class Biaser:
    """Biases `graph`, which is laid out as the graph of `lang` is."""

    def __init__(self, lang: Lang, graph: Graph) -> None:
        self._lang, self._graph = lang, graph

    def __call__(self, loop: Graph | None, phrases: Phrases) -> BiasedGraph:
        """`loop` is the graph of the new words, from an LM with no history but the empty one."""
        joints, arcs, _ = _no_bias(self._graph.labels.dtype)
        if loop:
            joints, arcs = self._joints.states, self._joined(loop)
        shared = {field.name: getattr(self._graph, field.name) for field in fields(Graph)}
        return BiasedGraph(**shared, bias=Bias(joints, arcs, phrases))

    @cached_property
    def _joints(self) -> _Joints:
        grammar, backoff = self._lang.grammar, 0.0
        state = grammar.start
        while state > 0:
            state, backoff = grammar.backoff_states[state], backoff + grammar.backoff_scores[state]
        parts = _joints(self._graph, START, backoff), _joints(self._graph, EMPTY_HISTORY, 0.0)
        columns = [*map(np.append, *parts)]
        return _Joints(*(column[columns[0].argsort()] for column in columns))

    def _joined(self, loop: Graph) -> Arcs:
        graph, count = self._graph, len(self._joints.states)
        shifted = _arcs(loop)._replace(destinations=loop.destinations + graph.num_states)
        exits = _joints(loop, EMPTY_HISTORY, 0.0)
        parts = (
            self._first_arcs(self._joints._replace(states=np.arange(count)), shifted),
            self._first_arcs(exits._replace(states=count + exits.states), _arcs(graph)),
            (count + loop.sources(), *shifted[1:-1]),
        )
        sources, *columns = map(np.concatenate, zip(*parts, strict=True))
        final_scores = loop.final_scores + graph.final_scores[EMPTY_HISTORY]
        final_scores = np.pad(final_scores, (count, 0))
        order = np.argsort(sources, kind="stable")
        starts = row_starts(np.bincount(sources, minlength=len(final_scores)))
        arcs = _arcs(Graph(graph.num_tokens, starts, final_scores, *(c[order] for c in columns)))
        return arcs._replace(labels=arcs.labels.astype(graph.labels.dtype))

    def _first_arcs(self, joints: _Joints, into: Arcs) -> tuple[np.ndarray, ...]:
        """From each of `joints`, the arcs by which `into` begins a word at the empty history."""
        arcs = np.arange(*into.arc_starts[EMPTY_HISTORY : EMPTY_HISTORY + 2])
        arcs = arcs[into.onsets[arcs] & (into.labels[arcs] != self._lang.separator)]
        may_repeat = self._lang.topology == "modified"
        joint, taken = np.nonzero((joints.held[:, None] != into.labels[arcs]) | may_repeat)
        *columns, scores = (column[arcs[taken]] for column in into[1:-1])
        return joints.states[joint], *columns, scores + joints.scores[joint]


def phrase_automaton(weights: Mapping[tuple[int, ...], float], num_words: int) -> Phrases:
    """Wherever a phrase of word ids stands whole, it gains its weight for each of its words."""
    # The tree of the phrases' beginnings, numbered level by level.
    steps: dict[tuple[int, int], int] = {}
    earned, credits = [0.0], [0.0]
    at, depth = dict.fromkeys(weights, 0), 0
    while at:
        depth += 1
        for phrase, parent in at.items():
            at[phrase] = node = steps.setdefault((parent, phrase[depth - 1]), len(earned))
            if node == len(earned):
                earned.append(0.0)
                credits.append(0.0)
            if depth == len(phrase):
                earned[node] = depth * weights[phrase]
            else:
                credits[node] = max(credits[node], min(depth * weights[phrase], _MOST_CREDIT))
        at = {phrase: node for phrase, node in at.items() if len(phrase) > depth}

    # A node's suffix is the longest other one that ends it. A node that no phrase goes on from
    # is no context of its own, so that paths which will gain the same are merged.
    suffixes, contexts = [0], [0]
    for (parent, word), node in steps.items():
        shorter = suffixes[parent]
        while shorter and (shorter, word) not in steps:
            shorter = suffixes[shorter]
        suffixes.append(suffix := steps.get((shorter, word), 0) if parent else 0)
        contexts.append(node if credits[node] else contexts[suffix])
        earned[node] += earned[suffix]

    parents, words = np.array([*steps], np.int64).reshape(-1, 2).T
    keys, context, credit = parents * num_words + words, np.array(contexts), np.array(credits)
    nodes, listed = 1 + keys.argsort(), np.zeros(num_words if weights else 0, np.bool_)
    listed[words] = True
    gains = (earned + credit[context])[nodes]
    most = float(gains.max(initial=0))
    return Phrases(listed, np.sort(keys), context[nodes], gains, context[suffixes], credit, most)


def _joints(graph: Graph, node: int, score: float) -> _Joints:
    """The states at a `node` of LG. Their blanks lead to its own, and their last arcs loop."""
    states = graph.arc_starts.searchsorted(np.flatnonzero(graph.destinations == node), "right") - 1
    held = graph.labels[graph.arc_starts[states + 1] - 1]
    return _Joints(states, held, np.full(len(states), score, np.float32))


def _arcs(graph: Graph) -> Arcs:
    scores = (np.asarray(each, np.float32) for each in (graph.scores, graph.final_scores))
    columns = graph.destinations, graph.labels, graph.onsets, graph.words
    return Arcs(graph.arc_starts, *columns, *scores)


@cache
def _no_bias(labels: np.dtype) -> Bias:
    none = np.zeros(0, np.float32)
    empty = Graph(0, np.zeros(1), none, none, none, none, none, none)
    arcs = _arcs(empty)._replace(labels=none.astype(labels))
    return Bias(np.zeros(0, np.int64), arcs, phrase_automaton({}, 0))
