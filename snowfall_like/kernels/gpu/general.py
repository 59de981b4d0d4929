"""Forward-backward over any graph on a GPU: the kernels. `sweep.py` launches them.

Forwards, a state sums the arcs into it, with `e` the frame's emissions:

    alpha[t + 1, target] = sum of alpha[t, source] * weight * e[t, label]

A final weight is an arc into one more state, the end, and is taken after the last frame.

One scale for a whole frame will not do in float32: a state that is 1e-38 behind can still win, as
the graph may let no other go on. So every state is rescaled at every frame, by its own power of 2.
A *wide* number holds a float32 mantissa in [1, 2) in its low half and a biased exponent in its high
half. Wide numbers compare as integers, 0 is zero, and summing them takes no `exp` or `log`.

Backwards, a state hands its posterior back along the arcs into it, to each the `share` that it gave
of alpha. These numbers are at most 1, so they need no scale, and most states have none to hand on.

For the gradient of an expected cost, `cost_so_far` is the mean cost of the paths into a state, and
a state's `gradient` is its posterior times (the mean cost of the paths through it - that of all):

    arc's gradient = share * (gradient[target] + posterior[target] * excess)
    excess         = cost_so_far[source] + the arc's cost - cost_so_far[target]

A program works on a tile of `SLOTS` slots at a time. A tile holds states of like in-degree, each
with a width of 1, 16 or all the slots, for `LANES` utterances that share the graph.

No program ever waits for another. Either one program has all of its utterances' tiles and takes
them through many frames, with a barrier after each, or a launch is one frame.
"""

# Triton reads annotations as argument types, and infers those that are left out.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from snowfall_like.kernels.gpu.launch import kernel

SLOTS = tl.constexpr(512)
MIDDLE_WIDTH = tl.constexpr(16)
# The arcs that a slot loads at once, so that their waits for memory overlap.
DEPTH = tl.constexpr(4)
# Three exponents of zero still add up within 32 bits.
BIAS = tl.constexpr(1 << 29)
ONE = tl.constexpr(1 << 61 | 0x3F800000)
NEGLIGIBLE_POSTERIOR = tl.constexpr(1e-15)

# The columns of `tiles`, `states` and `arcs`.
FIRST_ROW, LAST_ROW, LOG_WIDTH, DEGREE = (tl.constexpr(column) for column in range(4))
STATE, FIRST_ARC, LAST_ARC = (tl.constexpr(column) for column in range(3))
SOURCE, LABEL, ONSET = (tl.constexpr(column) for column in range(3))


@triton.jit
def _split(wide):
    return wide.to(tl.int32).to(tl.float32, bitcast=True), (wide >> 32).to(tl.int32) - BIAS


@triton.jit
def _join(mantissa, exponent):
    bits = mantissa.to(tl.int32, bitcast=True)
    biased = exponent + (bits >> 23) - 127 + BIAS
    wide = (biased.to(tl.int64) << 32) | ((bits & 0x7FFFFF) | 0x3F800000).to(tl.int64)
    return tl.where((mantissa > 0) & (biased > 0), wide, 0)


@triton.jit
def _power_of_2(exponent):
    """For an exponent of at most 0. It is exact, or 0 under float32's range."""
    return (tl.maximum(exponent + 127, 0) << 23).to(tl.float32, bitcast=True)


@triton.jit
def _tiles_at(t, tile_splits, graph, lengths, LANES: tl.constexpr):
    """This program's first tile, the graph's first, which is the end state's, and its limit."""
    end_tile = tl.load(tile_splits + graph)
    skip = end_tile * 0 + 1
    for lane in tl.static_range(LANES):
        skip = tl.where(tl.load(lengths + tl.program_id(1) * LANES + lane) == t, 0, skip)
    return end_tile + skip + tl.program_id(0), end_tile, tl.load(tile_splits + graph + 1)


@triton.jit
def _slots(tiles, tile, states, awake, LANES: tl.constexpr):
    """Each slot's state, first and last arc, whether it leads its state's slots, and the width."""
    place, log_width = tl.arange(0, SLOTS) // LANES, tl.load(tiles + 4 * tile + LOG_WIDTH)
    width = tl.full([], 1, tl.int32) << log_width
    row, column = tl.load(tiles + 4 * tile + FIRST_ROW) + (place >> log_width), place & (width - 1)
    awake &= row < tl.load(tiles + 4 * tile + LAST_ROW)
    state = tl.load(states + 3 * row + STATE, awake, 0)
    first_arc = tl.load(states + 3 * row + FIRST_ARC, awake, 0) + column
    last_arc = tl.load(states + 3 * row + LAST_ARC, awake, 0)
    return state * LANES, first_arc, last_arc, awake & (column == 0), width


@triton.jit
def _terms(arc, valid, arcs, weights, alpha, emissions, reads, LANES):
    """Where each of (DEPTH, SLOTS) arcs comes from, its label, and its term of the sum."""
    source = tl.load(arcs + 3 * arc + SOURCE, valid, 0) * LANES
    label = tl.load(arcs + 3 * arc + LABEL, valid, 0)
    mantissa, exponent = _split(tl.load(alpha[None, :] + source, valid, 0))
    weight, weight_exponent = _split(tl.load(weights + arc, valid, 0))
    emission, emission_exponent = _split(tl.load(emissions[None, :] + label, valid & reads, ONE))
    exponent = tl.maximum(exponent + weight_exponent + emission_exponent, -BIAS)
    return source, label, mantissa * weight * emission, exponent


@triton.jit
def _arc_costs(arc, valid, arcs, source, cost_so_far, costs, reads, cost_column):
    """The mean cost of the paths up to and with each arc."""
    label = tl.load(arcs + 3 * arc + cost_column, valid, 0)
    own = tl.load(costs[None, :] + label, valid & reads, 0.0)
    return tl.load(cost_so_far[None, :] + source, valid, 0.0) + own


@triton.jit
def _across_slots(mantissa, exponent, cost, WIDTH: tl.constexpr, LANES: tl.constexpr):
    """Give each of a state's slots the sum of them all."""
    shape: tl.constexpr = (SLOTS // WIDTH // LANES, WIDTH, LANES)
    exponent = tl.reshape(exponent, shape)
    top = tl.max(exponent, 1, keep_dims=True)
    scale = _power_of_2(exponent - top)
    mantissa = tl.sum(tl.reshape(mantissa, shape) * scale, 1, keep_dims=True)
    cost = tl.sum(tl.reshape(cost, shape) * scale, 1, keep_dims=True)
    return (
        tl.reshape(tl.broadcast_to(mantissa, shape), [SLOTS]),
        tl.reshape(tl.broadcast_to(top, shape), [SLOTS]),
        tl.reshape(tl.broadcast_to(cost, shape), [SLOTS]),
    )


@kernel
def forward_kernel(
    tile_splits, tiles, states, arcs, weights, emissions, costs, lengths, alpha, cost_so_far,
    log2_totals,
    first, last, base, frames, size, room, graph_step, cost_column, LANES: tl.constexpr,
):  # fmt: skip
    """Take frames `first` up to `last`. The grid is (programs, groups of `LANES` utterances).

    `alpha` and `cost_so_far` are (rows, groups, room, LANES), and row 0 comes before frame `base`.
    `cost_column` is the column of `arcs` that indexes the `costs`, or 0 if there are none.
    """
    group, groups = tl.program_id(1).to(tl.int64), tl.num_programs(1).to(tl.int64)
    lane = tl.arange(0, SLOTS) % LANES
    n, row_size = group * LANES + lane, groups * room * LANES
    length = tl.load(lengths + n)
    t, stop = first, tl.minimum(last, tl.max(length, 0) + 1)
    while t < stop:
        now, frame = (t - base) * row_size + group * room * LANES + lane, (n * frames + t) * size
        tile, end_tile, tile_limit = _tiles_at(t, tile_splits, group * graph_step, lengths, LANES)
        while tile < tile_limit:
            reads = tl.broadcast_to(tile, [SLOTS]) != end_tile
            awake = tl.where(reads, t < length, t == length)
            state, first_arc, last_arc, leads, width = _slots(tiles, tile, states, awake, LANES)
            mantissa, cost = tl.zeros([SLOTS], tl.float32), tl.zeros([SLOTS], tl.float32)
            exponent = tl.full([SLOTS], -BIAS, tl.int32)
            done, degree = tile * 0, tl.load(tiles + 4 * tile + DEGREE)
            while done < degree:
                arc = first_arc[None, :] + done + tl.arange(0, DEPTH)[:, None] * width
                valid = arc < last_arc[None, :]
                source, _, terms, exponents = _terms(
                    arc, valid, arcs, weights, alpha + now, emissions + frame, reads, LANES
                )
                top = tl.maximum(exponent, tl.max(exponents, 0))
                terms *= _power_of_2(exponents - top[None, :])
                scale = _power_of_2(exponent - top)
                mantissa, exponent = mantissa * scale + tl.sum(terms, 0), top
                if cost_column != 0:
                    terms *= _arc_costs(
                        arc, terms > 0, arcs, source, cost_so_far + now, costs + frame, reads,
                        cost_column,
                    )  # fmt: skip
                    cost = cost * scale + tl.sum(terms, 0)
                done += DEPTH * width
            if width == MIDDLE_WIDTH:
                mantissa, exponent, cost = _across_slots(
                    mantissa, exponent, cost, MIDDLE_WIDTH, LANES
                )
            elif width > MIDDLE_WIDTH:
                mantissa, exponent, cost = _across_slots(
                    mantissa, exponent, cost, SLOTS // LANES, LANES
                )

            value = _join(mantissa, exponent)
            tl.store(alpha + now + row_size + state, value, leads)
            mantissa = tl.where(value > 0, mantissa, 1.0)
            if cost_column != 0:
                tl.store(cost_so_far + now + row_size + state, cost / mantissa, leads)
            if tile == end_tile:
                log2_total = exponent.to(tl.float64) + tl.log2(mantissa).to(tl.float64)
                tl.store(log2_totals + n, log2_total, leads & (value > 0))
            tile += tl.num_programs(0)
        tl.debug_barrier()
        t += 1


@triton.jit
def _add(sums, values, where):
    # Sums are float64: millions of small terms reach them, in an order that must not show.
    tl.atomic_add(sums, values.to(tl.float64), where, sem="relaxed")


@kernel
def backward_kernel(
    tile_splits, tiles, states, arcs, weights, emissions, costs, lengths, alpha, cost_so_far,
    posteriors, gradients, by_token, by_onset, by_arc, arc_step, with_arcs,
    first, last, base, frames, size, room, graph_step, cost_column, LANES: tl.constexpr,
):  # fmt: skip
    """Take the same frames in reverse, adding up arcs' posteriors, or with a cost their gradients.

    The states' `posteriors` and `gradients` are (2, groups, room, LANES), for even and odd frames.
    A frame adds to one of the two, and reads and clears the other.
    """
    group, groups = tl.program_id(1).to(tl.int64), tl.num_programs(1).to(tl.int64)
    lane = tl.arange(0, SLOTS) % LANES
    n, row_size = group * LANES + lane, groups * room * LANES
    length, own = tl.load(lengths + n), group * room * LANES + lane
    t = tl.minimum(last - 1, tl.max(length, 0))
    while t >= first:
        now, frame = (t - base) * row_size + own, (n * frames + t) * size
        earlier, later = t % 2 * row_size + own, (t + 1) % 2 * row_size + own
        tile, end_tile, tile_limit = _tiles_at(t, tile_splits, group * graph_step, lengths, LANES)
        while tile < tile_limit:
            reads = tl.broadcast_to(tile, [SLOTS]) != end_tile
            awake = tl.where(reads, t < length, t == length)
            state, first_arc, last_arc, leads, width = _slots(tiles, tile, states, awake, LANES)
            has_arcs = first_arc < last_arc
            posterior = tl.load(posteriors + later + state, has_arcs, 0.0, volatile=True)
            posterior = tl.where(reads, posterior.to(tl.float32), has_arcs.to(tl.float32))
            if tl.max(posterior, 0) > 0:
                visited = posterior > 0
                whole, whole_exponent = _split(tl.load(alpha + now + row_size + state, visited, 0))
                visited &= whole > 0
                reciprocal = 1 / tl.maximum(whole, 1.0)
                costed = tl.where(cost_column != 0, visited, False)
                gradient = tl.load(gradients + later + state, costed, 0.0, volatile=True)
                gradient = gradient.to(tl.float32)
                mean = tl.load(cost_so_far + now + row_size + state, costed, 0.0)
                # All of a state's slots must have read it before one of them clears it.
                tl.debug_barrier()
                tl.store(posteriors + later + state, 0.0, leads & visited)
                tl.store(gradients + later + state, 0.0, leads & costed)

                done, degree = tile * 0, tl.load(tiles + 4 * tile + DEGREE)
                while done < degree:
                    arc = first_arc[None, :] + done + tl.arange(0, DEPTH)[:, None] * width
                    valid = (arc < last_arc[None, :]) & visited[None, :]
                    source, label, terms, exponents = _terms(
                        arc, valid, arcs, weights, alpha + now, emissions + frame, reads, LANES
                    )
                    behind = tl.minimum(exponents - whole_exponent[None, :], 0)
                    share = terms * _power_of_2(behind) * reciprocal[None, :]
                    result = share * posterior[None, :]
                    taken = result > NEGLIGIBLE_POSTERIOR
                    _add(posteriors + earlier[None, :] + source, result, taken)
                    if cost_column != 0:
                        excess = -mean[None, :] + _arc_costs(
                            arc, taken, arcs, source, cost_so_far + now, costs + frame, reads,
                            cost_column,
                        )  # fmt: skip
                        result = share * gradient[None, :] + result * excess
                        _add(gradients + earlier[None, :] + source, result, taken)
                    else:
                        onset = tl.load(arcs + 3 * arc + ONSET, taken, 0)
                        _add(by_onset + frame[None, :] + onset, result, taken & reads)
                    _add(by_token + frame[None, :] + label, result, taken & reads)
                    if with_arcs != 0:
                        _add(by_arc + n[None, :] * arc_step + arc, result, taken)
                    done += DEPTH * width
            tile += tl.num_programs(0)
        tl.debug_barrier()
        t -= 1
