"""The fast path for one transcript under CTC's topology.

The graph is a chain of token nodes in topological order, which forks where a word has several
pronunciations. The CTC topology is applied on the fly: node `i` has a state `inside` its token and
a state in the blank `after` it. With `e` the frame's emissions and `w` an arc's weight,

    inside'[i] = e[token i] * (inside[i] + sum over arcs j->i of w * (after[j] + inside[j]))
    after'[i]  = e[blank] * (after[i] + inside[i])

where the standard topology leaves out `inside[j]` if both nodes have the same token. Most arcs are
steps, from `i - 1` to `i`, and those are taken for eight nodes at a time. The others are jumps.

The values are probabilities, rescaled at every frame, and only the band of nodes near the frame's
best is visited, so a long utterance costs time in step with its length. The two directions choose
their bands independently, and the result stands only if they agree: every frame's posteriors must
sum to 1. Otherwise the sweep runs with a wider band, and at last is left to `logarithmic.py`.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.lanes import WIDTH, constant, gather, load, store, summed
from snowfall_like.kernels.pacing import paced_weights
from snowfall_like.kernels.simd import exp_nonpositive
from snowfall_like.kernels.trellis import COLUMNS, NEGLIGIBLE, Trellis, put, reserve

# Scores within this many nats of each other do not show where in the transcript a frame lies.
_FLAT_SPREAD = 12.0
# (band in nats, widest spread of one frame's scores that it is tried on). Together they stay
# inside the 708 nats of a double.
_BANDS = ((40.0, _FLAT_SPREAD), (120.0, 70.0), (500.0, 150.0))
_LEAST_WEIGHT = -100.0
_SHORT_FRAMES = 100  # the band of a shorter utterance holds all its nodes anyway
_AGREEMENT = 1e-9


class NumeratorSweep(NamedTuple):
    total: float
    counts: np.ndarray  # posterior count of each arc, then of ending in each node
    trellis: Trellis  # its ORIGIN indexes `counts`; empty unless asked for
    columns: np.ndarray  # those of the scores that are read, the blank's first
    occupancy: np.ndarray  # (T, columns)


class _Chain(NamedTuple):
    """Node `n` stands at `WIDTH + n`, and empty nodes fill a block at either end."""

    token: np.ndarray
    place: np.ndarray  # of its token, among the columns that are read
    arc_splits: np.ndarray  # the arcs into node i are arc_splits[i]:arc_splits[i + 1]
    step: np.ndarray  # the weight of the step into a node, from the blank before it
    direct_step: np.ndarray  # and from inside the token before it
    ending: np.ndarray
    jump_splits: np.ndarray  # like arc_splits, into `jumps`
    jumps: np.ndarray  # arcs
    source: np.ndarray  # of each arc, like the next three
    target: np.ndarray
    weight: np.ndarray
    direct: np.ndarray
    reach: np.ndarray  # for a block, the end of the last that it or an earlier one leads to
    earliest: np.ndarray  # and the start of the first that leads to it or a later one


def numerator_sweep(
    frames: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    sources: np.ndarray,
    destinations: np.ndarray,
    tokens: np.ndarray,
    weight: np.ndarray,
    modified: bool,
    keep_trellis: bool,
) -> NumeratorSweep | None:
    """Sum over all paths through `rows` of the (frames, V) scores, where token `v` is `columns[v]`.

    Node 0 is the start, and the arcs are in order of destination. `weight` holds the log weight of
    each arc, then that of ending in each node. None if there is no path, or no certain sum.
    """
    source, target, token = (np.asarray(c, np.int32) for c in (sources, destinations, tokens))
    places, read, shifted, offset, lowest = _read(frames, rows, columns, token)
    total, counts, occupancy, arcs, posterior, states = _sweep(
        shifted, lowest, places, source, target, token, weight, modified, keep_trellis, _FLAT_SPREAD
    )
    if np.isnan(total):
        return None
    return NumeratorSweep(total + offset, counts, Trellis(arcs, posterior, states), read, occupancy)


@njit(cache=True, nogil=True)
def add_occupancy(
    occupancy: np.ndarray, columns: np.ndarray, factor: float, rows: np.ndarray, out: np.ndarray
) -> None:
    """Add a sweep's `occupancy` of its `columns`, times `factor`, to `rows` of `out`."""
    for t in range(len(rows)):
        row = np.uint64(rows[t])
        for k in range(len(columns)):
            out[row, columns[k]] += factor * occupancy[t, k]


@njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz", "reassoc"})
def _read(
    frames: np.ndarray, rows: np.ndarray, columns: np.ndarray, tokens: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """Each token's place among the columns that are read, and those columns.

    Then their scores less each frame's best, the sum of those bests, and the lowest score left.
    """
    places, read, used = np.zeros(len(columns), np.uint32), np.empty(len(tokens) + 1, np.uint32), 1
    read[0] = columns[0]
    for token in tokens:
        if places[token] == 0:
            places[token], read[used], used = used, columns[token], used + 1
    shifted, offset, lowest = np.empty((len(rows), used)), 0.0, 0.0
    for t in range(len(rows)):
        row = np.uint64(rows[t])
        best = worst = frames[row, read[0]]
        for k in range(used):
            score = shifted[t, k] = frames[row, read[k]]
            best, worst = max(best, score), min(worst, score)
        for k in range(used):
            shifted[t, k] -= best
        offset += best
        lowest = min(lowest, np.float64(worst) - best)
    return places, read[:used], shifted, offset, lowest


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep(
    shifted: np.ndarray,
    lowest: float,
    places: np.ndarray,
    sources: np.ndarray,
    destinations: np.ndarray,
    tokens: np.ndarray,
    weight: np.ndarray,
    modified: bool,
    keep: bool,
    paced_spread: float,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    added = 0.0
    barred, faint = False, False
    for arc in range(len(weight)):
        barred |= weight[arc] == -np.inf and arc < len(sources)
        faint |= -np.inf < weight[arc] < _LEAST_WEIGHT
    if -lowest < paced_spread and len(shifted) > _SHORT_FRAMES and len(tokens) and not barred:
        weight, added = paced_weights(shifted, sources, destinations, weight)
    chain = _chain(sources, destinations, tokens, weight, places, modified)
    emission, occupancy = exp_nonpositive(shifted), shifted
    for band, spread in _BANDS:
        if -lowest <= spread and not faint:
            floor = np.exp(-band)
            occupancy.fill(0.0)
            total, inside, after, bands, scales = _forward(emission, chain, floor)
            agreed, counts, arcs, posterior = _backward(
                emission, chain, floor, inside, after, bands, scales, occupancy, keep
            )
            if agreed:
                _count_steps(chain, counts)
                states = 2 * len(inside) + 1
                return total - added, counts[: len(weight)], occupancy, arcs, posterior, states
    return np.nan, weight, occupancy, np.empty((0, COLUMNS), np.int32), np.empty(0), 1


@njit(cache=True, nogil=True)
def _chain(
    sources: np.ndarray,
    destinations: np.ndarray,
    tokens: np.ndarray,
    log_weight: np.ndarray,
    places: np.ndarray,
    modified: bool,
) -> _Chain:
    arcs = len(tokens)
    blocks = (len(log_weight) - arcs + WIDTH - 1) // WIDTH + 2
    size = blocks * WIDTH
    token, place = np.zeros(size, np.uint32), np.zeros(size, np.uint32)
    arc_splits, jump_splits = np.zeros(size + 1, np.uint32), np.zeros(size + 1, np.uint32)
    step, direct_step, ending = np.zeros(size), np.zeros(size), np.zeros(size)
    source, target, jumps = (
        np.empty(arcs, np.uint32),
        np.empty(arcs, np.uint32),
        np.empty(arcs, np.uint32),
    )
    weight, direct, count = np.empty(arcs), np.empty(arcs), 0
    reach, earliest = np.zeros(blocks, np.int64), np.full(blocks, size - WIDTH)
    for arc in range(arcs):
        j, i = sources[arc] + WIDTH, destinations[arc] + WIDTH
        source[arc], target[arc], token[i], place[i] = j, i, tokens[arc], places[tokens[arc]]
        weight[arc] = np.exp(log_weight[arc])
        direct[arc] = weight[arc] if modified or token[j] != token[i] else 0.0
        if j == i - 1 and step[i] == 0.0 < weight[arc]:
            step[i], direct_step[i] = weight[arc], direct[arc]
        else:
            jumps[count], count = arc, count + 1
        arc_splits[i + 1], jump_splits[i + 1] = arc + 1, count
        reach[j // WIDTH] = (i // WIDTH + 1) * WIDTH
        earliest[i // WIDTH] = min(earliest[i // WIDTH], j // WIDTH * WIDTH)
    for node in range(len(log_weight) - arcs):
        ending[WIDTH + node] = np.exp(log_weight[arcs + node])
    for i in range(WIDTH + len(log_weight) - arcs, size):
        arc_splits[i + 1], jump_splits[i + 1] = arcs, count
    for block in range(1, blocks - 1):
        reach[block] = max(reach[block], reach[block - 1], (block + 1) * WIDTH)
        back = blocks - 1 - block
        earliest[back] = min(earliest[back], earliest[back + 1], back * WIDTH)
    return _Chain(
        token, place, arc_splits, step, direct_step, ending, jump_splits, jumps[:count],
        source, target, weight, direct, reach, earliest,
    )  # fmt: skip


@njit(cache=True, nogil=True, inline="always")
def _trim(
    inside: np.ndarray, after: np.ndarray, low: int, high: int, least: float
) -> tuple[int, int]:
    """Narrow the band from both ends to the blocks that hold more than `least`."""
    zero = constant(inside, 0.0)
    while low < high - WIDTH and summed(load(inside, low) + load(after, low)) <= least:
        store(inside, low, zero)
        store(after, low, zero)
        low += WIDTH
    while (
        low < high - WIDTH
        and summed(load(inside, high - WIDTH) + load(after, high - WIDTH)) <= least
    ):
        high -= WIDTH
        store(inside, high, zero)
        store(after, high, zero)
    return low, high


@njit(cache=True, nogil=True, error_model="numpy")
def _forward(
    emission: np.ndarray, chain: _Chain, floor: float
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The total; both states' bands, end to end; each frame's band; each frame's scale.

    `bands[t]` is (low, high, base): node `i` before frame `t` is kept at `base + i`. The last scale
    makes the values of the nodes that end the chain sum to 1.
    """
    _, place, _, step, direct_step, ending, jump_splits, jumps, source, target = chain[:10]
    weight, direct, reach = chain.weight, chain.direct, chain.reach
    frames, size = len(emission), len(place)
    # Room for every node; the pages past what the bands fill are never touched.
    kept_inside, kept_after = np.empty((frames + 1) * size), np.empty((frames + 1) * size)
    bands, scales = np.empty((frames + 1, 3), np.int64), np.empty(frames + 1)
    inside, after, jumped = np.zeros(size), np.zeros(size), np.zeros(size)
    after[WIDTH], zero = 1.0, constant(inside, 0.0)
    low, high, used, mass = WIDTH, 2 * WIDTH, 0, 1.0
    for t in range(frames + 1):
        bands[t, 0], bands[t, 1], bands[t, 2] = low, high, used - low
        for i in range(low, high, WIDTH):
            store(kept_inside, used, load(inside, i))
            store(kept_after, used, load(after, i))
            used += WIDTH
        if t == frames:
            break
        high, row, sums = reach[high // WIDTH - 1], emission[t], zero
        scale = scales[t] = 1.0 / mass
        for k in range(jump_splits[low], jump_splits[high]):
            arc = jumps[k]
            jumped[target[arc]] += (
                weight[arc] * after[source[arc]] + direct[arc] * inside[source[arc]]
            )
        # Downwards, so that a node's source still holds the last frame's values.
        for i in range(high - WIDTH, low - 1, -WIDTH):
            stepped = load(step, i) * load(after, i - 1) + load(direct_step, i) * load(
                inside, i - 1
            )
            held = (load(inside, i) + load(jumped, i) + stepped) * gather(row, place, i) * scale
            idle = (load(inside, i) + load(after, i)) * (row[0] * scale)
            store(inside, i, held)
            store(after, i, idle)
            store(jumped, i, zero)
            sums += held + idle
        mass = summed(sums)
        low, high = _trim(inside, after, low, high, mass * floor)

    total = mass = 0.0
    for i in range(low, high):
        mass += (inside[i] + after[i]) * ending[i]
    scales[frames] = 1.0 / mass
    for scale in scales:
        total -= np.log(scale)
    return total, kept_inside[:used], kept_after[:used], bands, scales


@njit(cache=True, nogil=True, error_model="numpy")
def _backward(
    emission: np.ndarray,
    chain: _Chain,
    floor: float,
    came_inside: np.ndarray,
    came_after: np.ndarray,
    bands: np.ndarray,
    scales: np.ndarray,
    occupancy: np.ndarray,
    keep: bool,
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """Whether both directions agreed, the counts of jumps and ends, and the trellis.

    The trellis state of a node that is kept at `k` is `2 * k` inside its token, and then the blank.
    """
    token, place, arc_splits, step, direct_step, ending, jump_splits, jumps, source, target = chain[
        :10
    ]
    weight, direct, earliest = chain.weight, chain.direct, chain.earliest
    frames, size, ends = len(emission), len(token), len(source)
    counts, most = np.zeros(ends + size), 3 * size + 2 * ends  # the most arcs in one frame
    arcs, posterior, used = np.empty((most, COLUMNS), np.int32), np.empty(most), 0
    # A forward value times a backward one of the same frame, times `norm`, is a posterior.
    first, last, base, norm = bands[frames, 0], bands[frames, 1], bands[frames, 2], scales[frames]
    for i in range(first, last):
        for state, came in enumerate((came_inside[base + i], came_after[base + i])):
            share, origin = came * ending[i] * norm, ends + i - WIDTH
            counts[origin] += share
            link = frames, 2 * (base + i) + state, 2 * len(came_inside)
            used = _record(arcs, posterior, used, share * keep, link, -1, origin)

    inside, after, entering, shares = ending.copy(), ending.copy(), np.zeros(size), np.empty(WIDTH)
    low, high = _trim(inside, after, WIDTH, size - WIDTH, 0.0)
    mass, zero = ending.sum(), constant(inside, 0.0)
    for t in range(frames - 1, -1, -1):
        row, scale, blanks, tokens = emission[t], 1.0 / mass, zero, zero
        blank, later, later_norm = row[0] * scale, base, norm
        both_low, both_high = max(low, first), min(high, last)
        first, last, base, norm = bands[t, 0], bands[t, 1], bands[t, 2], norm * scales[t] * mass
        for i in range(low, high, WIDTH):
            store(entering, i, load(inside, i) * gather(row, place, i) * scale)
        if keep and used + most > len(posterior):
            arcs, posterior = reserve(arcs, posterior, used + most)

        for block in range(both_low, both_high, WIDTH):
            reading = load(came_inside, later + block) * load(inside, block) * later_norm
            waiting = load(came_after, later + block) * load(after, block) * later_norm
            tokens, blanks = tokens + reading, blanks + waiting
            if summed(reading + waiting) <= NEGLIGIBLE:
                continue
            store(shares, 0, reading)
            for k in range(WIDTH):
                occupancy[t, place[np.uint64(block + k)]] += shares[k]
            for i in range(block, block + WIDTH * keep):
                there, idle = 2 * (later + i), after[i] * blank * norm
                if first <= i < last:
                    here, held = 2 * (base + i), came_inside[base + i]
                    share = held * entering[i] * norm
                    used = _record(arcs, posterior, used, share, (t, here, there), token[i], -1)
                    used = _record(arcs, posterior, used, held * idle, (t, here, there + 1), 0, -1)
                    share = came_after[base + i] * idle
                    used = _record(arcs, posterior, used, share, (t, here + 1, there + 1), 0, -1)
                for arc in range(arc_splits[i], arc_splits[i + 1]):
                    if first <= source[arc] < last:
                        at, onward = base + source[arc], entering[i] * norm
                        for state, came in enumerate(
                            (came_inside[at] * direct[arc], came_after[at] * weight[arc])
                        ):
                            link = t, 2 * at + state, there
                            used = _record(
                                arcs, posterior, used, came * onward, link, token[i], arc
                            )
        occupancy[t, 0] = summed(blanks)
        if not abs(summed(blanks + tokens) - 1.0) < _AGREEMENT:
            return False, counts, arcs, posterior

        jumping, low, sums = (
            range(jump_splits[low], jump_splits[high]),
            earliest[low // WIDTH],
            zero,
        )
        for i in range(low, high, WIDTH):
            ahead, resting = load(entering, i + 1), load(after, i) * blank
            from_inside = load(entering, i) + resting + load(direct_step, i + 1) * ahead
            from_after = resting + load(step, i + 1) * ahead
            store(inside, i, from_inside)
            store(after, i, from_after)
            sums += from_inside + from_after
        mass = summed(sums)
        for k in jumping:
            arc = jumps[k]
            j, going = source[arc], entering[target[arc]]
            inside[j] += direct[arc] * going
            after[j] += weight[arc] * going
            mass += weight[arc] * going
            if first <= j < last:
                came = came_inside[base + j] * direct[arc] + came_after[base + j] * weight[arc]
                counts[arc] += came * going * norm
        for i in range(low, high, WIDTH):
            store(entering, i, zero)
        low, high = _trim(inside, after, low, high, mass * floor)
    return True, counts, arcs[:used], posterior[:used]


@njit(cache=True, nogil=True)
def _count_steps(chain: _Chain, counts: np.ndarray) -> None:
    """A node is entered as often as it is left, which gives each step's count from the others."""
    source, target, ends = chain.source, chain.target, len(chain.source)
    balance, is_step = np.zeros(len(chain.token)), np.ones(ends, np.bool_)
    for arc in chain.jumps:
        is_step[arc] = False
        balance[source[arc]] += counts[arc]
        balance[target[arc]] -= counts[arc]
    for arc in range(ends - 1, -1, -1):
        if is_step[arc]:
            counts[arc] = balance[target[arc]] + counts[ends + target[arc] - WIDTH]
            balance[source[arc]] += counts[arc]


@njit(cache=True, nogil=True)
def _record(
    arcs: np.ndarray,
    posterior: np.ndarray,
    used: int,
    share: float,
    link: tuple[int, int, int],
    token: int,
    origin: int,
) -> int:
    """Add an arc unless it is negligible. `link` is its frame, source and target."""
    if not share > NEGLIGIBLE:
        return used
    put(arcs, used, link[0], link[1], link[2], token, max(token, 0) if origin >= 0 else 0, origin)
    posterior[used] = share
    return used + 1
