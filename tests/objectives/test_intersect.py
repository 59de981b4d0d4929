"""`intersect` on seeded random graphs: against enumeration, autograd, finite differences and k2."""

import math

import numpy as np
import pytest
import torch

from snowfall_like import Graph, InputError, TokenGraph, Topology, intersect

SIZE = 4


def random_graph(seed, states=5, arcs=14):
    """Cycles, loops, parallel arcs, arcs into the start, dead ends and positive scores."""
    rng = np.random.default_rng(seed)
    final = np.where(rng.random(states) < 0.6, rng.normal(size=states), -np.inf)
    final[rng.integers(states)] = 0.5
    sources = np.append(0, rng.integers(states, size=arcs - 1))
    return Graph.from_arcs(
        *(sources, rng.integers(states, size=arcs), rng.integers(SIZE, size=arcs)),
        *(rng.normal(size=arcs), final),
        words=rng.integers(3, size=arcs),
        onsets=rng.random(arcs) < 0.5,
    )


def random_scores(lengths, spread=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shape = len(lengths), max(lengths), SIZE
    return (spread * torch.randn(shape, generator=generator).double()).requires_grad_()


def every_path(graph, frames):
    paths = [((), 0)]
    for _ in range(frames):
        paths = [
            ((*arcs, arc), graph.destinations[arc])
            for arcs, state in paths
            for arc in range(graph.arc_starts[state], graph.arc_starts[state + 1])
        ]
    return [(list(arcs), end) for arcs, end in paths if graph.final_scores[end] > -np.inf]


def recursion(graph, x, weights):
    """The total by the plain recursion in torch, which autograd differentiates to any order."""
    into = torch.tensor(graph.destinations)[None] == torch.arange(graph.num_states)[:, None]
    alpha = torch.full((graph.num_states,), -1e12, dtype=torch.float64)
    alpha[0] = 0.0
    sources, scores = graph.sources().tolist(), torch.tensor(graph.scores) + weights
    for frame in x:
        arcs = alpha[sources] + scores + frame[graph.labels.tolist()]
        alpha = torch.where(into, arcs, -1e12).logsumexp(1)
    return (alpha + torch.tensor(graph.final_scores).clamp(min=-1e12)).logsumexp(0)


@pytest.mark.parametrize("beam", [None, 1e4])
@pytest.mark.parametrize("seed", range(6))
def test_totals_posteriors_and_nbest_equal_enumeration(seed, beam, engine):
    lengths = [4, 1, 5]
    graphs, x = [random_graph(3 * seed + n * (seed % 2)) for n in range(3)], random_scores(lengths)
    paths = intersect(x, lengths, graphs if seed % 2 else graphs[0], engine=engine, beam=beam)
    for n, (graph, frames) in enumerate(zip(graphs, lengths, strict=True)):
        scores, best = [], {}
        wanted = {labels: np.zeros((max(lengths), SIZE)) for labels in ("tokens", "onsets")}
        for arcs, end in every_path(graph, frames):
            read = x[n, range(frames), graph.labels[arcs].tolist()].sum().item()
            scores.append(math.exp(read + graph.scores[arcs].sum() + graph.final_scores[end]))
            wanted["tokens"][range(frames), graph.labels[arcs]] += scores[-1]
            wanted["onsets"][range(frames), (graph.labels * graph.onsets)[arcs]] += scores[-1]
            words = tuple(word for word in graph.words[arcs] if word)
            best[words] = max(best.get(words, 0), scores[-1])
        close = dict(abs=1e-5 if engine == "k2" else 1e-10)
        total = math.log(sum(scores)) if scores else -math.inf
        assert paths.totals[n].item() == pytest.approx(total, **close)
        for labels, sums in wanted.items():
            got = paths.posteriors(labels)[n].detach().numpy()
            assert got == pytest.approx(sums / (sum(scores) or 1), **close)
        found = [best.pop(tuple(words)) for words in paths.nbest(3)[n]]
        assert found == pytest.approx(sorted([*found, *best.values()], reverse=True)[:3])


@pytest.mark.parametrize(("spread", "beam"), [(1, None), (30, None), (1e4, None), (1, 1e4)])
@pytest.mark.parametrize("shared", [True, False])
def test_both_gradients_equal_autograds(spread, beam, shared, monkeypatch):
    """More utterances than lanes, and forward values that are worked out again in stretches."""
    monkeypatch.setattr("snowfall_like.kernels.general._KEPT_WHOLE_BYTES", 0)
    lengths = [30, 7, 19, 1, 30, 12, 3, 26, 9, 17]
    graphs = [random_graph(0 if shared else n, 8, 40) for n in range(len(lengths))]
    x, cost = random_scores(lengths, spread), random_scores(lengths, seed=1).detach()
    weights = torch.linspace(-1, 1, 40 if shared else 400).double().requires_grad_()
    paths = intersect(x, lengths, graphs[0] if shared else graphs, weights=weights, beam=beam)
    own = weights.view(-1, 40).expand(len(lengths), 40)
    totals = torch.stack([recursion(g, x[n, : lengths[n]], own[n]) for n, g in enumerate(graphs)])
    (occupancy,) = torch.autograd.grad(totals.sum(), x, create_graph=True)
    factors = torch.arange(1.0, len(lengths) + 1)
    for got, wanted in (
        (paths.totals * factors, totals * factors),
        (paths.posteriors() * cost, occupancy * cost),
    ):
        pair = [
            torch.autograd.grad(v.sum(), (x, weights), retain_graph=True) for v in (got, wanted)
        ]
        torch.testing.assert_close((got, *pair[0]), (wanted, *pair[1]), atol=1e-7, rtol=1e-7)


def test_gradients_equal_finite_differences():
    graph, weights = random_graph(1), torch.zeros(14, dtype=torch.float64, requires_grad=True)

    def results(x, weights):
        paths = intersect(x, [5, 4], graph, weights=weights)
        return paths.totals, paths.posteriors("onsets")

    assert torch.autograd.gradcheck(results, (random_scores([5, 4]), weights))


def test_the_only_path_may_lie_far_below_each_frames_best():
    """One dead end leads from the start, and another way to the end cannot be reached."""
    arcs = [(0, 1, 1), (1, 1, 1), (0, 2, 2), (2, 2, 2), (3, 3, 1)]
    graph = Graph.from_arcs(*zip(*arcs, strict=True), [0.0] * 5, [-np.inf, -np.inf, 0, 0])
    x = torch.zeros(1, 3000, SIZE)
    x[..., 2] = -5.0
    paths = intersect(x, [3000], graph)
    assert paths.totals.item() == pytest.approx(-15000)
    assert paths.occupancy()[0, :, 2].min() == pytest.approx(1)


def test_a_large_graph_equals_k2_and_survives_the_way_there_and_back(k2):
    graph, lengths = random_graph(0, 300, 3000), [80, 120, 33]
    x = random_scores(lengths, 3.0).float()
    segments = torch.tensor([[1, 0, 120], [0, 0, 80], [2, 0, 33]], dtype=torch.int32)
    fsas = k2.create_fsa_vec([graph.to_k2()] * 3)
    lattices = k2.intersect_dense(fsas, k2.DenseFsaVec(x, segments), 60.0)
    wanted = lattices.get_tot_scores(True, True)[[1, 0, 2]]
    got = intersect(x, lengths, Graph.from_k2(graph.to_k2())).totals
    pair = [torch.autograd.grad(totals.sum(), x)[0] for totals in (got, wanted)]
    torch.testing.assert_close((got, pair[0]), (wanted, pair[1]), atol=1e-4, rtol=1e-5)


def test_k2s_own_topology_and_parallel_final_arcs(k2):
    x = random_scores([6]).log_softmax(2)
    ctc = Graph.from_k2(k2.ctc_graph([[1, 1, 3]]))
    wanted = torch.nn.functional.ctc_loss(
        x[0], torch.tensor([1, 1, 3]), (6,), (3,), reduction="sum"
    )
    assert -intersect(x, [6], ctc).totals.item() == pytest.approx(wanted.item())
    assert intersect(x, [6], ctc).nbest(2) == [[[1, 1, 3]]]
    twice = Graph.from_k2(k2.Fsa.from_str("0 0 1 0\n0 1 -1 0.5\n0 1 -1 0.5\n1"))
    assert twice.final_scores.tolist() == pytest.approx([0.5 + math.log(2)])


def test_a_beam_drops_what_falls_behind_and_nothing_else():
    graph = Graph.from_arcs([0, 0, 1, 2], [1, 2, 1, 2], [1, 2, 1, 2], [0.0] * 4, [-np.inf, 0, 0])
    x = torch.tensor([[[0, 0, -6.0], [0, -9.0, 0]]])
    totals = [intersect(x, [2], graph, beam=beam).totals.item() for beam in (5, 7)]
    assert totals == pytest.approx([-9, np.logaddexp(-9, -6)])


@pytest.mark.parametrize("trouble", ["short", "empty", "barred", "nan"])
def test_an_utterance_with_no_path_leaves_the_others_alone(trouble, engine):
    tokens = TokenGraph([0, 1], [1, 2], [1, 2], [0.0, 0.0], [-np.inf, -np.inf, 0.0])
    graph, x = Topology().expand(tokens), random_scores([6, 6, 5]).detach()
    lengths = [6, {"short": 1, "empty": 0}.get(trouble, 6), 5]
    x[1, :, 2] = {"barred": -math.inf, "nan": math.nan}.get(trouble, 0)
    x[2, 5] = math.nan
    x.requires_grad_()
    paths = intersect(x, lengths, graph, engine=engine)
    alone = intersect(x[::2], [6, 5], graph, engine=engine).totals
    assert paths.totals[1].isnan() if trouble == "nan" else paths.totals[1] == -math.inf
    pair = [torch.autograd.grad(totals.sum(), x)[0] for totals in (paths.totals, alone)]
    torch.testing.assert_close((paths.totals[::2], pair[0]), (alone, pair[1]))
    assert not paths.posteriors()[1].any() and paths.nbest(1) == [[[]], [], [[]]]


@pytest.mark.parametrize(
    ("arcs", "message"),
    [
        (([0], [0], [7], [0.0], [0.0]), "column 7.* 4 columns"),
        (([0], [0], [1], [0.0], [-np.inf]), "no final state"),
        (([0], [3], [1], [0.0], [0.0]), "destination 3"),
        (([0], [0], [-1], [0.0], [0.0]), "label -1"),
        (([0], [0], [1], [np.nan], [0.0]), "NaN"),
        (([0, 0], [0], [1], [0.0], [0.0]), "one value an arc"),
    ],
)
def test_a_bad_graph_is_a_clear_error(arcs, message):
    with pytest.raises(InputError, match=message):
        intersect(random_scores([3]), [3], Graph.from_arcs(*arcs))
