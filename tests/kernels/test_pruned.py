"""The pruned search against a plain one over the expanded graph, which prunes by the same rules."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from snowfall_like import TokenGraph, Topology
from snowfall_like.kernels.pruned import sweep
from snowfall_like.kernels.pruned.layout import PrunedGraph
from snowfall_like.kernels.trellis import FRAME, ONSET, ORIGIN, TOKEN

BEAMS = {
    "none": (np.inf, np.inf, 0, 10**6),
    "wide": (500.0, 500.0, 0, 10**6),
    "narrow": (4.0, 3.0, 0, 1000),
    "bounded": (6.0, 5.0, 8, 20),
    "opened": (0.5, 4.0, 12, 1000),
}


def problem(seed, columns, frames=14):
    """Nodes with one token and with many, parallel arcs, loops, dead ends, and weights above 0."""
    rng, nodes, count = np.random.default_rng(seed), 24, 110
    # With many columns, several of these share a bucket.
    used = np.unique(np.minimum([1, 2, 3, 64, 65, 129, 130, columns - 1], columns - 1))
    sources, destinations = rng.integers(nodes - 2, size=count), rng.integers(nodes, size=count)
    destinations[:12] = nodes + np.arange(12)  # these have one arc into them, as in a tree
    sources[12:36], nodes = nodes + np.arange(24) // 2, nodes + 12
    tokens = rng.choice(used, count)
    own = rng.choice(used, nodes)[destinations]
    tokens, weights = (
        np.where(destinations % 3 == seed % 3, tokens, own),
        rng.normal(-1, 1.5, count),
    )
    sources[:4], weights[-3:] = 0, -np.inf
    final = np.where(rng.random(nodes) < 0.3, rng.normal(size=nodes), -np.inf)
    final[1] = 0.0
    graph = TokenGraph(sources, destinations, tokens, weights, final, np.arange(count) + 1)
    return graph, rng.normal(0, 2, (frames, columns))


def searcher(graph, topology, beams):
    arcs = graph.sources, graph.destinations, graph.tokens, graph.scores, graph.final_scores
    search = sweep.PrunedSweep(PrunedGraph.of(*arcs, topology == "modified"))
    return lambda scores: search(scores, *beams)


@pytest.fixture(autouse=True, params=["listed", "dense"])
def way(request, monkeypatch):
    """With no beam, the dense search hands back to the other."""
    cost = 0.0 if request.param == "dense" else np.inf
    monkeypatch.setattr(sweep.PrunedSweep, "_dense_cost", lambda *_: cost)


def plain_search(graph, scores, search_beam, min_active, max_active):
    """For each frame, the (source, destination, score, arc) taken; and the states' best scores."""
    active, taken, beam = [{0: 0.0}], [], search_beam
    for t, row in enumerate(scores):
        closing = t + 4 >= len(scores)
        if len(active[t]) > max_active:
            beam = beam if closing else 0.8 * min(beam, search_beam)
        elif len(active[t]) < (max(min_active, max_active // 2) if closing else min_active):
            beam = 1.25 * max(beam, search_beam)
        else:
            beam = 0.8 * beam + 0.2 * search_beam
        steps = [
            (state, graph.destinations[arc], graph.scores[arc] + row[graph.labels[arc]], arc)
            for state in active[t]
            for arc in range(*graph.arc_starts[state : state + 2])
        ]
        reached = [active[t][state] + score for state, _, score, _ in steps]
        cutoff = max(reached) - beam
        taken.append([step for step, value in zip(steps, reached, strict=True) if value > cutoff])
        active.append({})
        for state, to, score, _ in taken[t]:
            active[-1][to] = max(active[-1].get(to, -np.inf), active[t][state] + score)
    return taken, active


def sums(steps, first, add):
    values = [defaultdict(lambda: -np.inf, first)]
    for frame in steps:
        values.append(defaultdict(lambda: -np.inf))
        for state, to, score, _ in frame:
            values[-1][to] = add(values[-1][to], values[-2][state] + score)
    return values


def plain_sweep(graph, scores, search_beam, output_beam, min_active, max_active):
    """The total, and posteriors by frame, token, onset and word."""
    taken, best = plain_search(graph, scores, search_beam, min_active, max_active)
    taken.append([(state, 0, graph.final_scores[state], None) for state in best[-1]])

    def backwards(add):
        turned = [[(to, state, *rest) for state, to, *rest in frame] for frame in taken[::-1]]
        return sums(turned, {0: 0.0}, add)[::-1]

    rest = backwards(max)
    least = max(rest[0][0] - output_beam, -1e300)
    for t, frame in enumerate(taken):
        taken[t] = [s for s in frame if best[t][s[0]] + s[2] + rest[t + 1][s[1]] >= least]
    alpha, beta = sums(taken, {0: 0.0}, np.logaddexp), backwards(np.logaddexp)
    shares = defaultdict(float)
    for t, frame in enumerate(taken[:-1]):
        for state, to, score, arc in frame:
            token = int(graph.labels[arc])
            key = t, token, token * graph.onsets[arc], graph.words[arc]
            shares[key] += np.exp(alpha[t][state] + score + beta[t + 1][to] - beta[0][0])
    return beta[0][0], shares


def by_arc(trellis):
    shares = defaultdict(float)
    for arc, share in zip(trellis.arcs.tolist(), trellis.posterior, strict=True):
        if arc[TOKEN] >= 0:
            shares[arc[FRAME], arc[TOKEN], arc[ONSET], arc[ORIGIN] + 1] += share
    return shares


@pytest.mark.parametrize("beams", BEAMS)
@pytest.mark.parametrize("topology", ["standard", "modified"])
@pytest.mark.parametrize("columns", [4, 200, 65_536])
def test_it_keeps_the_arcs_that_a_plain_search_keeps(columns, topology, beams):
    found = 0
    for seed in range(4):
        graph, scores = problem(seed, columns)
        total, trellis = searcher(graph, topology, BEAMS[beams])(scores)
        expected, shares = plain_sweep(Topology(topology).expand(graph), scores, *BEAMS[beams])
        assert total == pytest.approx(expected, abs=1e-9)
        assert by_arc(trellis) == pytest.approx(shares, abs=1e-9)
        found += np.isfinite(total)
    assert found


@pytest.mark.parametrize("beams", BEAMS)
def test_masked_columns_and_frames(beams):
    graph, scores = problem(1, 4)
    scores[:, 2] = scores[5, 1:] = scores[8, 0] = -1e9
    scores[10] = -1e9, -1e9, -1e9, 0
    total, trellis = searcher(graph, "standard", BEAMS[beams])(scores)
    expected, shares = plain_sweep(Topology().expand(graph), scores, *BEAMS[beams])
    assert total == pytest.approx(expected, abs=1e-5)
    assert by_arc(trellis) == pytest.approx(shares, abs=1e-5)


def test_a_graph_without_arcs_reads_blanks():
    scores, none = np.random.default_rng(0).normal(size=(5, 3)), np.zeros(0, int)
    graph = TokenGraph(none, none, none, none, np.array([-1.0]))
    total, _ = searcher(graph, "standard", BEAMS["narrow"])(scores)
    assert total == pytest.approx(scores[:, 0].sum() - 1)


def test_threads_and_too_little_room_change_nothing(monkeypatch):
    graph, _ = problem(0, 200)
    utterances = [problem(seed, 200, frames=20 * seed)[1] for seed in range(1, 25)]
    expected = [searcher(graph, "standard", BEAMS["bounded"])(scores) for scores in utterances]
    monkeypatch.setattr(sweep, "_FIRST_ROOM", 2)
    monkeypatch.setattr(sweep, "_FIRST_ARCS", 1)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(searcher(graph, "standard", BEAMS["bounded"]), utterances))
    np.testing.assert_equal(found, expected)
