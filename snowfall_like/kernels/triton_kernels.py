"""Forward-backward and expected cost on a GPU, for the numerator and the denominator alike.

Both are graphs of token nodes under the CTC topology, with the recursion of `numerator.py`. One
program takes one utterance through all its frames, so nothing returns to the host. Values are
logarithms in double precision, which needs no rescaling and is exact for any scores. With a cost,
each value has beside it the expected cost of its paths, for the formula of `trellis.py`.

A frame's values pass to the next through memory, with a barrier between frames. Arcs are rows of
`width` entries for each node, padded with the weight `NEVER`.
"""

# Triton reads annotations as argument types, and infers those that are left out.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

# Stands for log 0. Being finite, it cannot turn into NaN.
NEVER = tl.constexpr(-1e30)
# The planes of the forward values: in the token, in the blank after it, their sum, and the mass
# that entered the token at the last frame, before its emission.
INSIDE, AFTER, EITHER, ENTERED = (tl.constexpr(plane) for plane in range(4))


@triton.jit
def _merge(left, left_cost, right, right_cost):
    """The log-sum of two masses, and their mean cost."""
    top = tl.maximum(left, right)
    p, q = tl.exp(left - top), tl.exp(right - top)
    return top + tl.log(p + q), (p * left_cost + q * right_cost) / (p + q)


@triton.jit
def _merge_rows(so_far, so_far_cost, masses, costs):
    top = tl.max(masses, 1)
    shares = tl.exp(masses - top[:, None])
    total = tl.sum(shares, 1)
    return _merge(so_far, so_far_cost, top + tl.log(total), tl.sum(shares * costs, 1) / total)


@triton.jit
def _cost(pointer, WITH_COST: tl.constexpr):
    return tl.load(pointer) if WITH_COST else tl.zeros(pointer.shape, tl.float64)


@triton.jit
def forward_kernel(
    scores, cost, lengths, tokens, sources, weights, alpha, spent,
    frames, size, nodes, width, graph_stride, stay_label,
    WITH_COST: tl.constexpr, NODES: tl.constexpr, ARCS: tl.constexpr,
):  # fmt: skip
    """Fill `alpha` and `spent`, (N, frames + 1, 4, nodes), from their first frames.

    `sources` holds `plane * nodes + node`. `graph_stride` is 0 when all share one graph.
    `stay_label` is 1 if a repeat is charged as its token and 0 if as blank.
    """
    n = tl.program_id(0).to(tl.int64)
    length = tl.load(lengths + n)
    graph = n * graph_stride * nodes
    t = length * 0
    while t < length:
        frame = (n * frames + t) * size
        now = (n * (frames + 1) + t) * 4 * nodes
        for first in range(0, nodes, NODES):
            i = first + tl.arange(0, NODES)
            token = tl.load(tokens + graph + i)
            entered = tl.full([NODES], NEVER, tl.float64)
            entered_cost = tl.zeros([NODES], tl.float64)
            for column in range(0, width, ARCS):
                arc = (graph + i[:, None]) * width + column + tl.arange(0, ARCS)[None, :]
                source = now + tl.load(sources + arc)
                masses = tl.load(alpha + source) + tl.load(weights + arc)
                entered, entered_cost = _merge_rows(
                    entered, entered_cost, masses, _cost(spent + source, WITH_COST)
                )
            entered_cost += _cost(cost + frame + token, WITH_COST)

            here = now + i
            stayed_cost = _cost(spent + here + INSIDE * nodes, WITH_COST)
            stayed_cost += _cost(cost + frame + token * stay_label, WITH_COST)
            inside, inside_cost = _merge(
                entered, entered_cost, tl.load(alpha + here + INSIDE * nodes), stayed_cost
            )
            inside += tl.load(scores + frame + token)
            after = tl.load(alpha + here + EITHER * nodes) + tl.load(scores + frame)
            after_cost = _cost(spent + here + EITHER * nodes, WITH_COST) + _cost(
                cost + frame + token * 0, WITH_COST
            )
            either, either_cost = _merge(inside, inside_cost, after, after_cost)

            there = here + 4 * nodes
            tl.store(alpha + there + INSIDE * nodes, inside)
            tl.store(alpha + there + AFTER * nodes, after)
            tl.store(alpha + there + EITHER * nodes, either)
            tl.store(alpha + there + ENTERED * nodes, entered)
            if WITH_COST:
                tl.store(spent + there + INSIDE * nodes, inside_cost)
                tl.store(spent + there + AFTER * nodes, after_cost)
                tl.store(spent + there + EITHER * nodes, either_cost)
                tl.store(spent + there + ENTERED * nodes, entered_cost)
        tl.debug_barrier()
        t += 1


@triton.jit
def _result(log_posterior, excess_cost, WITH_COST: tl.constexpr):
    """An arc's posterior, or with a cost its gradient."""
    value = tl.exp(log_posterior)
    if WITH_COST:
        value *= excess_cost
    return value


@triton.jit
def backward_kernel(
    scores, cost, lengths, tokens, targets, planes, weights, alpha, spent, totals, expected,
    beta, owed, by_token, by_onset, by_arc,
    frames, size, nodes, width, graph_stride, stay_label,
    WITH_COST: tl.constexpr, WITH_ARCS: tl.constexpr, NODES: tl.constexpr, ARCS: tl.constexpr,
):  # fmt: skip
    """Add posteriors, or the cost's gradients, to `by_token`, `by_onset` and `by_arc`.

    `beta` and `owed` are (N, 2, 2, nodes): odd and even frames, INSIDE and AFTER. All start at
    the final weights. `planes` says whether an arc leaves from EITHER state or only from AFTER.
    """
    n = tl.program_id(0).to(tl.int64)
    graph = n * graph_stride * nodes
    total, mean = tl.load(totals + n), tl.load(expected + n)
    t = tl.load(lengths + n) - 1
    t = tl.where(total > NEVER / 2, t, -1)
    while t >= 0:
        frame = (n * frames + t) * size
        now = (n * (frames + 1) + t) * 4 * nodes
        later, earlier = (n * 2 + (t + 1) % 2) * 2 * nodes, (n * 2 + t % 2) * 2 * nodes
        for first in range(0, nodes, NODES):
            i = first + tl.arange(0, NODES)
            token = tl.load(tokens + graph + i)
            here = now + i
            reading = tl.load(scores + frame + token) + tl.load(beta + later + INSIDE * nodes + i)
            reading_cost = _cost(owed + later + INSIDE * nodes + i, WITH_COST)
            staying_cost = reading_cost + _cost(cost + frame + token * stay_label, WITH_COST)
            after = tl.load(scores + frame) + tl.load(beta + later + AFTER * nodes + i)
            after_cost = _cost(owed + later + AFTER * nodes + i, WITH_COST) + _cost(
                cost + frame + token * 0, WITH_COST
            )

            at = here + (4 + ENTERED) * nodes
            excess = _cost(spent + at, WITH_COST) + reading_cost - mean
            begun = _result(tl.load(alpha + at) + reading - total, excess, WITH_COST)
            at = here + INSIDE * nodes
            excess = _cost(spent + at, WITH_COST) + staying_cost - mean
            stayed = _result(tl.load(alpha + at) + reading - total, excess, WITH_COST)
            at = here + EITHER * nodes
            excess = _cost(spent + at, WITH_COST) + after_cost - mean
            blank = _result(tl.load(alpha + at) + after - total, excess, WITH_COST)
            tl.atomic_add(by_token + frame + token, begun + stayed, sem="relaxed")
            tl.atomic_add(by_token + frame, tl.sum(blank, 0), sem="relaxed")
            tl.atomic_add(by_onset + frame + token, begun, sem="relaxed")
            tl.atomic_add(by_onset + frame, tl.sum(blank + stayed, 0), sem="relaxed")

            inside, inside_cost = _merge(reading, staying_cost, after, after_cost)
            for column in range(0, width, ARCS):
                arc = (graph + i[:, None]) * width + column + tl.arange(0, ARCS)[None, :]
                target, plane = tl.load(targets + arc), tl.load(planes + arc)
                read = frame + tl.load(tokens + graph + target)
                masses = (
                    tl.load(weights + arc)
                    + tl.load(scores + read)
                    + tl.load(beta + later + INSIDE * nodes + target)
                )
                costs = _cost(cost + read, WITH_COST) + _cost(
                    owed + later + INSIDE * nodes + target, WITH_COST
                )
                after, after_cost = _merge_rows(after, after_cost, masses, costs)
                inside, inside_cost = _merge_rows(
                    inside, inside_cost, tl.where(plane == EITHER, masses, NEVER), costs
                )
                if WITH_ARCS:
                    origin = here[:, None] + plane * nodes
                    arc_excess = _cost(spent + origin, WITH_COST) + costs - mean
                    taken = _result(tl.load(alpha + origin) + masses - total, arc_excess, WITH_COST)
                    tl.atomic_add(by_arc + arc, taken, sem="relaxed")

            tl.store(beta + earlier + INSIDE * nodes + i, inside)
            tl.store(beta + earlier + AFTER * nodes + i, after)
            if WITH_COST:
                tl.store(owed + earlier + INSIDE * nodes + i, inside_cost)
                tl.store(owed + earlier + AFTER * nodes + i, after_cost)
        tl.debug_barrier()
        t -= 1
