"""Forward-backward over transcripts under CTC's topology: MMI's numerators.

State `s` of a token graph becomes two: `2s` is the blank after its token and `2s + 1` is inside it.
No token leads to state 0, so state 1 is free to be the end, and final scores are arcs into it.
Every state reads one column and may stay where it is, so both directions have one recursion, over
the arcs that come in or over those that go out:

    mass[row, s]  = exp(value[last row, s]) + sum of exp(weight + value[last row, other end])
    value[row, s] = log(mass[row, s]) + score[row - 1, label[s]]

Row 0 comes before the first frame, and only the end state reads the row after the last. Values are
logarithms in float64, so no path is lost however far behind it falls. Only their differences go
through `exp` and `log`, and for those float32 will do.
"""

# Triton reads annotations as argument types, and infers those that are left out.
# mypy: allow-untyped-defs

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numba import njit
from torch import Tensor

from snowfall_like.kernels.gpu.launch import kernel, launch
from snowfall_like.kernels.gpu.two_way import Gradient, TwoWaySweep

BLOCK = tl.constexpr(512)
# The arcs that a state loads at once, so that their waits for memory overlap.
DEPTH = tl.constexpr(2)
END = tl.constexpr(1)
NEVER, LOWEST, NEGLIGIBLE = tl.constexpr(-np.inf), tl.constexpr(-1e30), tl.constexpr(1e-12)
# The table has rows of four int32. An arc is its score as a double, its other end and its cell. A
# state is its label and the bounds of its arcs: those that come in, and then those that go out. A
# graph is the row of its first state, its number of states, and the most arcs on a side of one.
OTHER_END, CELL = tl.constexpr(2), tl.constexpr(3)
LABEL, BOUNDS = tl.constexpr(0), tl.constexpr(1)
FIRST_STATE, STATES, DEGREE = (tl.constexpr(column) for column in range(3))


class Chains(NamedTuple):
    """A batch of token graphs, one after another. Each state is entered by one token only."""

    arc_counts: np.ndarray  # (N,), like the next
    state_counts: np.ndarray
    sources: np.ndarray  # (arcs,), like the next four
    destinations: np.ndarray
    labels: np.ndarray  # the network's columns
    scores: np.ndarray
    cells: np.ndarray  # -1 for none
    final_scores: np.ndarray  # (states,), like the next
    final_cells: np.ndarray

    def table(self, blank: int, modified: bool, device: torch.device) -> tuple[Tensor, int]:
        """The rows of the graphs, states and arcs, ready to upload; and the most states of one."""
        types = (np.float64 if name.endswith("scores") else np.int32 for name in self._fields)
        arguments: list[Any] = [*map(np.ascontiguousarray, self, types), blank, modified]
        rows = torch.from_numpy(_table(*arguments))
        return rows.pin_memory() if device.type == "cuda" else rows, 2 * int(
            self.state_counts.max()
        )


@njit(cache=True, nogil=True)
def _table(
    arc_counts, state_counts, sources, destinations, labels, scores, cells, final_scores,
    final_cells, blank, modified,
):  # fmt: skip
    graphs, states = len(arc_counts), 2 * len(final_scores)
    table = np.zeros((graphs + states + 4 * len(sources) + 3 * states, 4), np.int32)
    arc, state, used = 0, 0, graphs + states
    for n in range(graphs):
        first, count = graphs + 2 * state, 2 * state_counts[n]
        own, arcs = table[first : first + count], range(arc, arc + arc_counts[n])
        own[:, 0] = blank
        for a in arcs:
            own[2 * destinations[a] + 1, 0] = labels[a]
        links = [(s + 1, s, 0.0, -1) for s in range(2, count, 2)]
        for a in arcs:
            source, target = 2 * sources[a], 2 * destinations[a] + 1
            direct = source > 0 and (modified or own[source + 1, 0] != labels[a])
            for side in range(1 + direct):
                links.append((source + side, target, scores[a], np.int64(cells[a])))
        for s in range(state, state + state_counts[n]):
            for side in range((1 + (s > state)) * (final_scores[s] > -np.inf)):
                links.append((2 * (s - state) + side, 1, final_scores[s], np.int64(final_cells[s])))
        table[n, 0], table[n, 1], table[n, 2] = first, count, _link(table, own, used, links)
        arc, state, used = arc + arc_counts[n], state + state_counts[n], used + 2 * len(links)
    return table[:used]


@njit(cache=True, nogil=True)
def _link(table, states, row, links):
    """Write the links from `row` on, under both their states. Returns the most on one side."""
    places, most, doubles = np.zeros((len(states), 2), np.int64), 0, table.view(np.float64)
    for source, target, _, _ in links:
        places[target, 0] += 1
        places[source, 1] += 1
    for state in range(len(states)):
        for side in range(2):
            count = places[state, side]
            states[state, 1 + side] = places[state, side] = row
            row, most = row + count, max(most, count)
        states[state, 3] = row
    for source, target, score, cell in links:
        for side in range(2):
            state, other = (source, target) if side else (target, source)
            place = places[state, side]
            doubles[place, 0], table[place, 2], table[place, 3] = score, other, cell
            places[state, side] += 1
    return most


@triton.jit
def _graph(table, n):
    states = table + 4 * tl.load(table + 4 * n + FIRST_STATE)
    return states, tl.load(table + 4 * n + STATES), tl.load(table + 4 * n + DEGREE)


@triton.jit
def _along(table, arc, valid, weights, weighted, values):
    """The value at each arc's other end plus its weight, and its cell."""
    cell = tl.where(weighted != 0, tl.load(table + 4 * arc + CELL, valid, -1), -1)
    score = tl.load((table + 4 * arc).to(tl.pointer_type(tl.float64)), valid, 0.0)
    score += tl.load(weights + cell, cell >= 0, 0.0).to(tl.float64)
    other = tl.load(table + 4 * arc + OTHER_END, valid, 0)
    return score + tl.load(values + other, valid, NEVER), cell


@triton.jit
def _exp(difference):
    return tl.exp(difference.to(tl.float32))


@kernel
def chain_kernel(
    scores, utterance_step, frame_step, lengths, table, weights, weighted,
    history, rows, room, totals, first, least,
):  # fmt: skip
    """The grid is (utterances from `first` on, 2 directions). A total under `least` is -inf."""
    place, backwards = tl.program_id(0).to(tl.int64), tl.program_id(1)
    n = first + place
    states, count, degree = _graph(table, n)
    length = tl.load(lengths + n)
    step = length * 0
    while step < length + 2:
        row = step + backwards * (length + 1 - 2 * step)
        new = history + ((2 * place + backwards) * rows + row) * room
        old = new + (2 * backwards - 1) * room
        frame = scores + n * utterance_step + (row - 1).to(tl.int64) * frame_step
        block = count * 0
        while block < count:
            state = block + tl.arange(0, BLOCK)
            awake = state < tl.where(step > 0, count, 0)
            reads = state < tl.where((row > 0) & (row <= length), count, 0)
            label = tl.load(states + 4 * state + LABEL, awake, 0)
            score = tl.load(frame + label, reads, NEVER)
            score = tl.where(state == END, tl.where(row > length, 0.0, NEVER), score)
            arc = tl.load(states + 4 * state + BOUNDS + backwards, awake, 0)
            last_arc = tl.load(states + 4 * state + BOUNDS + backwards + 1, awake, 0)

            stayed = tl.load(old + state, awake, NEVER)
            top = tl.maximum(stayed, LOWEST)
            mass, done = _exp(stayed - top), degree * 0
            while done < degree:
                for _ in tl.static_range(DEPTH):
                    term = _along(table, arc, arc < last_arc, weights, weighted, old)[0]
                    higher = tl.maximum(top, term)
                    mass = mass * _exp(top - higher) + _exp(term - higher)
                    top, arc = higher, arc + 1
                done += DEPTH
            value = top + tl.log(mass).to(tl.float64) + score.to(tl.float64)

            # Forwards the paths begin in state 0, and backwards in state 1.
            begins = tl.where(state == backwards, 0.0, NEVER).to(tl.float64)
            tl.store(new + state, tl.where(step > 0, value, begins), state < count)
            if row > length:
                total = tl.where(value < least, NEVER, value)
                tl.store(totals + n + 0 * state, total, awake & (state == END))
            block += BLOCK
        tl.debug_barrier()
        step += 1


@kernel
def chain_gradient_kernel(
    scores, utterance_step, frame_step, lengths, table, weights, weighted,
    history, rows, room, totals, first,
    values, factors, factor_step, scale, to_scores, columns, to_weights, learns,
):  # fmt: skip
    """The grid is (rows from 1 on, utterances from `first` on)."""
    row, place = 1 + tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    n = first + place
    length, total, value = tl.load(lengths + n), tl.load(totals + n), tl.load(values + n)
    factor = scale * tl.load(factors + n * factor_step).to(tl.float32)
    if (row <= length + learns) & (factor != 0) & (tl.abs(value) < -NEVER):
        states, count, degree = _graph(table, n)
        forward = history + (2 * place * rows + row) * room
        backward = forward + rows.to(tl.int64) * room
        frame = scores + n * utterance_step + (row - 1) * frame_step
        out = to_scores + (n * (rows - 2) + row - 1) * columns
        blanks, block = tl.zeros([BLOCK], tl.float32), count * 0
        while block < count:
            state = block + tl.arange(0, BLOCK)
            awake, reads = state < count, state < tl.where(row <= length, count, 0)
            label = tl.load(states + 4 * state + LABEL, awake, 0)
            to_come = tl.load(backward + state, awake, NEVER) - total
            # Both directions have read this frame.
            score = tl.load(frame + label, reads, 0.0).to(tl.float64)
            share = _exp(tl.load(forward + state, awake, NEVER) + to_come - score)
            counts = reads & (share > NEGLIGIBLE)
            tl.atomic_add(out + label, factor * share, counts & (state % 2 == 1), sem="relaxed")
            blanks += tl.where(counts & (state % 2 == 0), share, 0.0)

            arc = tl.load(states + 4 * state + BOUNDS, awake, 0)
            last_arc = tl.load(states + 4 * state + BOUNDS + 1, awake, 0)
            done = degree * 0
            while done < degree * learns:
                valid = arc + done < last_arc
                so_far, cell = _along(table, arc + done, valid, weights, weighted, forward - room)
                taken = _exp(so_far + to_come)
                matters = (cell >= 0) & (taken > NEGLIGIBLE)
                tl.atomic_add(to_weights + cell, factor * taken, matters, sem="relaxed")
                done += 1
            block += BLOCK
        blank = tl.load(states + LABEL)
        tl.atomic_add(out + blank, factor * tl.sum(blanks, 0), row <= length, sem="relaxed")


class ChainSweep(TwoWaySweep):
    """`table` is that of `Chains`, on the device, and no graph in it has over `room` states.

    An utterance whose total is under `least` has no path.
    """

    def __init__(
        self,
        scores: Tensor,
        lengths: Tensor,
        table: Tensor,
        room: int,
        weights: Tensor | None,
        least: float,
    ) -> None:
        self._weighted, self._least = weights is not None, least
        self._graphs = table, scores if weights is None else weights, int(self._weighted)
        super().__init__(scores, lengths, scores.shape[1] + 2, room)

    def _arguments(self, group: range, history: Tensor) -> tuple[Any, ...]:
        return *self._batch, *self._graphs, history, *self._shape, self.totals, group.start

    def _recurse(self, group: range, history: Tensor) -> None:
        arguments = *self._arguments(group, history), self._least
        launch(chain_kernel, (len(group), 2), BLOCK.value, *arguments)

    def _collect(self, group: range, history: Tensor, gradient: Gradient) -> None:
        values, factors, scale, to_scores, to_weights = gradient
        learns = self._weighted and to_weights is not None
        launch(
            chain_gradient_kernel, (self._frames + 1, len(group)), BLOCK.value // 4,
            *self._arguments(group, history), values, factors, factors.stride(0), scale,
            to_scores, self._columns, to_weights if learns else to_scores, int(learns),
        )  # fmt: skip
