"""Graphs as the Triton kernels read them: arcs grouped by target, states in tiles by in-degree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.kernels.gpu.general import DEPTH, MIDDLE_WIDTH, SLOTS

# A state gets the middle width above the first in-degree, and a whole tile above the second.
_DEGREES = (8, 256)
# Four wide numbers fill one sector of the GPU's cache, so four utterances share each gather.
_SHARED_LANES = 4
# A launch takes about as long as one program needs for this many rounds of loads.
_ROUNDS_A_LAUNCH = 24


class Arcs(NamedTuple):
    """One graph. State 0 is the start. A cell indexes the learned weights, and -1 is none."""

    sources: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    onsets: np.ndarray  # the token begun, or 0
    scores: np.ndarray
    cells: np.ndarray
    final_scores: np.ndarray  # (states,), like the next
    final_cells: np.ndarray


class Layout(NamedTuple):
    """One graph that all utterances share, or one for each. No arc is padding."""

    tile_splits: Tensor  # (graphs + 1,)
    tiles: Tensor  # the columns of these three are named in `general.py`
    states: Tensor
    arcs: Tensor
    scores: Tensor  # (arcs,), like the next two; final weights are arcs too
    cells: Tensor  # plus 1, so 0 is none
    owners: Tensor  # the arc's graph
    shared: bool
    lanes: int
    room: int  # the states of the largest graph
    programs: int  # that can share a frame of one graph; 1 if that would not pay for the launches


def lay_out(graphs: Sequence[Arcs], device: torch.device) -> Layout:
    graphs = [_with_end_state(graph) for graph in graphs]
    sources, targets, labels, onsets, scores, cells = (
        np.concatenate([graph[field] for graph in graphs]) for field in range(6)
    )
    sizes = np.array([len(graph.final_scores) + 1 for graph in graphs])
    starts, numbers = np.cumsum(sizes) - sizes, np.arange(len(graphs), dtype=np.int32)
    owners = np.repeat(numbers, [len(graph.sources) for graph in graphs])
    targets = targets + starts[owners]
    # Short integers are sorted by radix, which is several times as fast.
    by_target = np.argsort(targets.astype(np.min_scalar_type(sizes.sum())), kind="stable")
    degrees = np.bincount(targets, minlength=sizes.sum())

    shared = len(graphs) == 1
    large = len(sources) > _ROUNDS_A_LAUNCH * DEPTH.value * SLOTS.value
    lanes = _SHARED_LANES if shared and large else 1
    graph_of = np.repeat(numbers, sizes)
    is_end = np.arange(len(degrees)) == (starts + sizes - 1)[graph_of]
    order, tiles, rounds = _tile(degrees, graph_of, is_end, SLOTS.value // lanes)
    tile_splits = np.searchsorted(graph_of[order[tiles[:, 0]]], np.arange(len(graphs) + 1))
    spread = np.add.reduceat(rounds, tile_splits[:-1]).max() > _ROUNDS_A_LAUNCH

    last_arcs = np.cumsum(degrees)[order]
    arrays = (
        tile_splits.astype(np.int32),
        tiles,
        _table(order - starts[graph_of[order]], last_arcs - degrees[order], last_arcs),
        _table(sources, labels, onsets).take(by_target, axis=0),
        scores[by_target].astype(np.float64),
        cells[by_target].astype(np.int32) + 1,
        owners,
    )
    programs = int(np.diff(tile_splits).max()) if spread else 1
    tensors = (to_device(torch.from_numpy(array), device) for array in arrays)
    return Layout._make((*tensors, shared, lanes, int(sizes.max()), programs))


def _with_end_state(graph: Arcs) -> Arcs:
    final = np.flatnonzero(graph.final_scores > -np.inf)
    end, nothing = np.full(len(final), len(graph.final_scores)), np.zeros(len(final), np.int16)
    scores, cells = graph.final_scores[final], graph.final_cells[final]
    added: tuple[np.ndarray, ...] = (final, end, nothing, nothing, scores, cells)
    joined = (np.concatenate(pair) for pair in zip(graph[:6], added, strict=True))
    return Arcs._make((*joined, *graph[6:]))


def _tile(
    degrees: np.ndarray, graph_of: np.ndarray, is_end: np.ndarray, places: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of the states, the tiles of `places` slots, and each tile's rounds of loads."""
    widths = np.array([1, MIDDLE_WIDTH.value, places])[np.searchsorted(_DEGREES, degrees)]
    rounds = -(-degrees // (widths * DEPTH.value))
    # A graph's end state has the first tile to itself. The longest tiles start next.
    kinds = np.where(is_end, 0, 1 + places // widths)
    order = np.lexsort((-rounds, kinds, graph_of))
    kinds, widths, rows = kinds[order], widths[order], np.arange(len(order))
    run_starts = np.maximum.accumulate(np.where(np.diff(kinds, prepend=-1) != 0, rows, 0))
    firsts = np.flatnonzero((rows - run_starts) % (places // widths) == 0)
    tiles = _table(
        firsts,
        np.append(firsts[1:], len(order)),
        np.log2(widths[firsts]),
        np.maximum.reduceat(degrees[order], firsts),
    )
    return order, tiles, np.maximum(rounds[order[firsts]], 1)


def _table(*columns: np.ndarray) -> np.ndarray:
    return np.stack([column.astype(np.int32) for column in columns], axis=1)
