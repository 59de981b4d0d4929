"""Launches the kernels of `general.py`. Nothing here reads from the device."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from snowfall_like.kernels.gpu import general as kernels
from snowfall_like.kernels.gpu.layout import Layout

WARPS = kernels.SLOTS.value // 32
# Enough to fill any GPU several times over. Past this, a program takes several tiles.
_MOST_PROGRAMS = 2048
# Past this, only every so many frames' forward values are kept, and the rest are computed again.
_TRELLIS_BYTES = 4 * 2**30
_BIAS = kernels.BIAS.value


class Pruning(NamedTuple):
    beam: float  # on the forward mass, in nats
    min_active: int


class Cost(NamedTuple):
    table: Tensor  # (N, T, V)
    by_onset: bool


class Sums(NamedTuple):
    """Arcs' posteriors, or with a cost the gradients of its expectation. All are float64."""

    totals: Tensor  # (N,)
    by_token: Tensor  # (N, T, V)
    by_onset: Tensor  # to be ignored with a cost
    by_arc: Tensor | None  # (N, arcs) if the graph is shared, else (1, arcs)


def on_device(tensor: Tensor) -> AbstractContextManager:
    """Triton launches on the current GPU, wherever its arguments are."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


def shifted_scores(scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Float64 scores whose best is 0 in each frame, and what that takes from each total."""
    scores = scores.detach().double()
    tops = scores.amax(2).nan_to_num(neginf=0.0)
    within = torch.arange(scores.shape[1], device=scores.device) < lengths[:, None]
    return scores - tops[..., None], tops.masked_fill(~within, 0.0).sum(1)


def sweep(
    scores: Tensor,
    lengths: Tensor,
    layout: Layout,
    weights: Tensor,
    pruning: Pruning | None = None,
    cost: Cost | None = None,
    with_arcs: bool = False,
) -> Sums:
    """Forward and backward over (N, T, V) `scores`, with the log `weights` of the layout's arcs.

    `lengths` is int32, and an utterance of length -1 is skipped.
    """
    count, frames, size = scores.shape
    lanes, groups = layout.lanes, -(-count // layout.lanes)
    shifted, offsets = shifted_scores(scores, lengths)
    lengths = torch.nn.functional.pad(lengths, (0, groups * lanes - count), value=-1)

    # One step more than there are frames takes the final weights.
    row, steps = (groups, layout.room, lanes), frames + 1
    row_bytes = math.prod(row) * (12 if cost else 8)
    span = min(steps, max(_TRELLIS_BYTES // row_bytes, math.isqrt(steps)))
    alpha = scores.new_empty(span + 1, *row, dtype=torch.int64)
    alpha[0].zero_()[:, 0].fill_(kernels.ONE.value)
    cost_so_far = scores.new_empty(alpha.shape if cost else (span + 1, 1), dtype=torch.float32)
    cost_so_far[0].zero_()
    search = alpha.new_zeros((frames + 3, groups * lanes, 3) if pruning else 1)
    log2_totals = shifted.new_full((groups * lanes,), -math.inf)
    posteriors, by_token = shifted.new_zeros(2, *row), shifted.new_zeros(count, frames, size)
    # The kernels leave alone what their options do not call for, so anything can stand in for it.
    gradients = torch.zeros_like(posteriors) if cost else posteriors
    by_onset = by_token if cost else torch.zeros_like(by_token)
    by_arc = shifted.new_zeros(count if layout.shared else 1, len(weights)) if with_arcs else None
    costs = cost.table.float().contiguous() if cost else cost_so_far

    inputs = (*layout[:4], _widen(weights), _widen(shifted), costs, lengths, alpha, cost_so_far)
    outputs = (posteriors, gradients, by_token, by_onset, by_token if by_arc is None else by_arc)
    arc_step = len(weights) if layout.shared else 0
    beam, min_active = pruning or (0, 0)
    beam = math.ceil(min(beam / math.log(2), _BIAS))
    sizes = (frames, size, layout.room, int(not layout.shared), beam, min_active)
    options = {"LANES": lanes, "PRUNED": bool(pruning), "num_warps": WARPS}
    options |= {"WITH_COST": bool(cost), "BY_ONSET": bool(cost and cost.by_onset)}
    grid = (min(layout.programs, max(_MOST_PROGRAMS // groups, 1)), groups)

    def launches(base: int) -> list[tuple[int, int]]:
        # Programs that share a frame can only be made to wait for each other by ending the launch.
        last = min(base + span, steps)
        return [(base, last)] if grid[0] == 1 else [(t, t + 1) for t in range(base, last)]

    def forward(base: int, searching: bool) -> None:
        for first, last in launches(base):
            kernels.forward_kernel[grid](
                *inputs, search, log2_totals, int(searching), first, last, base, *sizes, **options
            )

    bases, checkpoints = range(0, steps, span), []
    with on_device(scores):
        for base in bases:
            forward(base, searching=True)
            if base != bases[-1]:
                checkpoints.append((alpha[0].clone(), cost_so_far[0].clone()))
                alpha[0], cost_so_far[0] = alpha[span], cost_so_far[span]
        for base in reversed(bases):
            if base != bases[-1]:
                alpha[0], cost_so_far[0] = checkpoints.pop()
                forward(base, searching=False)
            for first, last in reversed(launches(base)):
                kernels.backward_kernel[grid](
                    *inputs, search, *outputs, arc_step, first, last, base, *sizes,
                    WITH_ARCS=with_arcs, **options,
                )  # fmt: skip
    totals = log2_totals[:count] * math.log(2) + offsets
    return Sums(totals, by_token, by_onset, by_arc)


def _widen(logs: Tensor) -> Tensor:
    """The wide numbers whose logarithms are float64 `logs`. NaN gives zero."""
    log2 = logs.detach() / math.log(2)
    exponent = log2.floor()
    fraction = (((log2 - exponent).exp2() - 1) * 2**23).round().long().clamp(max=2**23 - 1)
    wide = (exponent.long() << 32) + fraction + kernels.ONE.value
    return wide.masked_fill(~(log2 > -_BIAS + 1), 0).contiguous()
