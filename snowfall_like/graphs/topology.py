"""The CTC topology H, and its composition with an acceptor of tokens."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.kernels.pruned import PrunedGraph

if TYPE_CHECKING:
    import k2

# "modified" lets a token follow itself with no blank between.
Topology = Literal["standard", "modified"]


@dataclass(frozen=True)
class TokenGraph:
    """An acceptor with one token on every arc. Node 0 is the start."""

    source: np.ndarray
    target: np.ndarray
    token: np.ndarray
    weight: np.ndarray
    final: np.ndarray  # log weight of ending in each node


@dataclass(frozen=True)
class FrameGraph:
    """H composed with a `TokenGraph`: every arc reads one frame. Arcs are grouped by source."""

    arc_splits: np.ndarray
    target: np.ndarray
    token: np.ndarray  # what the arc reads; 0 is blank
    onset: np.ndarray  # the token if the arc begins it, else 0
    weight: np.ndarray
    final: np.ndarray
    origin: np.ndarray  # the token graph's arc; -1 for blanks and repeats
    node: np.ndarray  # the token graph's node, for each state


def expand(graph: TokenGraph, topology: Topology) -> FrameGraph:
    """Give each node a state for the blank at it, and one for each token that leads into it."""
    nodes, width = len(graph.final), int(graph.token.max(initial=0)) + 1
    pairs, entered = np.unique(
        graph.target.astype(np.int64) * width + graph.token, return_inverse=True
    )
    node = np.concatenate([np.arange(nodes), pairs // width])
    held = np.concatenate([np.zeros(nodes, np.int64), pairs % width])
    states = np.arange(len(node))

    by_source = np.argsort(graph.source, kind="stable")
    fan_out = np.bincount(graph.source, minlength=nodes)
    copies = fan_out[node]
    if copies.sum() > limits.MAX_GRAPH_ARCS:
        message = f"the graph would have {copies.sum():,} arcs, "
        message += f"over the limit of {limits.MAX_GRAPH_ARCS:,}"
        raise InputError(f"{message}; use fewer tokens")
    source = np.repeat(states, copies)
    shift = (np.cumsum(fan_out) - fan_out)[node] - (np.cumsum(copies) - copies)
    origin = by_source[np.arange(len(source)) + shift[source]]
    if topology == "standard":
        allowed = graph.token[origin] != held[source]
        source, origin = source[allowed], origin[allowed]

    # Then each state's blank arc, and the repeat of the token that it holds.
    loops = states[nodes:]
    idle = np.zeros(len(states) + len(loops), np.int64)
    source = np.concatenate([source, states, loops])
    order = np.argsort(source, kind="stable")

    def joined(dtype: type, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)[order].astype(dtype)

    return FrameGraph(
        arc_splits=np.searchsorted(source[order], np.arange(len(node) + 1)).astype(np.uint32),
        target=joined(np.uint32, nodes + entered[origin], node, loops),
        token=joined(np.uint16, graph.token[origin], np.zeros_like(states), held[loops]),
        onset=joined(np.uint16, graph.token[origin], idle),
        weight=joined(np.float64, graph.weight[origin], idle),
        final=graph.final[node].astype(np.float64),
        origin=joined(np.int64, origin, idle - 1),
        node=node,
    )


def for_pruning(graph: FrameGraph, topology: Topology) -> PrunedGraph:
    states = np.arange(len(graph.final), dtype=np.uint32)
    source = np.repeat(states, np.diff(graph.arc_splits.astype(np.int64)))
    held = np.zeros(len(states), graph.token.dtype)
    held[graph.target] = graph.token
    incoming = np.argsort(graph.target, kind="stable").astype(np.uint32)
    splits = np.searchsorted(graph.target[incoming], np.arange(len(states) + 1))
    arcs = graph.arc_splits, source, graph.target, graph.token, graph.onset, graph.weight
    nodes = graph.node.astype(np.uint32)
    return PrunedGraph(*arcs, graph.final, nodes, held, incoming, splits, topology == "modified")


def to_fsa(graph: FrameGraph, **attributes: tuple[np.ndarray, np.ndarray]) -> "k2.Fsa":
    """`graph` for k2, with `phones` on its arcs.

    An attribute is a value for each of the token graph's arcs and one for each of its nodes, which
    goes on final arcs. Blanks and repeats get -1.
    """
    from snowfall_like.k2_engine.loading import k2

    states = len(graph.final)
    ends = np.flatnonzero(np.isfinite(graph.final))
    source = np.concatenate(
        [np.repeat(np.arange(states), np.diff(graph.arc_splits.astype(np.int64))), ends]
    )
    order = np.argsort(source, kind="stable")

    def column(
        on_arcs: np.ndarray, on_ends: np.ndarray | int, dtype: type = np.int32
    ) -> np.ndarray:
        parts: list[np.ndarray] = [
            on_arcs.astype(dtype),
            np.broadcast_to(on_ends, ends.shape).astype(dtype),
        ]
        return np.concatenate(parts)[order]

    scores = column(graph.weight, graph.final[ends], np.float32).view(np.int32)
    arcs = [
        source[order].astype(np.int32),
        column(graph.target, states),
        column(graph.token, -1),
        scores,
    ]
    fsa = k2.Fsa(torch.from_numpy(np.stack(arcs, axis=1)))
    fsa.phones = torch.from_numpy(column(graph.onset, -1))
    for name, (of_arcs, of_nodes) in attributes.items():
        values = column(np.append(of_arcs, -1)[graph.origin], of_nodes[graph.node[ends]])
        setattr(fsa, name, torch.from_numpy(values))
    return fsa


def ctc_topology(num_tokens: int, topology: Topology = "standard") -> "k2.Fsa":
    """H alone. Its labels are what a frame reads, its `aux_labels` the token where one begins."""
    from snowfall_like.k2_engine.loading import k2

    zeros = np.zeros(num_tokens - 1, np.int64)
    fsa = to_fsa(
        expand(TokenGraph(zeros, zeros, np.arange(1, num_tokens), zeros, np.zeros(1)), topology)
    )
    fsa.rename_tensor_attribute_("phones", "aux_labels")
    return k2.arc_sort(fsa)
