"""The pass backwards, which keeps the arcs on paths within the output beam of the best path.

It reads each link of the search once, and only the entries of the survivors.
"""

from typing import Any

import numpy as np
from numba import njit

from snowfall_like.kernels.pruned.layout import PrunedGraph
from snowfall_like.kernels.simd import prefetch
from snowfall_like.kernels.trellis import FRAME, SOURCE, TARGET, put

# A state of the trellis: its best score to the end, its entry, and whether it is `inside`.
_STATE = np.dtype([("rest", "f8"), ("entry", "u4"), ("inside", "u4")])
# A way from an entry into one of a frame's states: an arc, or -1 for a repeat or a blank.
_WAY = np.dtype([("source", "u4"), ("target", "u4"), ("arc", "i8")])
_ZERO, _ONE = np.uint64(0), np.uint64(1)
# This share of a score keeps rounding from cutting the best path itself.
_SLACK = 1e-9


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def survivors(
    scores: np.ndarray,
    graph: PrunedGraph,
    entries: np.ndarray,
    links: np.ndarray,
    starts: np.ndarray,
    cutoffs: np.ndarray,
    output_beam: float,
    arcs: np.ndarray,
    relative: np.ndarray,
) -> tuple[float, int, int]:
    """Fill `arcs`, and `relative` with their scores less that of the best way into their targets.

    Returns the best path's score and the numbers of arcs and of states. State 0 is the end. If the
    room is too small, the number of arcs is -1.
    """
    graph_arcs, node, final, frames = graph.arcs, graph.node, graph.final, len(scores)
    best, ends = -np.inf, range(starts[frames, 0], starts[frames + 1, 0])
    for at in ends:
        entry = entries[at]
        best = max(best, max(entry.after, entry.inside) + final[node[entry.site]])
    if best == -np.inf:
        return best, 0, 1
    least = max(best - output_beam - _SLACK * abs(best), -1e300)

    widest = most_links = 0
    for t in range(frames + 1):
        widest = max(widest, int(np.int64(starts[t + 1, 0] - starts[t, 0])))
        most_links = max(most_links, int(np.int64(starts[t + 1, 1] - starts[t, 1])))
    if len(relative) < 2 * widest:
        return best, -1, 1
    # The states before and after a frame, and the numbers of the former by entry.
    sources, targets = np.empty(2 * widest, _STATE), np.empty(2 * widest, _STATE)
    numbers, ways = np.zeros((widest, 2), np.uint32), np.empty(2 * widest + most_links, _WAY)
    needs, arrivals = np.full(widest, np.inf, np.float32), np.empty(widest, np.uint32)
    used, room = _ZERO, np.uint64(len(relative))
    for at in ends:
        entry = entries[at]
        ending = final[node[entry.site]]
        for side, value in enumerate((entry.after, entry.inside)):
            if value + ending >= least:
                put(arcs, used, frames, used + _ONE, 0, -1, 0, -1)
                state, relative[used], used = sources[used], value + ending - best, used + _ONE
                state.entry, state.inside, state.rest = at, side, ending

    later, states = _ONE, used + _ONE
    for t in range(frames - 1, -1, -1):
        row, first, cutoff, earlier = scores[t], starts[t, 0], cutoffs[t], states
        sources, targets = targets, sources
        taken, lead = links[starts[t, 1] : starts[t + 1, 1]], least - cutoff - _SLACK * abs(cutoff)
        found = targets[: earlier - later], entries, starts[t + 1, 0]
        for i in range(_find_ways(*found, taken, graph_arcs, lead, needs, arrivals, ways)):
            way = ways[i]
            left_from, target = way.source, targets[way.target]
            entry, rest = entries[target.entry], target.rest
            came = entry.inside if target.inside else entry.after
            token = entry.token if target.inside else np.uint16(0)
            weight, origin, heard, inside = 0.0, np.int64(-1), row[token], target.inside
            if way.arc >= 0:
                arc, inside = graph_arcs[np.uint64(way.arc)], np.uint32(0)
                weight, origin = arc.weight, np.int64(arc.origin)
            # It leaves from the blank, and then from inside the token or from a hub's satellites.
            source = entries[left_from]
            is_hub = source.token == 0
            satellite = source.satellite if is_hub else np.uint32(0)
            while True:
                score = (source.inside if inside else source.after) + weight + heard
                barred = (origin >= 0) & (inside != 0) & (source.barred == token)
                if (score + rest >= least) & (score > cutoff) & (not barred):
                    if used == room:
                        return best, -1, 1
                    start = np.uint64(numbers[left_from - first, inside])
                    if start < earlier:
                        numbers[left_from - first, inside] = start = states
                        state, states = sources[start - earlier], states + _ONE
                        state.entry, state.inside, state.rest = left_from, inside, -np.inf
                    state = sources[start - earlier]
                    state.rest = max(state.rest, weight + heard + rest)
                    onset = token * (origin >= 0)
                    put(arcs, used, t, start, later + way.target, token, onset, origin)
                    relative[used], used = score - came, used + _ONE
                if satellite:
                    source = entries[satellite]
                    left_from, satellite = satellite, source.satellite
                elif inside or is_hub:
                    break
                inside = np.uint32(1)
        later = earlier
    return best, int(np.int64(used)), int(np.int64(states))


@njit(cache=True, nogil=True)
def _find_ways(
    targets: np.ndarray,
    entries: np.ndarray,
    first: np.uint64,
    links: np.ndarray,
    arcs: np.ndarray,
    lead: float,
    needs: np.ndarray,
    arrivals: np.ndarray,
    ways: np.ndarray,
) -> Any:
    """List the ways into `targets`, whose entries start at `first`. Returns their number.

    A link counts if its lead and its target's `rest` make up `lead`. By entry, `needs` is infinite
    between calls, and `arrivals` is room for a target.
    """
    count = _ZERO
    for to in range(np.uint64(len(targets))):
        target, way, count = targets[to], ways[count], count + _ONE
        way.source, way.target, way.arc = entries[target.entry].earlier, to, -1
        if target.inside:
            needs[target.entry - first], arrivals[target.entry - first] = lead - target.rest, to
    for i in range(np.uint64(len(links))):
        link = links[i]
        if link.lead >= needs[link.target - first]:
            way, count = ways[count], count + _ONE
            way.source, way.target, way.arc = link.source, arrivals[link.target - first], link.arc
            prefetch(entries, link.source)
            prefetch(arcs, link.arc)
    for to in range(len(targets)):
        needs[targets[to].entry - first] = np.inf
    return count


@njit(cache=True, nogil=True, error_model="numpy")
def posteriors(arcs: np.ndarray, shares: np.ndarray, states: int) -> float:
    """Turn the arcs' probabilities into posteriors, and return the log of the paths' sum."""
    alpha = np.zeros(states)
    alpha[arcs[-1, SOURCE]] = 1.0
    total, norm, mass = 0.0, 1.0, 0.0
    for i in range(len(shares) - 1, -1, -1):
        shares[i] *= alpha[arcs[i, SOURCE]] * norm
        alpha[arcs[i, TARGET]] += shares[i]
        mass += shares[i]
        if i == 0 or arcs[i - 1, FRAME] != arcs[i, FRAME]:
            total, norm, mass = total + np.log(mass), 1.0 / mass, 0.0

    # An arc takes the share of its target's posterior that it gave of its target's forward mass.
    visits = np.zeros(states)
    visits[0] = 1.0
    for i in range(len(shares)):
        if shares[i] > 0.0:
            shares[i] *= visits[arcs[i, TARGET]] / alpha[arcs[i, TARGET]]
            visits[arcs[i, SOURCE]] += shares[i]
    return total
