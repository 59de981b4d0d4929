"""Launches the kernels of `general.py`. Nothing here reads from the device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from snowfall_like.kernels.gpu import general as kernels
from snowfall_like.kernels.gpu.launch import how_many_fit, launch
from snowfall_like.kernels.gpu.layout import Layout

# Enough to fill any GPU several times over. Past this, a program takes several tiles.
_MOST_PROGRAMS = 2048
_BIAS = kernels.BIAS.value


class Cost(NamedTuple):
    table: Tensor  # (N, T, V)
    by_onset: bool


class Sums(NamedTuple):
    """Arcs' posteriors, or with a cost the gradients of its expectation. All are float64."""

    totals: Tensor  # (N,)
    by_token: Tensor  # (N, T, V)
    by_onset: Tensor  # to be ignored with a cost
    by_arc: Tensor | None  # (N, arcs) if the graph is shared, else (1, arcs)


def sweep(
    scores: Tensor,
    lengths: Tensor,
    layout: Layout,
    weights: Tensor,
    cost: Cost | None = None,
    with_arcs: bool = False,
) -> Sums:
    """Both passes over (N, T, V) `scores`, with the log `weights` of the layout's arcs."""
    count, frames, size = scores.shape
    lanes, groups = layout.lanes, -(-count // layout.lanes)
    shifted, offsets = _shifted(scores, lengths)
    # The lanes that fill the last group are skipped.
    lengths = torch.nn.functional.pad(lengths, (0, groups * lanes - count), value=-1)

    # One step more than there are frames takes the final weights.
    row, steps = (groups, layout.room, lanes), frames + 1
    row_bytes = math.prod(row) * (12 if cost else 8)
    # If not all fit, only every so many frames' values are kept, and the rest are computed again.
    span = max(how_many_fit(steps, row_bytes, scores.device), math.isqrt(steps))
    alpha = scores.new_empty(span + 1, *row, dtype=torch.int64)
    alpha[0].zero_()[:, 0].fill_(kernels.ONE.value)
    cost_so_far = scores.new_empty(alpha.shape if cost else (span + 1, 1), dtype=torch.float32)
    cost_so_far[0].zero_()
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
    cost_column = 0 if not cost else (kernels.ONSET if cost.by_onset else kernels.LABEL).value
    sizes = (frames, size, layout.room, int(not layout.shared), cost_column, lanes)
    threads = kernels.SLOTS.value
    grid = (min(layout.programs, max(_MOST_PROGRAMS // groups, 1)), groups)

    def launches(base: int) -> list[tuple[int, int]]:
        # Programs that share a frame can only be made to wait for each other by ending the launch.
        last = min(base + span, steps)
        return [(base, last)] if grid[0] == 1 else [(t, t + 1) for t in range(base, last)]

    def forward(base: int) -> None:
        for first, last in launches(base):
            arguments = *inputs, log2_totals, first, last, base, *sizes
            launch(kernels.forward_kernel, grid, threads, *arguments)

    bases, checkpoints = range(0, steps, span), []
    for base in bases:
        forward(base)
        if base != bases[-1]:
            checkpoints.append((alpha[0].clone(), cost_so_far[0].clone()))
            alpha[0], cost_so_far[0] = alpha[span], cost_so_far[span]
    for base in reversed(bases):
        if base != bases[-1]:
            alpha[0], cost_so_far[0] = checkpoints.pop()
            forward(base)
        for first, last in reversed(launches(base)):
            arguments = *inputs, *outputs, arc_step, int(with_arcs), first, last, base, *sizes
            launch(kernels.backward_kernel, grid, threads, *arguments)
    totals = log2_totals[:count] * math.log(2) + offsets
    return Sums(totals, by_token, by_onset, by_arc)


def _shifted(scores: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Float64 scores whose best is 0 in each frame, and what that takes from each total."""
    scores = scores.detach().double()
    tops = scores.amax(2).nan_to_num(neginf=0.0)
    within = torch.arange(scores.shape[1], device=scores.device) < lengths[:, None]
    return scores - tops[..., None], tops.masked_fill(~within, 0.0).sum(1)


def _widen(logs: Tensor) -> Tensor:
    """The wide numbers whose logarithms are float64 `logs`. NaN and +inf give zero."""
    log2 = logs.detach() / math.log(2)
    exponent = log2.floor()
    fraction = (((log2 - exponent).exp2() - 1) * 2**23).round().long().clamp(max=2**23 - 1)
    wide = (exponent.long() << 32) + fraction + kernels.ONE.value
    return wide.masked_fill(~(log2.abs() < _BIAS - 1), 0).contiguous()
