"""Forward-backward over a token bigram under CTC's topology: MMI's denominator.

The bigram is `excess[u, v] + backoff[u] * unigram[v]`, where only the listed pairs have an excess.
Tokens are numbered as the network's columns, and the blank's number stands for the start and the
end. With `e` the frame's emissions, and `stay` 1 less the weight of a barred repeat:

    forwards, with `carried` the mass in a token or in the blank after it, and `kept` that in it:
        onward[v]   = sum of carried[u] * excess[u, v] + unigram[v] * sum of carried[u] * backoff[u]
        kept'[v]    = e[v] * (onward[v] + stay[v] * kept[v])
        carried'[v] = kept'[v] + e[blank] * carried[v]

    backwards, with `carried` the mass to come if a token is read next, and `kept` if a blank is:
        onward[u]   = sum of excess[u, v] * carried[v] + backoff[u] * sum of unigram[v] * carried[v]
        kept'[u]    = e[blank] * (onward[u] + kept[u])
        carried'[u] = e[u] * (onward[u] + kept[u] + stay[u] * carried[u])

A frame has two halves. In the first, each thread sums a *slot* of `DEPTH` pairs that lead to one
token, so the work is even however the pairs are spread. In the second it updates a token.

Values are float64, with one power of 2 as the scale of a frame. That loses nothing while every pair
weighs over 1e-150: the frame's best token can then be read from every state, so a state too small
to represent can never catch up.
"""

# Triton reads annotations as argument types, and infers those that are left out.
# mypy: allow-untyped-defs

import math
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.kernels.gpu.launch import kernel, launch
from snowfall_like.kernels.gpu.two_way import Gradient, TwoWaySweep

BLOCK, DEPTH = tl.constexpr(512), tl.constexpr(8)
LOG_2 = tl.constexpr(math.log(2))
# After a history's frames come the rows that its program works in.
_WORKING_ROWS = 3


class Pairs(NamedTuple):
    """A bigram as the kernels read it. The first axis of the first two is the direction."""

    owners: Tensor  # (2, slots): the token that a slot adds to
    others: Tensor  # (2, DEPTH, slots): the tokens that it reads
    # (3, factors), for `weigh_kernel`: the excess of each of `others`, and then for each token its
    # back-off, its unigram and the weight of its barred repeat.
    cells: Tensor
    blank: int


def lay_out_pairs(
    pairs: np.ndarray, backoffs: np.ndarray, blank: int, modified: bool, device: torch.device
) -> Pairs:
    """`pairs` is (3, K): the first token, the second and the cell. `backoffs` is (2, V): the cells
    of each token's back-off and of its unigram, or -1 if every pair is listed."""
    size = backoffs.shape[1]
    degrees = [np.bincount(owners, minlength=size) for owners in (pairs[1], pairs[0])]
    widths = -(-np.array(degrees) // DEPTH.value)
    slots = BLOCK.value * max(triton.cdiv(int(widths.sum(1).max()), BLOCK.value), 1)
    owners, others = np.zeros((2, slots), np.int32), np.zeros((2, DEPTH.value, slots), np.int32)
    of_pairs = np.full((3, *others.shape), -1)
    for way, (owner, other) in enumerate([(pairs[1], pairs[0]), (pairs[0], pairs[1])]):
        order = np.lexsort((other, owner))
        (first, second, cell), owner = pairs[:, order], owner[order]
        # A token's pairs are dealt to its slots in turn, so that neighbours read nearby tokens.
        rank = np.arange(len(owner)) - np.searchsorted(owner, owner)
        depth, slot = np.divmod(rank, widths[way, owner])
        slot += (np.cumsum(widths[way]) - widths[way])[owner]
        owners[way, slot], others[way, depth, slot] = owner, other[order]
        of_pairs[:, way, depth, slot] = cell, backoffs[0, first], backoffs[1, second]

    of_tokens = np.full((3, 3, size), -1)
    of_tokens[0, :2] = backoffs
    if not modified:
        of_tokens[1:, 2] = backoffs
        token, _, cell = pairs[:, pairs[0] == pairs[1]]
        of_tokens[0, 2, token], of_tokens[1:, 2, token] = cell, -1
    cells = np.hstack([of_pairs.reshape(3, -1), of_tokens.reshape(3, -1)]).astype(np.int32)
    tensors = (to_device(torch.from_numpy(array), device) for array in (owners, others, cells))
    return Pairs._make((*tensors, blank))


@triton.jit
def _weight(weights, cell):
    return tl.load(weights + cell, cell >= 0, -math.inf).to(tl.float64)


@kernel
def weigh_kernel(weights, cells, count, factors):
    """A factor is the difference between its first cell's weight and the product of the others'."""
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    listed = _weight(weights, tl.load(cells + place, place < count, -1))
    backoff = _weight(weights, tl.load(cells + count + place, place < count, -1))
    unigram = _weight(weights, tl.load(cells + 2 * count + place, place < count, -1))
    tl.store(factors + place, tl.abs(tl.exp(listed) - tl.exp(backoff + unigram)), place < count)


@triton.jit
def _add_excess(owners, others, excess, slots, carried, onward):
    block = slots * 0
    while block < slots:
        slot = block + tl.arange(0, BLOCK)
        part = tl.zeros([BLOCK], tl.float64)
        for depth in tl.static_range(DEPTH):
            pair = depth * slots + slot
            part += tl.load(excess + pair) * tl.load(carried + tl.load(others + pair))
        tl.atomic_add(onward + tl.load(owners + slot), part, part != 0, sem="relaxed")
        block += BLOCK


@triton.jit
def _scale_of(mass):
    """The power of 2 that brings `mass` near 1, and the logarithm of what that takes away."""
    exponent = mass.to(tl.int64, bitcast=True) >> 52 & 2047
    scale = ((2046 - exponent) << 52).to(tl.float64, bitcast=True)
    return scale, (exponent - 1023).to(tl.float64) * LOG_2


@kernel
def bigram_kernel(
    scores, utterance_step, frame_step, lengths, history, rows, size, totals, first, blank,
    tops, frames, owners, others, factors, slots,
):  # fmt: skip
    """The grid is (utterances from `first` on, 2 directions). `tops` has each frame's best score.

    A row of the history has the mass inside each token: backwards, without the frame's emission.
    In the blank's place is the logarithm of the row's scale.
    """
    place, backwards = tl.program_id(0).to(tl.int64), tl.program_id(1)
    n = first + place
    length = tl.load(lengths + n)
    own = history + (2 * place + backwards) * rows * size
    all_carried = own + frames.to(tl.int64) * size
    all_kept, all_onward = all_carried + size, all_carried + 2 * size
    of_tokens, pairs = factors + 2 * DEPTH * slots, backwards * DEPTH * slots
    leaving, entering = of_tokens + backwards * size, of_tokens + (1 - backwards) * size

    block = size * 0
    while block < size:
        token = block + tl.arange(0, BLOCK)
        tl.store(all_carried + token, (token == blank).to(tl.float64), token < size)
        tl.store(all_kept + token, 0.0, token < size)
        tl.store(all_onward + token, 0.0, token < size)
        block += BLOCK
    mass, log_scale = tl.full([], 1.0, tl.float64), tl.full([], 0.0, tl.float64)
    backed_off, step = tl.load(leaving + blank), length * 0
    tl.debug_barrier()

    # Forwards, one more half of a frame leads to the end.
    while step < length + 1 - backwards:
        mine = owners + backwards * slots
        _add_excess(mine, others + pairs, factors + pairs, slots, all_carried, all_onward)
        tl.debug_barrier()
        if step < length:
            t = (step + backwards * (length - 1 - 2 * step)).to(tl.int64)
            frame = scores + n * utterance_step + t * frame_step
            top = tl.load(tops + n * frames + t).to(tl.float64)
            scale, taken = _scale_of(mass)
            in_blank = scale * tl.exp(tl.load(frame + blank).to(tl.float64) - top)
            row_scale = log_scale + taken + tl.where(backwards == 0, top, 0.0)
            log_scale += taken + top
            masses, backing_off = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
            block = size * 0
            while block < size:
                token = block + tl.arange(0, BLOCK)
                awake = token < size
                score = tl.load(frame + token, awake & (token != blank), -math.inf)
                emission = tl.exp(score.to(tl.float64) - top)
                onward = tl.load(all_onward + token, awake, 0.0, volatile=True)
                onward += backed_off * tl.load(entering + token, awake, 0.0)
                stay = 1 - tl.load(of_tokens + 2 * size + token, awake, 0.0)
                carried = tl.load(all_carried + token, awake, 0.0)
                kept = tl.load(all_kept + token, awake, 0.0)
                if backwards == 0:
                    inside = scale * (onward + stay * kept) * emission
                    carried, kept = inside + in_blank * carried, inside
                else:
                    inside = scale * (onward + kept + stay * carried)
                    carried, kept = inside * emission, in_blank * (onward + kept)
                tl.store(own + t * size + token, tl.where(token == blank, row_scale, inside), awake)
                tl.store(all_carried + token, carried, awake)
                tl.store(all_kept + token, kept, awake)
                tl.store(all_onward + token, 0.0, awake)
                masses += carried + kept
                backing_off += carried * tl.load(leaving + token, awake, 0.0)
                block += BLOCK
            mass, backed_off = tl.sum(masses, 0), tl.sum(backing_off, 0)
            tl.debug_barrier()
        step += 1

    ending = tl.load(all_onward + blank, volatile=True) + backed_off * tl.load(entering + blank)
    tl.store(totals + n, log_scale + tl.log(ending), backwards == 0)


@kernel
def bigram_gradient_kernel(
    lengths, history, rows, size, totals, first, blank,
    values, factors, factor_step, scale, to_scores, frames,
):  # fmt: skip
    """The grid is (frames, utterances from `first` on). The blank has what the tokens leave."""
    t, place = tl.program_id(0), tl.program_id(1).to(tl.int64)
    n = first + place
    total, factor = tl.load(totals + n), scale * tl.load(factors + n * factor_step)
    if (t < tl.load(lengths + n)) & (factor != 0) & (tl.abs(tl.load(values + n)) < math.inf):
        forward = history + (2 * place * rows + t) * size
        backward, out = forward + rows.to(tl.int64) * size, to_scores + (n * frames + t) * size
        rescale = tl.exp(tl.load(forward + blank) + tl.load(backward + blank) - total)
        shares, block = tl.zeros([BLOCK], tl.float64), size * 0
        while block < size:
            token = block + tl.arange(0, BLOCK)
            awake = (token < size) & (token != blank)
            share = tl.load(forward + token, awake, 0.0) * rescale
            share *= tl.load(backward + token, awake, 0.0)
            tl.atomic_add(out + token, (factor * share).to(tl.float32), awake, sem="relaxed")
            shares += share
            block += BLOCK
        rest = tl.maximum(1 - tl.sum(shares, 0), 0.0)
        tl.atomic_add(out + blank, (factor * rest).to(tl.float32), sem="relaxed")


class BigramSweep(TwoWaySweep):
    """`weights` has the float32 logarithms that the cells of `pairs` index."""

    def __init__(self, scores: Tensor, lengths: Tensor, pairs: Pairs, weights: Tensor) -> None:
        count, (_, frames, size) = pairs.cells.shape[1], scores.shape
        factors = weights.new_empty(count, dtype=torch.float64)
        grid = (triton.cdiv(count, BLOCK.value),)
        launch(weigh_kernel, grid, BLOCK.value, weights, pairs.cells, count, factors)
        self._lengths, self._blank = lengths, pairs.blank
        self._inputs = (
            scores.amax(2).contiguous(),
            frames,
            *pairs[:2],
            factors,
            pairs.owners.shape[1],
        )
        super().__init__(scores, lengths, frames + _WORKING_ROWS, size)

    def _arguments(self, group: range, history: Tensor) -> tuple[Tensor | int, ...]:
        return history, *self._shape, self.totals, group.start, self._blank

    def _recurse(self, group: range, history: Tensor) -> None:
        arguments = *self._batch, *self._arguments(group, history), *self._inputs
        launch(bigram_kernel, (len(group), 2), BLOCK.value, *arguments)

    def _collect(self, group: range, history: Tensor, gradient: Gradient) -> None:
        values, factors, scale, to_scores, _ = gradient
        launch(
            bigram_gradient_kernel, (self._frames, len(group)), BLOCK.value // 4,
            self._lengths, *self._arguments(group, history),
            values, factors, factors.stride(0), scale, to_scores, self._frames,
        )  # fmt: skip
