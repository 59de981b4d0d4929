"""What the training loop needs from a job: a `Task` to optimise."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snowfall_like.data.batch import Batch

# A tensor stays on its device until the loop reads all of a step's figures at once.
Figure = float | Tensor


@dataclass(frozen=True)
class BatchLoss:
    """A task's result for one batch. The loop descends `Σ total / Σ count` over a whole step."""

    total: Tensor
    count: Figure
    # Sums, logged per unit of `count`; a term that was not computed is left out.
    metrics: Mapping[str, Figure] = field(default_factory=dict)
    # Logged as they are, summed over the logging interval.
    tallies: Mapping[str, Figure] = field(default_factory=dict)
    # The utterances, and (N,) bool for those that are in `total`.
    ids: Sequence[str] = ()
    kept: Tensor | None = None
    # The time of the loss's forward call, and the tensor at which its backward pass hands over
    # to the network's. They only serve the log of where a step's time goes.
    loss_seconds: float = 0.0
    network_output: Tensor | None = None


class Task(nn.Module):
    """A network with its loss. Checkpoints hold its `state_dict`.

    `forward` runs under the loop's autocast, in training or evaluation mode. It must draw its
    random numbers from torch's global generator: the loop seeds that at every step, which is what
    makes a resumed run equal to an unbroken one.
    """

    # Every key that `BatchLoss.metrics` and `.tallies` may hold, so that ranks can add them up.
    metric_names: tuple[str, ...] = ()
    tally_names: tuple[str, ...] = ()
    # What `save` writes. A folder that holds one of these and is not a run of ours is refused.
    outputs: tuple[str, ...] = ()
    # Set before each step, for tasks with an autoregressive decoder.
    teacher_forcing: float = 1.0
    # Time spent once on what later epochs and runs reuse. It does not count against `minutes`.
    unbudgeted_seconds: float = 0.0
    # The batch's tensors that the loop does not move to the device.
    host_fields: tuple[str, ...] = ("lengths",)

    def forward(self, batch: Batch, progress: float) -> BatchLoss:
        """`progress` runs from 0 to 1 over the run's budget."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the final product. Called on the first rank, with the final weights in place."""
        raise NotImplementedError

    def start(self) -> None:
        """Called before the first step of a fresh run, on the CPU, and not on resuming."""

    def expect(self, weights: Mapping[str, Tensor]) -> None:
        """Called on resuming, before a checkpoint's `weights` are loaded."""

    def rehearse(self, device: torch.device) -> None:
        """Try what later phases need, so that it fails before the first step, or compiles then."""

    def identity(self) -> dict[str, Any]:
        """JSON values that a resumed run must share with its checkpoint."""
        return {}

    def settings(self) -> dict[str, Any]:
        """JSON values that may change on resuming. Changes are logged."""
        return {}

    def pretrained(self) -> list[nn.Parameter]:
        """Parameters that learn at `optimizer.encoder_lr`."""
        return []

    def undecayed(self) -> list[nn.Parameter]:
        """Parameters that get neither weight decay nor Muon: biases and norms, of any shape."""
        return [
            parameter
            for path, module in self.named_modules()
            for name, parameter in module.named_parameters(path, recurse=False)
            if parameter.dim() < 2
            or "bias" in re.split("[._]", name)
            or re.search(r"Norm(\dd)?$", type(module).__name__)
        ]
