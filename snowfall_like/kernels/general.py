"""Forward-backward over any graph without epsilons, for eight utterances at a time.

With `w` an arc's probability and `e` what it reads of frame `t`, over the arcs from `r` to `s`:

    alpha[t + 1, s] = scale[t] * sum of alpha[t, r] * w * e  +  leak
    beta[t, r]      = scale[t] * sum of w * e * beta[t + 1, s]

`scale[t]` is one over the sum of `alpha[t]`. At the last frame `beta` is scaled so that alpha times
beta sums to 1, and it then does at every frame: `alpha * w * e * scale * beta` is a posterior.

In a general graph a state far below the frame's best may lie on the only good path, so it must not
round to zero. The tiny `leak` into every state prevents that, and can only add to the total. What
it added is `leak` times the sum of all betas. Where that is not negligible the sweep says so, and
the caller turns to `logarithmic.py`, which is exact for any scores.

The forward values are kept only at every √T-th frame, and worked out again a stretch at a time.

For the gradient of an expected cost, the same code runs on dual numbers with `e * cost` as the
derivative of `e`. That gives the derivative of the posteriors along the cost, which equals the
gradient wanted, as both are the second derivative of the log total.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.lanes import WIDTH, constant, inverse, load, store
from snowfall_like.kernels.simd import aligned_zeros

_LEAK, _NEGLIGIBLE = 1e-140, 1e-12
_KEPT_WHOLE_BYTES = 1 << 21


class Layout(NamedTuple):
    """The arcs by destination, in groups that read the same label and agree in their onset."""

    state_groups: np.ndarray  # the groups into state s are state_groups[s]:state_groups[s + 1]
    group_arcs: np.ndarray  # likewise the arcs of a group
    group_kind: np.ndarray
    sources: np.ndarray
    order: np.ndarray  # where each arc stands in the graph
    labels: np.ndarray  # of each kind of group
    onsets: np.ndarray

    @classmethod
    def of(
        cls,
        sources: np.ndarray,
        destinations: np.ndarray,
        labels: np.ndarray,
        onsets: np.ndarray,
        states: int,
    ) -> "Layout":
        keys = (destinations.astype(np.int64) << 16) + 2 * labels.astype(np.int64) + onsets
        order = np.argsort(keys, kind="stable")
        keys, firsts = np.unique(keys[order], return_index=True)
        kinds, group_kind = np.unique(keys & 0xFFFF, return_inverse=True)
        groups = np.searchsorted(keys >> 16, np.arange(states + 1))
        indices = groups, np.append(firsts, len(order)), group_kind, sources[order]
        a, b, c, d = (array.astype(np.uint32) for array in indices)
        return cls(a, b, c, d, order, kinds // 2, kinds % 2 > 0)


class Sweep(NamedTuple):
    """For one utterance: posteriors, or with a cost its gradient."""

    total: float
    by_kind: np.ndarray  # (T, kinds of the layout)
    by_arc: np.ndarray  # for each arc of the graph and then each final state; empty unless asked


def general_sweep(
    scores: Sequence[np.ndarray],
    layout: Layout,
    weights: np.ndarray,
    count_arcs: bool,
    costs: Sequence[np.ndarray] | None = None,
) -> list[Sweep | None]:
    """Up to `WIDTH` utterances' (T, V) `scores`. None stands for one whose sum is not certain.

    `weights` has each arc's score and then each state's final score. A cost is (T, kinds).
    """
    arcs, states, kinds = len(layout.order), len(layout.state_groups) - 1, len(layout.labels)
    best_arc, best_end = (part.max(initial=-np.inf) for part in np.split(weights, [arcs]))
    if min(best_arc, best_end) == -np.inf:
        return [None] * len(scores)
    frames, row = max(map(len, scores)), (WIDTH,) if costs is None else (2, WIDTH)

    def rows(count: int) -> np.ndarray:
        return aligned_zeros((count, *row))

    emission, ending = rows(frames * kinds), rows(frames + 1)
    by_frame = emission.reshape(frames, kinds, -1, WIDTH)
    by_frame[:, :, 0], offsets = 1.0, []
    for lane, own in enumerate(scores):
        read = own[:, layout.labels].astype(np.float64)
        best = read.max(1, keepdims=True)
        by_frame[: len(own), :, 0, lane] = read = np.exp(read - best)
        if costs is not None:
            by_frame[: len(own), :, 1, lane] = read * costs[lane]
        ending.reshape(frames + 1, -1)[len(own), lane] = 1.0
        offsets.append(best.sum() + len(own) * best_arc + best_end)

    whole = frames * states * emission[0].nbytes <= _KEPT_WHOLE_BYTES
    stretch = frames if whole else math.isqrt(frames)
    alpha = rows((stretch + 1) * states)
    saved = rows(-(-frames // stretch) * states)
    mass, closing, leaked = rows(frames + 1), rows(frames + 1), rows(1)
    by_arc = rows((arcs + states) * count_arcs)
    _sweep(
        *layout[:4],
        np.exp(weights[layout.order] - best_arc),
        np.exp(weights[arcs:] - best_end),
        *(emission, ending, np.asarray(ending.reshape(frames + 1, -1).any(1)), stretch),
        *(alpha, saved, rows(2 * states), mass, closing, leaked, by_arc),
    )

    results: list[Sweep | None] = []
    for lane, (own, offset) in enumerate(zip(scores, offsets, strict=True)):
        if not leaked.flat[lane] * _LEAK < _NEGLIGIBLE:
            results.append(None)
            continue
        total = np.log(mass.reshape(frames + 1, -1)[: len(own), lane]).sum()
        total += np.log(closing[len(own)].flat[lane]) + offset
        counts = by_arc.reshape(-1, math.prod(row))[:, lane - WIDTH].copy()
        if count_arcs:
            counts[layout.order] = counts[:arcs].copy()
        results.append(Sweep(total, by_frame[: len(own), :, -1, lane], counts))
    return results


@njit(cache=True, nogil=True)
def _sweep(
    state_groups: np.ndarray,
    group_arcs: np.ndarray,
    group_kind: np.ndarray,
    sources: np.ndarray,
    weight: np.ndarray,
    final: np.ndarray,
    emission: np.ndarray,
    ending: np.ndarray,
    any_ending: np.ndarray,
    stretch: int,
    alpha: np.ndarray,
    saved: np.ndarray,
    beta: np.ndarray,
    mass: np.ndarray,
    closing: np.ndarray,
    leaked: np.ndarray,
    by_arc: np.ndarray,
) -> None:
    """`emission` is overwritten by the posteriors. `ending[t]` is 1 in the lanes of length `t`."""
    states, frames = len(final), len(ending) - 1
    kinds, stretches = len(emission) // frames, len(saved) // states
    zero, leak = constant(alpha, 0.0), constant(alpha, _LEAK)
    store(saved, 0, constant(alpha, 1.0))
    store(mass, 0, constant(alpha, 1.0))
    visits = np.zeros_like(emission[:kinds])
    # Forwards through all stretches, and then, from the last, through each again and back.
    for turn in range(2 * stretches - 1):
        which = min(turn, 2 * stretches - 2 - turn)
        first, last = which * stretch, min((which + 1) * stretch, frames)
        for s in range(states):
            store(alpha, s, load(saved, which * states + s))
        for t in range(first, last):
            here, scale, total = (t - first) * states, inverse(load(mass, t)), zero
            for s in range(states):
                value = zero
                for group in range(state_groups[s], state_groups[s + 1]):
                    came = zero
                    for arc in range(group_arcs[group], group_arcs[group + np.uint32(1)]):
                        came += load(alpha, here + sources[arc]) * weight[arc]
                    value += came * load(emission, t * kinds + group_kind[group])
                value = value * scale + leak
                store(alpha, here + states + s, value)
                total += value
            store(mass, t + 1, total)
            if any_ending[t + 1]:
                total = zero
                for s in range(states):
                    total += load(alpha, here + states + s) * final[s]
                store(closing, t + 1, total)
        if turn < stretches - 1:
            for s in range(states):
                store(saved, (which + 1) * states + s, load(alpha, (last - first) * states + s))
            continue

        for t in range(last - 1, first - 1, -1):
            here, scale = (t - first) * states, inverse(load(mass, t))
            later, now = (t + 1) % 2 * states, t % 2 * states
            if any_ending[t + 1]:
                norm = load(ending, t + 1) * inverse(load(closing, t + 1))
                for s in range(states):
                    store(beta, later + s, load(beta, later + s) + norm * final[s])
                    if len(by_arc):
                        share = load(alpha, here + states + s) * norm * final[s]
                        store(by_arc, len(weight) + s, load(by_arc, len(weight) + s) + share)
            total = load(leaked, 0)
            for s in range(states):
                rest = load(beta, later + s)
                total += rest
                # Starting from the leak keeps the sums off denormal numbers, which are slow.
                store(beta, later + s, leak)
                for group in range(state_groups[s], state_groups[s + 1]):
                    kind, came = group_kind[group], zero
                    going = load(emission, t * kinds + kind) * scale * rest
                    arcs = range(group_arcs[group], group_arcs[group + np.uint32(1)])
                    for arc in arcs:
                        source, factor = sources[arc], weight[arc]
                        came += load(alpha, here + source) * factor
                        store(beta, now + source, load(beta, now + source) + going * factor)
                    store(visits, kind, load(visits, kind) + came * going)
                    if len(by_arc):
                        for arc in arcs:
                            share = load(alpha, here + sources[arc]) * going * weight[arc]
                            store(by_arc, arc, load(by_arc, arc) + share)
            store(leaked, 0, total)
            for k in range(kinds):
                store(emission, t * kinds + k, load(visits, k))
                store(visits, k, zero)
