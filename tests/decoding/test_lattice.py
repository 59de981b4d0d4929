"""Each algorithm on word lattices against the enumeration of all paths."""

import math
from itertools import pairwise

import kaldialign
import kaldifst
import numpy as np
import pytest

from snowfall_like.decoding.lattices.consensus import consensus_words
from snowfall_like.decoding.lattices.epsilon_removal import remove_epsilons
from snowfall_like.decoding.lattices.lattice import Lattice, Weights
from snowfall_like.decoding.lattices.oracle import oracle_words

WEIGHTS = Weights(0.7, 0.3)
seeds = pytest.mark.parametrize("seed", range(12))


def random_lattice(seed, states=8):
    rng = np.random.default_rng(seed)
    sources = np.repeat(np.arange(states - 1), 3)
    targets = np.minimum(sources + rng.choice([1, 1, 2, 3], len(sources)), states - 1)
    targets[::3] = sources[::3] + 1
    words = rng.integers(0, 4, len(sources))
    scores, frames = -3 * rng.random((2, len(sources))), 2 * np.arange(states)
    return Lattice.from_arcs(
        frames, sources, targets, words, *scores, weights=WEIGHTS, symbols=range(4)
    )


def as_lattice(scored, weights=WEIGHTS):
    """A path of its own for each (words, acoustic score)."""
    arcs, final = [], 1 + sum(len(words) for words, _ in scored)
    states = iter(range(1, final))
    for words, score in scored:
        path = [0, *(next(states) for _ in words)]
        arcs += [(*ends, word, 0, 0) for ends, word in zip(pairwise(path), words, strict=True)]
        arcs.append((path[-1], final, 0, score, 0))
    return Lattice.from_arcs(range(final + 1), *zip(*arcs, strict=True), weights=weights)


def all_paths(lattice, state=0):
    if state == lattice.num_states - 1:
        return [((), 0.0)]
    found = []
    for arc in np.flatnonzero(lattice.sources == state):
        head = (int(lattice.words[arc]),) if lattice.words[arc] else ()
        score = lattice.acoustic[arc] + 0.7 * lattice.graph[arc] - 0.3 * len(head)
        found += [(head + w, score + s) for w, s in all_paths(lattice, lattice.targets[arc])]
    return found


def sentences(lattice):
    """The best score of each word sequence, best first."""
    best = dict(sorted(all_paths(lattice), key=lambda path: path[1]))
    return dict(sorted(best.items(), key=lambda item: -item[1]))


def edits(a, b):
    return kaldialign.edit_distance(list(a), list(b))["total"] if a and b else len(a) + len(b)


@seeds
def test_best_path_and_nbest(seed):
    lattice = random_lattice(seed)
    expected = list(sentences(lattice).items())[:15]
    found = lattice.nbest(15)
    assert tuple(lattice.best_words()) == expected[0][0]
    assert [tuple(h.words) for h in found] == [words for words, _ in expected]
    assert [h.score for h in found] == pytest.approx([score for _, score in expected])
    listed = lattice.only(lattice.paths(15))
    assert sentences(listed) == pytest.approx(dict(expected))
    assert [h.frames for h in listed.nbest(15)] == [h.frames for h in found]


@seeds
def test_posteriors_are_the_shares_of_the_paths(seed):
    lattice = random_lattice(seed)
    paths = [(len(words), math.exp(0.5 * score)) for words, score in all_paths(lattice)]
    expected_words = sum(count * weight for count, weight in paths) / sum(w for _, w in paths)
    assert lattice.posteriors(0.5)[lattice.words > 0].sum() == pytest.approx(expected_words)


def test_one_lattice_follows_another_in_words_and_in_time():
    first, second = random_lattice(0, 4), random_lattice(1, 5)
    (a,), (b,), (both,) = (x.nbest(1) for x in (first, second, first.followed_by(second)))
    assert (both.words, both.score) == (a.words + b.words, pytest.approx(a.score + b.score))
    assert both.frames == a.frames + tuple(frame + 6 for frame in b.frames)


def test_nbest_is_not_lost_among_ties():
    sources = np.repeat(np.arange(60), 2)
    lattice = Lattice.from_arcs(
        range(61), sources, sources + 1, [1, 2] * 60, [-0.1] * 120, [0] * 120
    )
    assert len({tuple(lattice.words_on(path)) for path in lattice.paths(20)}) == 20


@seeds
def test_pruning_and_epsilon_removal_keep_what_is_within_the_beam(seed):
    lattice = random_lattice(seed)
    every = sentences(lattice)
    near = {words: score for words, score in every.items() if score > max(every.values()) - 2}
    for smaller in lattice.pruned(2.0), remove_epsilons(lattice, 2.0):
        kept = sentences(smaller)
        assert {words: kept[words] for words in near} == pytest.approx(near)
        assert len(kept) < len(every)
    whole = remove_epsilons(lattice, math.inf)
    assert sentences(whole) == pytest.approx(every)
    assert whole.words[whole.targets < whole.num_states - 1].all()
    assert list(sentences(lattice.pruned_to_size(1))) == list(every)[:1]


@seeds
@pytest.mark.parametrize("reference", [[], [1, 2, 3], [3, -1, 3, 3, 1, 1, 2, 2, 1]])
def test_oracle_has_the_fewest_edits(seed, reference):
    lattice = random_lattice(seed)
    every, found = sentences(lattice), oracle_words(lattice, reference)
    assert tuple(found) in every
    assert edits(found, reference) == min(edits(words, reference) for words in every)


def test_consensus_finds_a_sentence_that_is_on_no_path():
    paths = {(1, 2, 6): 0.4, (4, 2, 3): 0.3, (1, 5, 3): 0.3}
    lattice = as_lattice([(w, math.log(p)) for w, p in paths.items()])
    assert consensus_words(lattice, 1.0) == [1, 2, 3]
    assert consensus_words(lattice, 50.0) == [1, 2, 6]


@pytest.mark.parametrize("best, others", [([1, 2], [1, 3, 2]), ([1, 3, 2], [1, 2]), ([], [1])])
def test_consensus_inserts_and_deletes(best, others):
    shares = [(best, 0.4), (others, 0.3), (others, 0.3)]
    lattice = as_lattice([(words, math.log(p)) for words, p in shares], Weights())
    assert consensus_words(lattice, 1.0) == others


def test_consensus_lowers_the_expected_errors():
    gains = []
    for seed in range(30):
        paths = all_paths(random_lattice(seed, states=6))
        # Where no paths merge, the recursion's bound on the risk is the risk itself.
        lattice = as_lattice([(w, s + 0.3 * len(w)) for w, s in paths])
        total = sum(math.exp(score) for _, score in paths)
        risks = [
            sum(math.exp(score) / total * edits(chosen, words) for words, score in paths)
            for chosen in (lattice.best_words(), consensus_words(lattice, 1.0))
        ]
        gains.append(risks[0] - risks[1])
    assert np.mean(gains) > 0.01 and min(gains) > -1e-3


def test_openfst_reads_the_text_form():
    lattice = random_lattice(0)
    best = kaldifst.shortest_path(kaldifst.compile(lattice.openfst_text()))
    _, _, words, weight = kaldifst.get_linear_symbol_sequence(best)
    expected = next(iter(sentences(lattice).items()))
    assert (tuple(words), pytest.approx(-weight.value, abs=1e-3)) == expected
