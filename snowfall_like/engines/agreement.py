"""Seeded random problems, and how far an engine's results on them are from the CPU's."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.engines.cpu import cpu_paths
from snowfall_like.engines.paths import AnyGraphs, Labels, Paths, each_graph
from snowfall_like.engines.plain import as_arcs
from snowfall_like.graphs.bigram import Sequences, SparseBigram
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph, bigram_graph
from snowfall_like.graphs.topology import Expansion, Topology, TopologyName, as_graph

TOLERANCE = 1e-4


class Problem(NamedTuple):
    scores: np.ndarray  # (N, T, V)
    lengths: list[int]
    graphs: AnyGraphs
    weights: np.ndarray
    learns: bool = True
    labels: Labels | None = "onsets"  # None asks for what MMI does: the totals and the occupancy


def random_graph(rng: np.random.Generator, states: int, arcs: int, size: int) -> Graph:
    """With cycles, cells below `size`, and a few states that most of the arcs lead to."""
    sources = rng.integers(states, size=arcs)
    destinations = rng.permutation(states)[(states * rng.random(arcs) ** 4).astype(int)]
    final_scores = np.where(rng.random(states) < 0.5, rng.normal(size=states), -np.inf)
    final_scores[-1] = 0.0
    columns = destinations, rng.integers(size, size=arcs), rng.normal(size=arcs)
    graph = Graph.from_arcs(sources, *columns, final_scores, onsets=rng.random(arcs) < 0.5)
    cells, final_cells = (rng.integers(-1, size, count) for count in (arcs, states))
    return replace(graph, cells=cells, final_cells=final_cells)


def graph_problem(
    lengths: list[int], states: int, arcs: int, *, shared: bool = False, spread: float = 2.0
) -> Problem:
    rng, size = np.random.default_rng(0), 7
    graphs = [random_graph(rng, states, arcs, size) for _ in lengths[: 1 if shared else None]]
    scores = _scores(lengths, size, spread)
    return Problem(scores, lengths, graphs[0] if shared else graphs, rng.normal(size=size))


def bigram_problem(
    lengths: list[int], size: int, *, spread: float = 2.0, topology: TopologyName = "standard"
) -> Problem:
    """With an arc for every pair of `size` tokens."""
    graph = Expansion(Topology(topology), bigram_graph(np.ones((size, size), bool)))
    weights = np.log(np.random.default_rng(0).dirichlet(np.ones(size), size)).ravel()
    return Problem(_scores(lengths, size, spread), lengths, graph, weights, False, None)


def sparse_bigram_problem(
    lengths: list[int], size: int, *, spread: float = 2.0, topology: TopologyName = "standard"
) -> Problem:
    """A few tokens have most of the listed pairs, and the blank is in the middle."""
    rng = np.random.default_rng(0)
    first, second = rng.permutation(size)[(size * rng.random((2, 8 * size)) ** 3).astype(int)]
    graph = SparseBigram(Topology(topology), size, np.unique(first * size + second), size // 2)
    backoff, unigram = -rng.exponential(3, (2, size))
    listed = backoff[graph.pairs // size] + unigram[graph.pairs % size]
    weights = np.concatenate([listed + rng.exponential(2, len(listed)), backoff, unigram])
    return Problem(_scores(lengths, size, spread), lengths, graph, weights, False, None)


def chain_problem(
    lengths: list[int], states: int, *, spread: float = 2.0, topology: TopologyName = "standard"
) -> Problem:
    """Transcripts that may leave out tokens. Their few tokens often follow themselves."""
    rng, size, graphs = np.random.default_rng(0), 4, []
    for _ in lengths:
        pairs = np.arange(states)[:, None] - np.arange(states)
        targets, sources = np.nonzero((pairs == 1) | (pairs > 1) & (rng.random(pairs.shape) < 0.1))
        arcs = (
            sources,
            targets,
            rng.integers(1, size, states)[targets],
            rng.normal(size=len(targets)),
        )
        final_scores = np.where(np.arange(states) < states - 2, -np.inf, rng.normal(size=states))
        cells, final_cells = (rng.integers(-1, size, count) for count in (len(targets), states))
        graph = TokenGraph(*arcs, final_scores, cells=cells, final_cells=final_cells)
        graphs.append(Expansion(Topology(topology), graph))
    scores = _scores(lengths, size, spread)
    return Problem(scores, lengths, graphs, rng.normal(size=size), labels=None)


def sequence_problem(lengths: list[int], counts: list[int], *, spread: float = 2.0) -> Problem:
    """With so many tokens for each utterance, and the blank in the middle."""
    rng, size, sizes = np.random.default_rng(0), 6, np.array(counts, np.int32)
    tokens = rng.integers(1, size, (len(sizes), max(counts)), np.int32)
    tokens[np.arange(max(counts)) >= sizes[:, None]] = 0
    graphs = Sequences(Topology(), tokens, sizes, 300 * rng.normal(size=len(sizes)), size // 2)
    return Problem(_scores(lengths, size, spread), lengths, graphs, np.zeros(1), False, None)


def _scores(lengths: list[int], size: int, spread: float) -> np.ndarray:
    """Doubles that float32 holds exactly, as a network's are."""
    noise = np.random.default_rng(2).normal(size=(len(lengths), max(lengths), size))
    return (spread * noise).astype(np.float32).astype(np.float64)


def small_problems() -> dict[str, Problem]:
    """Between them they launch every variant of every kernel."""
    return {
        "transcripts": chain_problem([12, 9, 1], 8),
        "a sparse bigram": sparse_bigram_problem([6, 4], 30),
        "a graph for each utterance": graph_problem([5, 3, 6], 20, 700),
        "a large graph for all": graph_problem([2, 3], 300, 50_000, shared=True),
    }


def hard_problems(frames: int = 600, tokens: int = 600) -> dict[str, Problem]:
    """Where a path could be lost, rounding could add up, or a program needs several passes."""
    long, short = [frames, min(frames // 3, 30)], [min(frames, 40), min(frames // 2, 25)]
    return {
        "a long transcript": sequence_problem(long, [frames // 2, 0]),
        "transcripts, very peaked": chain_problem(short, 12, spread=300.0, topology="modified"),
        "a long utterance's bigram": bigram_problem(long, 9),
        "a sparse bigram, very peaked": sparse_bigram_problem(short, 7, spread=300.0),
        f"a bigram of {tokens} tokens": sparse_bigram_problem([7, 4], tokens, topology="modified"),
        "a long utterance's graph": graph_problem(long, 12, 40)._replace(labels="tokens"),
        "a graph, very peaked": graph_problem(short, 12, 30, spread=300.0)._replace(learns=False),
    }


def results(engine: Callable[..., Paths], device: torch.device, problem: Problem) -> list[Tensor]:
    """The totals and posteriors, and the gradients of random sums of each."""
    rng = np.random.default_rng(1)
    scores, weights, factors, cost = (
        torch.tensor(array, device=device)
        for array in (
            *(problem.scores, problem.weights),
            *(rng.normal(size=len(problem.lengths)), rng.normal(size=problem.scores.shape)),
        )
    )
    inputs = [scores.requires_grad_(), weights.requires_grad_(problem.learns)][: 1 + problem.learns]
    paths = engine(scores, problem.lengths, problem.graphs, weights)
    shares = paths.posteriors(problem.labels) if problem.labels else paths.occupancy()
    totals = paths.totals
    of_totals = torch.autograd.grad(totals, inputs, factors)
    of_cost = torch.autograd.grad(shares, inputs, cost) if problem.labels else ()
    return [value.detach().cpu() for value in (totals, shares, *of_totals, *of_cost)]


def largest_error(engine: Callable[..., Paths], device: torch.device, problem: Problem) -> float:
    """Over all of `results`. It is relative for gradients above 1, and NaN if a result is."""
    with torch.inference_mode(False), torch.enable_grad():
        totals, *rest = results(engine, device, problem)
        true_totals, *true_rest = results(_plain_paths, torch.device("cpu"), problem)
    errors = [(totals - true_totals).masked_fill(totals == true_totals, 0.0).abs().max()]
    for found, true in zip(rest, true_rest, strict=True):
        errors.append((found - true).abs().max() / true.abs().max().clamp(min=1.0))
    return float(torch.stack(errors).max())


def _plain_paths(
    scores: Tensor, lengths: list[int], graphs: AnyGraphs, weights: Tensor | None = None
) -> Paths:
    """Through plain graphs, so that the CPU takes none of its own fast paths."""
    listed, weights = as_arcs(graphs, weights, scores.shape[2])
    return cpu_paths(scores, lengths, [*map(as_graph, each_graph(listed, len(lengths)))], weights)
