"""Forward-backward over a bigram under the CTC topology, with a frame as one matrix product.

The recursion is that of `kernels/denominator.py`, for `ROWS` utterances at once, in float32 with
one scale for each frame. Both directions run in the same launch, and there are no atomics.

One scale is enough if no entry of P is under `_FLOOR`: a frame's best token can then be read from
every state, so a state too small to represent can never catch up. Smaller entries, such as the
zeros of a pruned bigram, are raised to the floor. The posterior that this lets in is bounded
afterwards, and an utterance where it could show is reported, for the general kernel to take.
"""

# Triton reads annotations as argument types, and infers those that are left out.
# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from snowfall_like.kernels.gpu.sweep import Sums, on_device, shifted_scores

# Left to itself, ptxas may spill so that more programs fit a processor, but there are only a few.
_OPTIONS = {"num_warps": 8, "maxnreg": 255}
ROWS, COLUMNS, INNER = tl.constexpr(16), tl.constexpr(64), tl.constexpr(32)
# Up to this many tokens, one program does a frame's product in less time than a launch takes.
_TOKENS_A_PROGRAM = 128
# Its square must stay well within float32.
_FLOOR = 2.0**-44
_TOLERATED_LEAK = 1e-6

# The planes of a frame's values. CARRIED is what the next step multiplies by P.
CARRIED = tl.constexpr(0)
# Forwards: the mass that has just entered a token, stayed in it, or read a blank after it.
ENTERED, STAYED, BLANK = (tl.constexpr(plane) for plane in (1, 2, 3))
# Backwards: the mass still to come from inside a token and after it, and the second with the
# frame's blank. CARRIED is the first with the frame's token.
INSIDE, AFTER, WITH_BLANK = (tl.constexpr(plane) for plane in (1, 2, 3))


@triton.jit
def _product(carried, awake, matrix, column, width):
    """(ROWS, COLUMNS) of `carried` times the matrix, and the sums of the rows of `carried`."""
    product, sums = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, INNER], tl.float32)
    done = width * 0
    while done < width:
        inner = done + tl.arange(0, INNER)
        left = tl.load(carried + inner[None, :], awake, 0.0)
        right = tl.load(matrix + inner[:, None] * width + column)
        product = tl.dot(left, right, product, input_precision="ieee")
        sums += left
        done += INNER
    return product, tl.sum(sums, 1, keep_dims=True)


@triton.jit(do_not_specialize=["first", "last", "count", "frames", "direct"])
def bigram_kernel(
    matrices, again, ends, emissions, lengths, history, first, last, count, frames, width, direct
):
    """Take steps `first` up to `last`. The grid is (programs, blocks of rows, 2 directions).

    `matrices` is P without its diagonal `again` and its column `ends`, and then the transpose.
    `history` is (2, N, frames + 2, 4, width), and frame t has row t + 1. `direct` is 1 if a token
    may follow itself with no blank between.
    """
    backwards = tl.program_id(2)
    n = (tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    length = tl.load(lengths + n, n < count, 0)
    step = first
    while step < last:
        awake = step < length
        t = step + backwards * (length - 1 - 2 * step)
        new = history + ((backwards * count + n) * (frames + 2) + t + 1) * 4 * width
        old = new + (2 * backwards - 1) * 4 * width
        frame = emissions + (n * frames + t) * width
        blank = tl.load(frame, awake, 0.0)
        block = tl.program_id(0) * COLUMNS
        while block < width:
            column = block + tl.arange(0, COLUMNS)[None, :]
            matrix = matrices + backwards * width * width
            onward, total = _product(old + CARRIED * width, awake, matrix, column, width)
            scale = 1 / tl.where(total > 0, total, 1.0)
            carried = tl.load(old + CARRIED * width + column, awake, 0.0)
            token, repeat = tl.load(frame + column, awake, 0.0), tl.load(again + column)
            if backwards == 0:
                token = tl.where(column > 0, token, 0.0)
                inside = tl.load(old + ENTERED * width + column, awake, 0.0)
                inside += tl.load(old + STAYED * width + column, awake, 0.0)
                after = tl.load(old + BLANK * width + column, awake, 0.0)
                entered = (onward + repeat * (after + direct * inside)) * scale * token
                stayed, waited = inside * scale * token, carried * scale * blank
                tl.store(new + CARRIED * width + column, entered + stayed + waited, awake)
                tl.store(new + ENTERED * width + column, entered, awake)
                tl.store(new + STAYED * width + column, stayed, awake)
                tl.store(new + BLANK * width + column, waited, awake)
            else:
                onward += tl.load(old + WITH_BLANK * width + column, awake, 0.0)
                if step == 0:
                    inside = tl.broadcast_to(tl.load(ends + column), [ROWS, COLUMNS])
                    after = inside
                else:
                    inside = (onward + carried * (1 + direct * repeat)) * scale
                    after = (onward + carried * repeat) * scale
                # No arc enters token 0, so its place carries the blank's mass into the scale.
                carried = tl.where(column > 0, inside, after) * token
                tl.store(new + CARRIED * width + column, carried, awake)
                tl.store(new + INSIDE * width + column, inside, awake)
                tl.store(new + AFTER * width + column, after, awake)
                tl.store(new + WITH_BLANK * width + column, after * blank, awake)
            block += tl.num_programs(0) * COLUMNS
        tl.debug_barrier()
        step += 1


def bigram_sweep(
    scores: Tensor, lengths: Tensor, log_probs: Tensor, direct: bool
) -> tuple[Sums, Tensor]:
    """The sums for (N, T, V) `scores`, and (N,) whether each utterance's may be inexact.

    `log_probs` is (V, V), from row to column. Row 0 is the start and column 0 the end.
    """
    count, frames, size = scores.shape
    blocks = triton.cdiv(size, COLUMNS.value)
    width, pad = blocks * COLUMNS.value, torch.nn.functional.pad
    shifted, offsets = shifted_scores(scores, lengths)
    emissions = pad(shifted.exp().float(), (0, width - size)).contiguous()
    exact = log_probs.detach().double().exp()
    matrix = pad(exact.clamp(_FLOOR, 2.0).float(), (0, width - size) * 2)
    ends = matrix[:, 0].clone()
    matrix[:, 0].zero_()
    again = matrix.diagonal().clone()
    matrix.diagonal().zero_()
    history = emissions.new_zeros(2, count, frames + 2, 4, width)
    # The start is the blank after token 0.
    history[0, :, 0, :: BLANK.value, 0].fill_(1.0)

    spread = size > _TOKENS_A_PROGRAM
    grid = (blocks if spread else 1, triton.cdiv(count, ROWS.value), 2)
    arrays = (torch.stack([matrix, matrix.T]), again, ends, emissions, lengths, history)
    with on_device(scores):
        for first, last in [(t, t + 1) for t in range(frames)] if spread else [(0, frames)]:
            bigram_kernel[grid](*arrays, first, last, count, frames, width, int(direct), **_OPTIONS)

    carried, entered, stayed, waited = history[0, :, 1:-1, :, :size].unbind(2)
    read, inside, after, _ = history[1, :, 1:-1, :, :size].unbind(2)
    by_onset = entered.double() * inside
    by_token = by_onset + stayed.double() * inside
    by_token[..., 0] = (waited.double() * after).sum(2)
    by_onset[..., 0] = (by_token - by_onset).sum(2)
    # Past its length an utterance's values are all 0.
    mass = by_token.sum(2)
    reciprocal = mass.reciprocal().masked_fill(mass == 0, 0.0)

    left = lengths[:, None] - torch.arange(1, frames + 1, device=scores.device)
    scales = carried.sum(2).double()
    totals = torch.where(left == 0, mass, scales).log().masked_fill(left < 0, 0.0).sum(1)
    # A frame starts from a mass of 1, of which no more than the floor takes a raised entry.
    raised = read[..., 1:].sum(2) + scales * (left == 0)
    leaks = (exact < _FLOOR).any() & (_FLOOR * (raised * reciprocal).sum(1) > _TOLERATED_LEAK)
    inexact = leaks | ~(exact <= 2.0).all() | ~totals.isfinite() | (lengths == 0)
    by_token, by_onset = by_token * reciprocal[..., None], by_onset * reciprocal[..., None]
    return Sums(totals + offsets, by_token, by_onset, None), inexact
