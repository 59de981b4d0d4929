"""The k2 and the fused lattice search, against enumeration and against each other."""

import dataclasses

import numpy as np
import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.best_path import fused_best_paths
from snowfall_like.decoding.fused_lattice import fused_lattice
from snowfall_like.decoding.search_config import SearchConfig
from snowfall_like.graphs.graph import Graph
from snowfall_like.lattices.epsilon_removal import remove_epsilons
from snowfall_like.lattices.nbest import nbest
from snowfall_like.lattices.word_lattice import Weights, prune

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
    return (3 * torch.randn(*shape, 4, generator=generator)).log_softmax(-1)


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


def listed(found, count=1000):
    hypotheses = nbest(remove_epsilons(found.lattice, WEIGHTS, 4.0), WEIGHTS, count)
    scores = {tuple(h.words): h.acoustic + 0.8 * h.graph - 0.5 * len(h.words) for h in hypotheses}
    top = max(scores.values())
    return {words: score for words, score in scores.items() if score > top - 3.9}


@pytest.fixture
def search(k2):
    from snowfall_like.decoding.lattice import LatticeSearch

    return LatticeSearch


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("engine", ["fused", "k2"])
def test_the_lattice_holds_every_sentence_within_the_beam(seed, engine, request):
    graph, scores = random_graph(seed), random_scores(1, 7)
    if engine == "k2":
        search = request.getfixturevalue("search")(graph, dataclasses.replace(WIDE, lm_scale=2.0))
        search.reweight(WIDE)
        (found,) = search.frame_lattices(scores, torch.tensor([7]))
    else:
        found = fused_lattice(graph, scores[0].numpy(), WIDE)
    assert found.complete
    assert listed(found) == pytest.approx(enumerate_sentences(graph, scores[0]), abs=1e-4)


def test_compacting_a_long_search_loses_nothing(search):
    graph, scores = random_graph(0, states=900), random_scores(1, 150)
    ours = fused_lattice(graph, scores[0].numpy(), WIDE)
    (theirs,) = search(graph, WIDE).frame_lattices(scores, torch.tensor([150]))
    # k2 prunes a stretch of frames at a time, and so leaves arcs that are beyond the beam.
    within = prune(theirs.lattice, WEIGHTS, WIDE.output_beam)
    assert len(ours.lattice.words) == pytest.approx(len(within.words), abs=2)
    assert listed(ours, 30) == pytest.approx(listed(theirs, 30), abs=1e-3)


def test_max_active_is_kept_and_counted():
    graph, frames = random_graph(0, states=900), random_scores(40).numpy()
    narrow = fused_lattice(graph, frames, dataclasses.replace(WIDE, min_active=2, max_active=5))
    wide = fused_lattice(graph, frames, WIDE)
    assert narrow.narrowed_frames > len(frames) / 2 and wide.narrowed_frames == 0
    assert narrow.lattice.num_states <= 5 * 40 + 15


def test_k2_keeps_the_callers_order_and_ignores_padding(search):
    graph, scores, lengths = random_graph(1), random_scores(4, 12), torch.tensor([5, 0, 12, 8])
    scores[0, 5:] = torch.nan
    expected = fused_best_paths(graph, scores, lengths, WIDE)
    for found, path in zip(search(graph, WIDE).best_paths(scores, lengths), expected, strict=True):
        assert found.words == path.words
        assert found.tokens.tolist() == path.tokens.tolist()
        assert found.onsets.tolist() == path.onsets.tolist()
        assert not len(path.tokens) or found.score == pytest.approx(path.score, abs=1e-4)


def test_without_a_final_state_the_best_partial_path_stands_in(search, caplog):
    # Two words in a row, of which one frame can hold only the first.
    finals = [-np.inf, -np.inf, 0]
    graph = Graph(4, [0, 1, 2, 3], finals, [1, 2, 2], [1, 2, 0], [1, 1, 0], [1, 2, 0], [0] * 3)
    scores = random_scores(2, 3)
    paths = search(graph, WIDE).best_paths(scores, torch.tensor([1, 3]))
    assert [(path.words, path.complete) for path in paths] == [([1], False), ([1, 2], True)]
    assert "no final state" in caplog.text
    found = fused_lattice(graph, scores[0, :1].numpy(), WIDE)
    assert (list(listed(found)), found.complete) == ([(1,)], False)


def test_what_would_abort_k2_is_caught_first(search, caplog):
    searcher, scores = search(random_graph(1), WIDE), random_scores(2, 6)
    with pytest.raises(InputError, match="3 tokens and the graph has 4"):
        searcher.lattices(scores[..., :3], torch.tensor([6, 6]))
    with pytest.raises(InputError, match="a length is 7, and log_probs has 6"):
        searcher.lattices(scores, torch.tensor([7, 6]))
    (alone,) = searcher.best_paths(scores[1:], torch.tensor([6]))
    scores[0, 2], scores[0, 3, 1] = torch.nan, torch.inf
    assert searcher.best_paths(scores.double(), torch.tensor([6, 6]))[1].score == alone.score
    assert "NaN" in caplog.text
