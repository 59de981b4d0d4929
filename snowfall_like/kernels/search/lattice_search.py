"""A beam search that keeps a lattice, on the arrays of an epsilon-free graph.

A node is a graph state at a frame, and a link is a graph arc between two nodes. Both are stored
in the order of their frames. A link's loss is how far the best path through it lies below the
best path of all:

    loss[link] = forward[target] - arrival[link] + loss[target]
    loss[node] = min of loss[link] over the links that leave it

Before the end, any node of the newest frame may yet win, so each is given a loss of 0. A link
that is beyond the output beam even then can never return, which lets the store be compacted
whenever it fills. Memory then follows the lattice and not the number of arcs tried.
"""

import numpy as np
from numba import njit

from snowfall_like.kernels.search.beam_search import BEAM_DELTA, grown, largest

_NODE = np.dtype([("forward", np.float64), ("state", np.int32), ("frame", np.int32)])
_LINK = np.dtype(
    [("arrival", np.float64), ("source", np.int32), ("target", np.int32), ("arc", np.int64)]
)
_FIRST_CAPACITY = 1 << 16


@njit(cache=True, nogil=True)
def search_lattice(
    graph: tuple[np.ndarray, ...],
    log_probs: np.ndarray,
    weights: tuple[float, float],
    beams: tuple[float, float],
    active: tuple[int, int],
) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray, bool, int]:
    """Search finite (T, V) `log_probs`.

    `graph` is (arc_starts, destinations, labels, words, scores, final_scores), `weights` is (LM
    scale, word penalty), `beams` is (search, output) and `active` is (least, most).

    Returns each node's frame; the links' sources, targets and graph arcs; the final scores of the
    last nodes; whether a final state was reached; and the number of frames that `most` narrowed.
    """
    arc_starts, destinations, labels, words, scores, final_scores = graph
    lm_scale, word_penalty = weights
    nodes, links = np.empty(_FIRST_CAPACITY, _NODE), np.empty(_FIRST_CAPACITY, _LINK)
    nodes[0].forward, nodes[0].state, nodes[0].frame = 0.0, 0, 0
    first, num_nodes, num_links, narrowed = 0, 1, 0, 0
    # `node_of[state]` is the node that the frame being built has for a graph state. Resetting an
    # entry for every state of the graph on every frame would cost more than the search, so the
    # array holds leftovers and at first junk. An entry is therefore checked before it is believed:
    # it must point among this frame's nodes, and at a node whose `state` is the one looked up.
    node_of = np.empty(len(final_scores), np.int32)

    for frame in range(len(log_probs)):
        row = log_probs[frame]
        best, cutoff, beam = _cutoff(nodes[first:num_nodes], beams[0], active)
        narrowed += beam < beams[0]
        needed = 0
        for node in range(first, num_nodes):
            if nodes[node].forward >= cutoff:
                needed += arc_starts[nodes[node].state + 1] - arc_starts[nodes[node].state]
        if needed == 0:
            break
        if max(num_nodes, num_links) + needed > len(links):
            newest = num_nodes - first
            num_nodes, num_links = _compact(
                nodes[:num_nodes], links[:num_links], np.zeros(newest), beams[1]
            )
            first = num_nodes - newest
            capacity = 2 * (max(num_nodes, num_links) + needed)
            if capacity > len(links):
                nodes = grown(nodes[:num_nodes], 2 * capacity)
                links = grown(links[:num_links], 2 * capacity)

        # The best node's arcs give a first floor, so that few hopeless nodes are ever made.
        floor = -np.inf
        leader = nodes[first + best]
        for arc in range(arc_starts[leader.state], arc_starts[leader.state + 1]):
            step = row[labels[arc]] + lm_scale * scores[arc] - word_penalty * (words[arc] > 0)
            floor = max(floor, leader.forward + step - beam)

        end = num_nodes
        for node in range(first, end):
            forward, state = nodes[node].forward, nodes[node].state
            if forward < cutoff:
                continue
            for arc in range(arc_starts[state], arc_starts[state + 1]):
                arrival = forward + row[labels[arc]] + lm_scale * scores[arc]
                arrival -= word_penalty * (words[arc] > 0)
                if arrival < floor:
                    continue
                floor = max(floor, arrival - beam)
                destination = destinations[arc]
                target = node_of[destination]
                if not (end <= target < num_nodes and nodes[target].state == destination):
                    target = node_of[destination] = num_nodes
                    num_nodes += 1
                    new = nodes[target]
                    new.forward, new.state, new.frame = arrival, destination, frame + 1
                elif arrival > nodes[target].forward:
                    nodes[target].forward = arrival
                elif arrival < nodes[target].forward - beams[1]:
                    continue
                link = links[num_links]
                link.arrival, link.source, link.target, link.arc = arrival, node, target, arc
                num_links += 1
        first = end

    last = nodes[first:num_nodes]
    endings = np.array([np.float64(final_scores[node.state]) for node in last])
    complete = bool(endings.max() > -np.inf)
    if not complete:
        endings[:] = 0.0
    totals = np.full(len(last), -np.inf)
    for node in range(len(last)):
        if endings[node] > -np.inf:
            totals[node] = last[node].forward + lm_scale * endings[node]
    losses = totals.max() - totals
    num_nodes, num_links = _compact(nodes[:num_nodes], links[:num_links], losses, beams[1])
    complete = complete and nodes[num_nodes - 1].frame == len(log_probs)
    nodes, links = nodes[:num_nodes], links[:num_links]
    columns = links["source"], links["target"], links["arc"]
    return nodes["frame"], columns, endings[losses <= beams[1]], complete, narrowed


@njit(cache=True, nogil=True)
def _cutoff(nodes: np.ndarray, beam: float, active: tuple[int, int]) -> tuple[int, float, float]:
    """The best node, the score a node needs to go on, and the beam that this amounts to."""
    least, most = active
    forward = np.empty(len(nodes))
    for node in range(len(nodes)):
        forward[node] = nodes[node].forward
    best = int(forward.argmax())
    within = (forward >= forward[best] - beam).sum()
    if least <= within <= most:
        return best, forward[best] - beam, beam
    if len(nodes) <= least:
        return best, -np.inf, np.inf
    cutoff = largest(forward, most if within > most else least)
    needed = forward[best] - cutoff + BEAM_DELTA
    return best, cutoff, min(beam, needed) if within > most else needed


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
