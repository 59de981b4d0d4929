"""The fused engine on the CPU: the kernels, one utterance to a thread, joined to autograd."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from snowfall_like.graphs.chain import Chain
from snowfall_like.kernels.denominator import (
    Transitions,
    denominator_cost_gradient,
    denominator_sweep,
)
from snowfall_like.kernels.numerator import NumeratorSweep, numerator_sweep
from snowfall_like.kernels.pruned import pruned_sweep
from snowfall_like.kernels.threads import map_threads
from snowfall_like.kernels.trellis import (
    ONSET,
    ORIGIN,
    TOKEN,
    Trellis,
    best_sequences,
    cost_gradient,
    sum_by_label,
)
from snowfall_like.objectives.compiler import GraphSource
from snowfall_like.objectives.config import Labels, LossConfig
from snowfall_like.objectives.engine import Paths, WordPaths

Result = TypeVar("Result")
_COLUMN = {"onsets": ONSET, "tokens": TOKEN}


class WithGradient(torch.autograd.Function):
    """Make a kernel's `value` a function of `inputs`; `backward` maps its gradient to theirs."""

    @staticmethod
    def forward(
        ctx: Any, value: Tensor, backward: Callable[[Tensor], tuple[Tensor, ...]], *inputs: Tensor
    ) -> Tensor:
        ctx.kernel_backward = backward
        return value.detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None, None, *ctx.kernel_backward(gradient)


class FusedEngine:
    def __init__(self, graphs: GraphSource, config: LossConfig) -> None:
        self._graphs, self._config = graphs, config
        self._modified = graphs.topology == "modified"

    def numerator(
        self, scores: Tensor, lengths: list[int], chains: Sequence[Chain], bigram: Tensor
    ) -> Paths:
        return _Numerator(_Frames(scores, lengths), chains, bigram, self._modified)

    def denominator(self, scores: Tensor, lengths: list[int], bigram: Tensor) -> Paths:
        log_probs = self._denominator_bigram(bigram).cpu().numpy()
        transitions = Transitions.of(log_probs, self._modified, exact=scores.dtype == torch.float64)
        return _Denominator(_Frames(scores, lengths), transitions)

    def decoding(self, scores: Tensor, lengths: list[int], lm_scale: float) -> WordPaths:
        return _Decoding(_Frames(scores, lengths), self._graphs, self._config, lm_scale)

    def _denominator_bigram(self, bigram: Tensor) -> Tensor:
        if not self._config.pruned_bigram:
            return bigram.detach()
        unseen = ~torch.from_numpy(self._graphs.seen_pairs).to(bigram.device)
        return bigram.detach().masked_fill(unseen, -torch.inf)


class _Frames:
    """A batch of scores as the kernels see it."""

    def __init__(self, scores: Tensor, lengths: list[int]) -> None:
        self.scores, self.lengths = scores, lengths
        self._array = self.array(scores)
        self._order = sorted(range(len(lengths)), key=lambda n: -lengths[n])

    def __getitem__(self, n: int) -> np.ndarray:
        return self._array[n, : self.lengths[n]]

    def each(self, work: Callable[[int], Result]) -> list[Result]:
        done = dict(zip(self._order, map_threads(work, self._order), strict=True))
        return [done[n] for n in range(len(done))]

    def zeros(self) -> np.ndarray:
        return np.zeros(self._array.shape, self._array.dtype)

    def array(self, tensor: Tensor) -> np.ndarray:
        return tensor.detach().to("cpu", self.scores.dtype).contiguous().numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.scores.device)

    def weighted(self, occupancy: np.ndarray, gradient: Tensor) -> Tensor:
        """The gradient to the scores of the totals, given theirs."""
        return self.tensor(occupancy * self.array(gradient)[:, None, None])

    def label_sums(self, trellises: Sequence[Trellis], labels: Labels) -> np.ndarray:
        sums = self.zeros()
        for n, (arcs, posterior, _) in enumerate(trellises):
            sum_by_label(arcs, posterior, _COLUMN[labels], sums[n])
        return sums

    def cost_gradients(
        self, trellises: Sequence[Trellis], labels: Labels, cost: Tensor
    ) -> tuple[Tensor, list[np.ndarray]]:
        """The gradient of the expected cost to the scores, and to each trellis arc."""
        costs, out = self.array(cost), self.zeros()

        def work(n: int) -> np.ndarray:
            by_arc = cost_gradient(*trellises[n], _COLUMN[labels], costs[n])
            sum_by_label(trellises[n].arcs, by_arc, TOKEN, out[n])
            return by_arc

        by_arc = self.each(work)
        return self.tensor(out), by_arc


class _Numerator:
    def __init__(
        self, frames: _Frames, chains: Sequence[Chain], bigram: Tensor, modified: bool
    ) -> None:
        self._frames, self._chains, self._bigram, self._modified = frames, chains, bigram, modified
        self._occupancy, self._sweeps = self._sweep(keep_trellis=False)

    def _sweep(self, keep_trellis: bool) -> tuple[np.ndarray, list[NumeratorSweep]]:
        occupancy, cells = self._frames.zeros(), self._bigram.detach().cpu().numpy().reshape(-1)

        def work(n: int) -> NumeratorSweep:
            token, arc_splits, source, weight, cell = self._chains[n]
            graph = (token, arc_splits, source, weight + cells[cell])
            return numerator_sweep(
                self._frames[n], *graph, self._modified, occupancy[n], keep_trellis
            )

        return occupancy, self._frames.each(work)

    def _to_bigram(self, cells: list[np.ndarray], values: list[np.ndarray]) -> Tensor:
        sums = np.bincount(np.concatenate(cells), np.concatenate(values), self._bigram.numel())
        return torch.from_numpy(sums).view_as(self._bigram).to(self._bigram)

    @property
    def totals(self) -> Tensor:
        def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
            counts = [
                sweep.counts * g for sweep, g in zip(self._sweeps, gradient.tolist(), strict=True)
            ]
            to_bigram = self._to_bigram([chain.cell for chain in self._chains], counts)
            return self._frames.weighted(self._occupancy, gradient), to_bigram

        totals = self._frames.tensor(np.array([sweep.total for sweep in self._sweeps]))
        return WithGradient.apply(totals, backward, self._frames.scores, self._bigram)

    def occupancy(self) -> Tensor:
        return self._frames.tensor(self._occupancy)

    def posteriors(self, labels: Labels) -> Tensor:
        trellises = [sweep.trellis for sweep in self._sweep(keep_trellis=True)[1]]

        def backward(cost: Tensor) -> tuple[Tensor, Tensor]:
            to_scores, by_arc = self._frames.cost_gradients(trellises, labels, cost)
            cells, values = [], []
            for chain, trellis, gradient in zip(self._chains, trellises, by_arc, strict=True):
                origin = trellis.arcs[:, ORIGIN]
                cells.append(chain.cell)
                values.append(np.bincount(origin + 1, gradient, len(chain.cell) + 1)[1:])
            return to_scores, self._to_bigram(cells, values)

        sums = self._frames.tensor(self._frames.label_sums(trellises, labels))
        return WithGradient.apply(sums, backward, self._frames.scores, self._bigram)


class _Denominator:
    def __init__(self, frames: _Frames, transitions: Transitions) -> None:
        self._frames, self._transitions = frames, transitions
        self._occupancy = frames.zeros()
        self._totals = frames.each(
            lambda n: denominator_sweep(frames[n], transitions, self._occupancy[n], None)
        )

    @property
    def totals(self) -> Tensor:
        frames = self._frames
        totals = frames.tensor(np.array(self._totals))
        return WithGradient.apply(
            totals, lambda g: (frames.weighted(self._occupancy, g),), frames.scores
        )

    def occupancy(self) -> Tensor:
        return self._frames.tensor(self._occupancy)

    def posteriors(self, labels: Labels) -> Tensor:
        frames, transitions, sums = self._frames, self._transitions, self._occupancy
        if labels == "onsets":
            sums, scratch = frames.zeros(), frames.zeros()
            frames.each(lambda n: denominator_sweep(frames[n], transitions, scratch[n], sums[n]))

        def backward(cost: Tensor) -> tuple[Tensor]:
            costs, out, by_onset = frames.array(cost), frames.zeros(), labels == "onsets"
            frames.each(
                lambda n: denominator_cost_gradient(
                    frames[n], transitions, costs[n], by_onset, out[n]
                )
            )
            return (frames.tensor(out),)

        return WithGradient.apply(frames.tensor(sums), backward, frames.scores)


class _Decoding:
    def __init__(
        self, frames: _Frames, graphs: GraphSource, config: LossConfig, lm_scale: float
    ) -> None:
        graph, pruned, words = graphs.decoding(lm_scale)
        beams = (
            float(config.search_beam),
            float(config.output_beam),
            config.min_active,
            config.max_active,
        )
        sweeps = frames.each(lambda n: pruned_sweep(frames[n], pruned, *beams))
        self._frames, self._origin, self._words = frames, graph.origin, words
        self._totals = [total for total, _ in sweeps]
        self._trellises = [trellis for _, trellis in sweeps]

    @property
    def totals(self) -> Tensor:
        frames = self._frames

        def backward(gradient: Tensor) -> tuple[Tensor]:
            return (frames.weighted(frames.label_sums(self._trellises, "tokens"), gradient),)

        return WithGradient.apply(frames.tensor(np.array(self._totals)), backward, frames.scores)

    def occupancy(self) -> Tensor:
        return self.posteriors("tokens").detach()

    def posteriors(self, labels: Labels) -> Tensor:
        frames, trellises = self._frames, self._trellises
        sums = frames.tensor(frames.label_sums(trellises, labels))
        return WithGradient.apply(
            sums, lambda cost: frames.cost_gradients(trellises, labels, cost)[:1], frames.scores
        )

    def hypotheses(self, count: int) -> list[list[list[int]]]:
        def work(n: int) -> list[list[int]]:
            arcs = self._trellises[n].arcs
            words = np.where(arcs[:, ONSET] > 0, self._words[self._origin[arcs[:, ORIGIN]]], -1)
            return best_sequences(self._trellises[n], words, count)

        return self._frames.each(work)
