"""The fused engine on a GPU. The pruned search of the decoding graph stays on the CPU."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.graphs.chain import Chain
from snowfall_like.objectives.config import Labels
from snowfall_like.objectives.fused import FusedEngine, WithGradient

try:
    from snowfall_like.kernels.triton_sweep import DeviceGraphs, NodeGraph, Sweep, sweep
except ImportError:
    message = "the fused engine needs Triton 3 on CUDA, which comes with torch 2.4 or later"
    raise InputError(f"{message}; upgrade torch, or use the k2 engine") from None


class TritonEngine(FusedEngine):
    def numerator(
        self, scores: Tensor, lengths: list[int], chains: Sequence[Chain], bigram: Tensor
    ) -> "_DevicePaths":
        graphs = []
        for chain in chains:
            arcs = chain.token_graph()
            graphs.append(
                NodeGraph(chain.token, arcs.source, arcs.target, chain.weight, chain.cell)
            )
        return _DevicePaths(
            scores, lengths, DeviceGraphs(graphs, self._modified, False, scores.device), bigram
        )

    def denominator(self, scores: Tensor, lengths: list[int], bigram: Tensor) -> "_DevicePaths":
        graphs = _every_pair(len(bigram), self._modified, scores.device)
        return _DevicePaths(scores, lengths, graphs, self._denominator_bigram(bigram))


@cache
def _every_pair(size: int, modified: bool, device: torch.device) -> DeviceGraphs:
    token = np.arange(size)
    source, target = np.repeat(token, size - 1), np.tile(token[1:], size)
    cell = np.concatenate([source * size + target, token * size])
    return DeviceGraphs(
        [NodeGraph(token, source, target, np.zeros(len(cell)), cell)], modified, True, device
    )


class _DevicePaths:
    def __init__(
        self, scores: Tensor, lengths: list[int], graphs: DeviceGraphs, bigram: Tensor
    ) -> None:
        self._scores, self._bigram = scores, bigram.to(scores.device)
        self._problem = (scores, torch.tensor(lengths, device=scores.device), graphs, self._bigram)
        self._graphs, self._sweep = graphs, sweep(*self._problem)

    def _gradients(self, result: Sweep, weights: Tensor) -> tuple[Tensor, Tensor]:
        to_bigram = result.by_cell.new_zeros(self._bigram.numel())
        if not self._graphs.shared:
            to_bigram.index_add_(
                0, self._graphs.cells.flatten(), (result.by_cell * weights[:, None]).flatten()
            )
        to_scores = result.by_token * weights[:, None, None]
        return to_scores.to(self._scores), to_bigram.view_as(self._bigram).to(self._bigram)

    @property
    def totals(self) -> Tensor:
        return WithGradient.apply(
            self._sweep.totals,
            lambda g: self._gradients(self._sweep, g),
            self._scores,
            self._bigram,
        )

    def occupancy(self) -> Tensor:
        return self._sweep.by_token.to(self._scores)

    def posteriors(self, labels: Labels) -> Tensor:
        def backward(cost: Tensor) -> tuple[Tensor, Tensor]:
            result = sweep(*self._problem, cost, labels == "onsets")
            return self._gradients(result, torch.ones_like(result.totals))

        sums = self._sweep.by_onset if labels == "onsets" else self._sweep.by_token
        return WithGradient.apply(sums.to(self._scores), backward, self._scores, self._bigram)
