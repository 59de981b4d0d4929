"""The k2 and the fused lattice search, against enumeration and against each other."""

import dataclasses

import numpy as np
import pytest
import torch

from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.lattices.epsilon_removal import remove_epsilons
from snowfall_like.decoding.lattices.lattice import Weights
from snowfall_like.decoding.search import Search, k2_search
from snowfall_like.graphs.graph import Graph

WEIGHTS = Weights(0.8, 0.5)
WIDE = SearchConfig(*WEIGHTS, search_beam=1000.0, output_beam=4.0)


def random_graph(seed, states=12):
    rng, arcs = np.random.default_rng(seed), 3 * states
    labels = rng.integers(0, 4, arcs)
    words = rng.integers(1, 5, arcs) * (rng.random(arcs) < 0.3) * (labels > 0)
    finals = np.where(np.arange(states) % 3 == 0, -rng.random(states), -np.inf)
    targets, starts = rng.integers(0, states, arcs), 3 * np.arange(states + 1)
    return Graph(4, starts, finals, targets, labels, labels > 0, words, -rng.random(arcs))


def random_scores(*shape):
    generator = torch.Generator().manual_seed(0)
    return (3 * torch.randn(*shape, 4, generator=generator)).log_softmax(-1).numpy()


def enumerate_sentences(graph, frames):
    paths = [(0, (), 0.0)]
    for row in frames.tolist():
        paths = [
            (
                graph.destinations[arc],
                (*words, graph.words[arc]) if graph.words[arc] else words,
                score
                + row[graph.labels[arc]]
                + 0.8 * graph.scores[arc]
                - 0.5 * (graph.words[arc] > 0),
            )
            for state, words, score in paths
            for arc in range(graph.arc_starts[state], graph.arc_starts[state + 1])
        ]
    ends = [(words, score + 0.8 * graph.final_scores[state]) for state, words, score in paths]
    best = dict(sorted(ends, key=lambda end: end[1]))
    top = max(best.values())
    return {words: score for words, score in best.items() if score > top - 3.9}


def listed(lattice, count=1000):
    hypotheses = remove_epsilons(dataclasses.replace(lattice, symbols=range(5)), 4.0).nbest(count)
    scores = {h.words: h.acoustic + 0.8 * h.graph - 0.5 * len(h.words) for h in hypotheses}
    top = max(scores.values())
    return {words: score for words, score in scores.items() if score > top - 3.9}


def fused(graph, utterances):
    return [Search(graph, WIDE).advance(scores).lattice() for scores in utterances]


@pytest.fixture
def by_k2(k2):
    def search(graph, utterances):
        searcher = k2_search(graph)
        searcher(utterances[:1], WIDE.steered_by(Weights(2.0, 0.0)))  # must leave no trace
        return searcher(utterances, WIDE)

    return search


@pytest.fixture(params=["fused", "k2"])
def search(request):
    return fused if request.param == "fused" else request.getfixturevalue("by_k2")


@pytest.mark.parametrize("seed", range(4))
def test_the_lattice_holds_every_sentence_within_the_beam(seed, search):
    graph, scores = random_graph(seed), random_scores(7)
    (found,) = search(graph, [scores])
    assert found.complete
    assert listed(found) == pytest.approx(enumerate_sentences(graph, scores), abs=1e-4)
    spans = found.frames[found.targets] - found.frames[found.sources]
    assert spans.tolist() == (found.targets < found.num_states - 1).tolist()


def test_compacting_a_long_search_loses_nothing(by_k2):
    graph, scores = random_graph(0, states=900), random_scores(1, 150)
    (ours,), (theirs,) = fused(graph, scores), by_k2(graph, scores)
    # k2 prunes a stretch of frames at a time, and so leaves arcs that are beyond the beam.
    assert len(ours.words) == pytest.approx(len(theirs.pruned(WIDE.output_beam).words), abs=2)
    assert listed(ours, 30) == pytest.approx(listed(theirs, 30), abs=1e-3)


def test_max_active_is_kept_and_counted():
    graph, frames = random_graph(0, states=900), random_scores(40)
    narrow = Search(graph, dataclasses.replace(WIDE, min_active=2, max_active=5)).advance(frames)
    wide = Search(graph, WIDE).advance(frames)
    assert narrow.lattice().num_states <= 5 * 40 + 15
    wide.lattice()
    assert narrow.narrowed_frames > len(frames) / 2 and wide.narrowed_frames == 0


def test_the_callers_order_is_kept_and_the_best_paths_agree(search):
    graph, scores = random_graph(1), random_scores(4, 12)
    utterances = [rows[:length] for rows, length in zip(scores, [5, 0, 12, 8], strict=True)]
    for found, rows in zip(search(graph, utterances), utterances, strict=True):
        path = Search(graph, WIDE).advance(rows).best_path()
        assert (found.best_words(), found.frames[-1]) == (path.words, len(rows))


def test_without_a_final_state_the_best_partial_path_stands_in(search):
    # Two words in a row, of which one frame can hold only the first.
    finals = [-np.inf, -np.inf, 0]
    graph = Graph(4, [0, 1, 2, 3], finals, [1, 2, 2], [1, 2, 0], [1, 1, 0], [1, 2, 0], [0] * 3)
    found = search(graph, [random_scores(1), random_scores(3)])
    assert [(x.best_words(), x.complete) for x in found] == [([1], False), ([1, 2], True)]
