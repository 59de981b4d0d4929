"""Between a `SparseBigram` or `Sequences`, and graphs that list all their arcs."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines.paths import BATCHES_AHEAD, Graphs
from snowfall_like.graphs.bigram import Sequences, SparseBigram, token_columns
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Expansion


def as_arcs(
    graphs: Graphs | Sequences | SparseBigram, weights: Tensor | None, columns: int
) -> tuple[Graphs, Tensor | None]:
    """Graphs that list all their arcs, and their weights. Other graphs are left as they are."""
    if isinstance(graphs, Sequences):
        listed, weights = graphs.chains(), None
    elif isinstance(graphs, SparseBigram):
        assert weights is not None
        listed = [graphs.all_pairs]
        weights = pair_scores(graphs, weights.detach(), np.arange(columns**2))
    else:
        return graphs, weights
    order = token_columns(columns, graphs.blank)
    moved = [replace(g.graph, labels=order[g.graph.labels]) if graphs.blank else g for g in listed]
    return moved if isinstance(graphs, Sequences) else moved[0], weights


def pair_scores(bigram: SparseBigram, weights: Tensor, pairs: np.ndarray) -> Tensor:
    """The score of each of the flat `pairs`, with a gradient to `weights`."""
    return _summed(weights, bigram.cells(pairs))


def _summed(weights: Tensor, cells: np.ndarray) -> Tensor:
    places = to_device(torch.from_numpy(cells.ravel() + 1), weights.device)
    return torch.nn.functional.pad(weights, (1, 0)).index_select(0, places).view(2, -1).sum(0)


def with_own_cells(
    graphs: list[Graph | Expansion], bigram: SparseBigram, weights: Tensor
) -> tuple[Graphs, Tensor]:
    """`graphs`, whose cells are pairs of tokens, with a weight of its own for each cell."""
    numbered, cells = renumbered(tuple(graphs), bigram)
    return numbered, _summed(weights, cells)


@lru_cache(BATCHES_AHEAD)
def renumbered(
    graphs: tuple[Graph | Expansion, ...], bigram: SparseBigram
) -> tuple[list[Graph | Expansion], np.ndarray]:
    """The host's part of `with_own_cells`. It is kept, so a loader's thread can do it ahead."""
    pairs, numbered, used = [np.zeros(0, np.int64)], [], 0
    for graph in graphs:
        if isinstance(graph, Expansion):
            arcs, cells = graph.token_graph, {}
            for name in "cells", "final_cells":
                own = getattr(arcs, name)
                cells[name] = np.where(
                    own < 0, -1, np.arange(used, used + len(own), dtype=np.int32)
                )
                pairs.append(own)
                used += len(own)
            graph = Expansion(graph.topology, replace(arcs, **cells))
        numbered.append(graph)
    return numbered, bigram.cells(np.maximum(np.concatenate(pairs), 0))
