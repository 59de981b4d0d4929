"""A beam search that keeps a lattice, on the arrays of an epsilon-free graph.

A node is a hypothesis of `frontier` at a frame, and a link is an arc between two nodes. Both are
stored in the order of their frames. A link's loss is how far the best path through it lies below
the best path of all:

    loss[link] = forward[target] - arrival[link] + loss[target]
    loss[node] = min of loss[link] over the links that leave it

Before the end, any node of the newest frame may yet win, so each is given a loss of 0. A link
that is beyond the output beam even then can never return, which lets the store be compacted
whenever it fills. Memory then follows the lattice and not the number of arcs tried.
"""

import numpy as np
from numba import njit

from snowfall_like.kernels.search.frontier import (
    FULL,
    Arcs,
    Bias,
    endings,
    follow,
    grown,
    merge,
    prune,
    room_for,
)

_NODE = np.dtype([("forward", np.float64), ("frame", np.int64)])
_LINK = np.dtype(
    [
        ("arrival", np.float64),
        ("source", np.int32),
        ("target", np.int32),
        ("word", np.int32),
        ("acoustic", np.float32),
        ("graph", np.float64),
    ]
)
_FIRST_CAPACITY = 1 << 16


@njit(cache=True, nogil=True)
def search_lattice(
    graph: Arcs,
    bias: Bias,
    log_probs: np.ndarray,
    start: np.ndarray,
    weights: tuple[float, float],
    beams: tuple[float, float, int, int],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool, int]:
    """Search finite (T, V) `log_probs` from the one hypothesis of `start`.

    `weights` is (lm_scale, word_penalty), and `beams` is (search_beam, output_beam, min_active,
    max_active). Returns each node's frame; the links; the final scores of the last nodes; whether
    a final state was reached; and the number of frames that `max_active` narrowed.
    """
    (lm_scale, word_penalty), (search_beam, output_beam, min_active, max_active) = weights, beams
    nodes, links = np.empty(_FIRST_CAPACITY, _NODE), np.empty(_FIRST_CAPACITY, _LINK)
    nodes[0].forward, nodes[0].frame = 0.0, 0
    # The hypotheses are the last `count` nodes, and a hypothesis's row is its place among them.
    room, count, num_nodes, num_links, narrowed = room_for(start, len(start)), 1, 1, 0, 0
    room.hypotheses[0].row = 0

    frame = 0
    while frame < len(log_probs):
        heard = log_probs[frame]
        kept, width = prune(room, count, search_beam, min_active, max_active)
        found, cutoff = follow(graph, bias, heard, room, kept, (lm_scale, word_penalty, width))
        if found == FULL:
            room = room_for(room.hypotheses[:count], 2 * len(room.arrivals))
            continue
        if not found:
            break
        if max(num_nodes, num_links) + found > len(links):
            num_nodes, num_links = _compact(
                nodes[:num_nodes], links[:num_links], np.zeros(count), output_beam
            )
            capacity = 2 * (max(num_nodes, num_links) + found)
            if capacity > len(links):
                nodes = grown(nodes[:num_nodes], 2 * capacity)
                links = grown(links[:num_links], 2 * capacity)

        first, count, frame = num_nodes - count, merge(room, found, cutoff), frame + 1
        for k in range(found):
            arrival, place = room.arrivals[k], room.places[k]
            if place >= 0 and arrival.score >= room.hypotheses[place].score - output_beam:
                link = links[num_links]
                link.source, link.target = first + arrival.row, num_nodes + place
                link.arrival, link.word = arrival.score, arrival.word
                link.acoustic, link.graph = heard[arrival.label], arrival.graph
                num_links += 1
        for place in range(count):
            each, node = room.hypotheses[place], nodes[num_nodes + place]
            each.row, node.forward, node.frame = place, each.score, frame
        num_nodes += count
        narrowed += width < search_beam

    ends, totals, complete = endings(graph, bias, room.hypotheses[:count], lm_scale, True)
    losses = totals[totals.argmax()] - totals
    num_nodes, num_links = _compact(nodes[:num_nodes], links[:num_links], losses, output_beam)
    complete = complete and frame == len(log_probs)
    frames = nodes[:num_nodes]["frame"]
    return frames, links[:num_links], ends[losses <= output_beam], complete, narrowed


@njit(cache=True, nogil=True)
def _compact(
    nodes: np.ndarray, links: np.ndarray, last_losses: np.ndarray, beam: float
) -> tuple[int, int]:
    """Move what lies within `beam` to the front, and return the numbers of nodes and links."""
    losses = np.full(len(nodes), np.inf)
    for offset in range(len(last_losses)):
        losses[len(nodes) - len(last_losses) + offset] = last_losses[offset]
    keep = np.zeros(len(links), np.bool_)
    for index in range(len(links) - 1, -1, -1):
        link = links[index]
        loss = losses[link.target] + (nodes[link.target].forward - link.arrival)
        if loss <= beam:
            keep[index] = True
            losses[link.source] = min(losses[link.source], loss)
    renumbered = np.empty(len(nodes), np.int32)
    num_nodes = num_links = 0
    for node in range(len(nodes)):
        if losses[node] <= beam:
            renumbered[node] = num_nodes
            nodes[num_nodes] = nodes[node]
            num_nodes += 1
    for index in range(len(links)):
        if keep[index]:
            links[num_links] = links[index]
            link = links[num_links]
            link.source, link.target = renumbered[link.source], renumbered[link.target]
            num_links += 1
    return num_nodes, num_links
