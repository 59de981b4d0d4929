"""Seeded random problems, and how far an engine's results on them are from the CPU's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.engines.cpu import CpuPaths
from snowfall_like.engines.paths import Beams, Engine, Graphs, Labels
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import bigram_graph
from snowfall_like.graphs.topology import Expansion, Topology, TopologyName, as_graph

TOLERANCE = 1e-4


class Problem(NamedTuple):
    scores: np.ndarray  # (N, T, V)
    lengths: list[int]
    graphs: Graphs
    weights: np.ndarray
    learns: bool = True
    beams: Beams | None = None  # for the engine under test; the CPU's sums are exact
    labels: Labels = "onsets"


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
    scores = spread * rng.normal(size=(len(lengths), max(lengths), size))
    return Problem(scores, lengths, graphs[0] if shared else graphs, rng.normal(size=size))


def bigram_problem(
    lengths: list[int],
    size: int,
    *,
    kept: float = 1.0,
    spread: float = 2.0,
    topology: TopologyName = "standard",
) -> Problem:
    """Over `size` tokens, with the share `kept` of their pairs."""
    rng = np.random.default_rng(0)
    graph = Expansion(Topology(topology), bigram_graph(rng.random((size, size)) < kept))
    scores = spread * rng.normal(size=(len(lengths), max(lengths), size))
    weights = np.log(rng.dirichlet(np.ones(size), size)).ravel()
    return Problem(scores, lengths, graph, weights, learns=False)


def small_problems() -> dict[str, Problem]:
    """One for each way in which the kernels are launched."""
    large = graph_problem([2, 3], 300, 50_000, shared=True)
    return {
        "a graph for each utterance": graph_problem([5, 3, 6], 20, 700),
        "a large graph for all": large._replace(learns=False, beams=Beams(60.0, 60.0, 30, 10**6)),
        "a bigram": bigram_problem([6, 4], 7),
    }


def hard_problems(frames: int = 600, tokens: int = 500) -> dict[str, Problem]:
    """Where float32 could lose a path, or its rounding could add up."""
    long, short = [frames, min(frames // 3, 30)], [min(frames, 40), min(frames // 2, 25)]
    return {
        "a long utterance": graph_problem(long, 12, 40),
        "very peaked scores": graph_problem(short, 12, 30, spread=300.0),
        "a long utterance's bigram": bigram_problem(long, 9)._replace(labels="tokens"),
        "a pruned bigram, very peaked": bigram_problem(short, 7, kept=0.4, spread=100.0),
        f"a bigram of {tokens} tokens": bigram_problem(short, tokens, topology="modified"),
    }


def results(engine: Engine, device: torch.device, problem: Problem) -> list[Tensor]:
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
    paths = engine(scores, problem.lengths, problem.graphs, weights, problem.beams)
    posteriors, totals = paths.posteriors(problem.labels), paths.totals
    of_totals = torch.autograd.grad(totals, inputs, factors)
    of_cost = torch.autograd.grad(posteriors, inputs, cost)
    return [value.detach().cpu() for value in (totals, posteriors, *of_totals, *of_cost)]


def largest_error(engine: Engine, device: torch.device, problem: Problem) -> float:
    """Over all of `results`. It is relative for gradients above 1, and NaN if a result is."""
    graphs = problem.graphs
    # As plain graphs, so that the CPU takes none of its own fast paths.
    plain = as_graph(graphs) if isinstance(graphs, Graph | Expansion) else [*map(as_graph, graphs)]
    with torch.inference_mode(False), torch.enable_grad():
        totals, *rest = results(engine, device, problem)
        exact = problem._replace(graphs=plain, beams=None)
        true_totals, *true_rest = results(CpuPaths, torch.device("cpu"), exact)
    errors = [(totals - true_totals).masked_fill(totals == true_totals, 0.0).abs().max()]
    for found, true in zip(rest, true_rest, strict=True):
        errors.append((found - true).abs().max() / true.abs().max().clamp(min=1.0))
    return float(torch.stack(errors).max())
