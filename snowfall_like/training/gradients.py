"""One step's gradient: summed over batches and ranks, normalised, checked and clipped."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from snowfall_like.data.batch import Batch
from snowfall_like.training.config import TrainingConfig
from snowfall_like.training.monitor import Totals
from snowfall_like.training.ranks import Ranks
from snowfall_like.training.task import BatchLoss, Figure, Task


class Objective(nn.Module):
    """The task under autocast, in the form that DistributedDataParallel wraps."""

    def __init__(self, task: Task, device: torch.device, precision: torch.dtype) -> None:
        super().__init__()
        self.task, self._device, self._precision = task, device, precision
        self.losses: list[BatchLoss] = []

    def evaluate(self, batch: Batch, progress: float) -> BatchLoss:
        mixed = self._precision != torch.float32
        with torch.autocast(self._device.type, self._precision) if mixed else nullcontext():
            return self.task(batch, progress)

    def forward(self, fetch: Callable[[], list[Batch]], progress: float) -> Tensor:
        """The summed loss of one batch or none. Its details are appended to `losses`."""
        batches = fetch()
        self.losses += [self.evaluate(batch, progress) for batch in batches]
        # Asking a GPU whether anything was kept would make the host wait for it.
        if batches and (_on_gpu(self.losses[-1].count) or self.losses[-1].count > 0):
            return self.losses[-1].total
        # A rank with nothing to learn from must still reach a parameter in its backward pass, as
        # that is what starts the exchange of gradients which the other ranks are waiting for.
        return next(weight for weight in self.parameters() if weight.requires_grad).sum() * 0.0


class Gradients:
    def __init__(
        self, task: Task, config: TrainingConfig, ranks: Ranks, precision: torch.dtype
    ) -> None:
        self.objective = Objective(task, ranks.device, precision)
        self._config, self._ranks = config, ranks
        self._parameters = [weight for weight in task.parameters() if weight.requires_grad]
        self._module: Any = self.objective
        if ranks.world_size > 1:
            # P is unused during the CTC warm-up. Buffers are not exchanged in the forward pass,
            # which ranks make different numbers of times when their batches are uneven.
            self._module = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )

    def compute(
        self, batches: Sequence[Batch], progress: float, loss_scale: float, totals: Totals
    ) -> tuple[float, float]:
        """Leave the clipped gradient of the mean loss in `.grad`, on every rank alike.

        Returns the loss's normaliser and the gradient's norm before clipping. The gradient is of
        no use if the first is zero or the second is not finite.
        """
        losses: list[BatchLoss] = []
        pieces = [[batch] for batch in batches] or [[]]
        for piece in pieces:
            waits = self._ranks.world_size > 1 and piece is not pieces[-1]
            with self._module.no_sync() if waits else nullcontext():
                losses += self._backward(piece, progress, loss_scale, totals)
        gradients = [weight.grad for weight in self._parameters if weight.grad is not None]
        with totals.timing("model"):  # a GPU is still at the backward pass when it is asked
            count, norm = totals.add(
                losses, torch.stack(torch._foreach_norm(gradients)).double().norm()
            )
        with totals.timing("optimiser"):
            (count,) = self._ranks.sum([count])
            if count == 0:
                return count, math.nan
            # DistributedDataParallel takes the mean over ranks, where the sum is wanted.
            scale = self._ranks.world_size / (count * loss_scale)
            if math.isfinite(norm):
                self._clip(gradients, scale, norm * scale)
            return count, norm * scale

    def _backward(
        self, piece: list[Batch], progress: float, loss_scale: float, totals: Totals
    ) -> list[BatchLoss]:
        with totals.timing("model"):
            # A closure hides the batch from DDP, which would rebuild any container it is handed.
            total = self._module(lambda: piece, progress)
            losses, self.objective.losses = self.objective.losses, []
            marks = [time.perf_counter()]
            for loss in losses:
                if loss.network_output is not None and loss.network_output.requires_grad:
                    loss.network_output.register_hook(lambda _: marks.append(time.perf_counter()))
            (total * loss_scale).backward()
        in_loss = sum(loss.loss_seconds for loss in losses) + marks[-1] - marks[0]
        totals.seconds["loss"] += in_loss
        totals.seconds["model"] -= in_loss
        return losses

    @torch.no_grad()
    def _clip(self, gradients: list[Tensor], scale: float, norm: float) -> None:
        """Multiply by `scale`, which makes their norm `norm`, and apply the limits."""
        value_limit, norm_limit = self._config.clip_value, self._config.clip_norm
        shrink = norm_limit / norm if norm_limit is not None and norm > norm_limit else 1.0
        torch._foreach_mul_(gradients, scale * shrink)
        # No element is larger than the norm, so the pass is usually saved.
        if value_limit is not None and norm * shrink > value_limit:
            for gradient in gradients:
                gradient.clamp_(-value_limit, value_limit)


def _on_gpu(figure: Figure) -> bool:
    return isinstance(figure, Tensor) and figure.is_cuda
