"""Lays graphs out for the Triton kernels and launches them."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.kernels import triton_kernels as kernels

NODE_BLOCK = 64
NARROW_ARC_BLOCK, WIDE_ARC_BLOCK = 4, 16
_NEVER = kernels.NEVER.value


class NodeGraph(NamedTuple):
    """Token nodes, 0 being the start. `weight` and `cell` cover each arc, then each node's end."""

    token: np.ndarray
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    cell: np.ndarray  # the entry of the flattened bigram that is added to the weight


class Rows(NamedTuple):
    """(graphs, nodes, width) arcs at each node."""

    node: Tensor  # at the arc's other end
    plane: Tensor
    weight: Tensor
    cell: Tensor


class Sweep(NamedTuple):
    """Posteriors, or with a cost the gradients of its expectation."""

    totals: Tensor  # (N,)
    by_token: Tensor  # (N, T, V)
    by_onset: Tensor
    by_cell: Tensor  # (N, arcs and ends), in the order of `DeviceGraphs.cells`; empty if shared


class DeviceGraphs:
    """One graph for each utterance, or one `shared` by all, padded and on the device."""

    def __init__(
        self, graphs: Sequence[NodeGraph], modified: bool, shared: bool, device: torch.device
    ) -> None:
        self.shared = shared
        self.nodes = _round_up(max(len(graph.token) for graph in graphs), NODE_BLOCK)
        degree = max(
            np.bincount(ends, minlength=1).max()
            for graph in graphs
            for ends in (graph.source, graph.target)
        )
        self.arc_block = NARROW_ARC_BLOCK if degree <= WIDE_ARC_BLOCK else WIDE_ARC_BLOCK
        self.width = _round_up(max(int(degree), 1), self.arc_block)

        tokens = np.zeros((len(graphs), self.nodes), np.int32)
        end_weight, end_cell = np.full(tokens.shape, -np.inf), np.zeros(tokens.shape, np.int64)
        for n, graph in enumerate(graphs):
            nodes, arcs = len(graph.token), len(graph.source)
            tokens[n, :nodes] = graph.token
            end_weight[n, :nodes], end_cell[n, :nodes] = graph.weight[arcs:], graph.cell[arcs:]
        self.tokens, self.end_weight, self.end_cell = (
            torch.from_numpy(a).to(device) for a in (tokens, end_weight, end_cell)
        )
        self.incoming = self._rows(graphs, True, modified, device)
        self.outgoing = self._rows(graphs, False, modified, device)
        self.cells = torch.cat([self.outgoing.cell.flatten(1), self.end_cell], dim=1)

    def _rows(
        self, graphs: Sequence[NodeGraph], incoming: bool, modified: bool, device: torch.device
    ) -> Rows:
        shape = (len(graphs), self.nodes, self.width)
        node, plane = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        weight, cell = np.full(shape, -np.inf), np.zeros(shape, np.int64)
        for n, graph in enumerate(graphs):
            own, other = (graph.target, graph.source) if incoming else (graph.source, graph.target)
            order = np.argsort(own, kind="stable")
            at = (n, own[order], np.arange(len(own)) - np.searchsorted(own[order], own[order]))
            direct = modified | (graph.token[graph.source] != graph.token[graph.target])
            node[at], weight[at], cell[at] = other[order], graph.weight[order], graph.cell[order]
            plane[at] = np.where(direct, kernels.EITHER.value, kernels.AFTER.value)[order]
        return Rows(*(torch.from_numpy(array).to(device) for array in (node, plane, weight, cell)))


def sweep(
    scores: Tensor,
    lengths: Tensor,
    graphs: DeviceGraphs,
    bigram: Tensor,
    cost: Tensor | None = None,
    by_onset: bool = False,
) -> Sweep:
    """Both kernels on (N, T, V) `scores`. `cost` is (N, T, V), by onset or by token."""
    count, frames, size = scores.shape
    scores, cells = scores.detach().double().contiguous(), bigram.detach().double().flatten()
    into, out_of, nodes = graphs.incoming, graphs.outgoing, graphs.nodes
    into_weight, out_weight, end_weight = (
        (weight + cells[cell]).clamp(min=_NEVER)
        for weight, cell in (
            (into.weight, into.cell),
            (out_of.weight, out_of.cell),
            (graphs.end_weight, graphs.end_cell),
        )
    )
    alpha = scores.new_empty(count, frames + 1, 4, nodes)
    alpha[:, 0] = _NEVER
    alpha[:, 0, kernels.AFTER.value, 0] = alpha[:, 0, kernels.EITHER.value, 0] = 0.0
    # Without a cost the kernels touch neither of these.
    costs, spent = (
        (scores, alpha) if cost is None else (cost.double().contiguous(), torch.zeros_like(alpha))
    )
    sizes = (frames, size, nodes, graphs.width, int(not graphs.shared), int(not by_onset))
    options = {"WITH_COST": cost is not None, "NODES": NODE_BLOCK, "ARCS": graphs.arc_block}

    with torch.cuda.device(scores.device) if scores.is_cuda else nullcontext():
        kernels.forward_kernel[(count,)](
            scores, costs, lengths, graphs.tokens, into.plane * nodes + into.node, into_weight,
            alpha, spent, *sizes, **options,
        )  # fmt: skip
        last = (torch.arange(count, device=scores.device), lengths, kernels.EITHER.value)
        endings = alpha[last] + end_weight
        totals = endings.logsumexp(1)
        found = totals > _NEVER / 2
        by_end, expected = endings.softmax(1) * found[:, None], torch.zeros_like(totals)
        if cost is not None:
            expected = (by_end * spent[last]).sum(1)
            by_end = by_end * (spent[last] - expected[:, None])

        beta = end_weight[:, None, None].expand(count, 2, 2, nodes).contiguous()
        tokens, onsets, by_arc = (
            torch.zeros_like(scores),
            torch.zeros_like(scores),
            torch.zeros_like(out_weight),
        )
        kernels.backward_kernel[(count,)](
            scores, costs, lengths, graphs.tokens, out_of.node, out_of.plane, out_weight,
            alpha, spent, totals, expected, beta, torch.zeros_like(beta), tokens, onsets, by_arc,
            *sizes, WITH_ARCS=not graphs.shared, **options,
        )  # fmt: skip
    by_cell = by_end[:, :0] if graphs.shared else torch.cat([by_arc.flatten(1), by_end], dim=1)
    return Sweep(totals.masked_fill(~found, -torch.inf), tokens, onsets, by_cell)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
