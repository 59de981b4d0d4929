"""Checkpoints, which let a run carry on as if it had never stopped, and averages of weights.

A checkpoint holds `weights.NAME`, `optimizer.NAME/KEY`, `average.NAME`, `state` (JSON as bytes:
step, epoch, position, seconds, loss scale and settings) and `checksum` (the CRC-32 of the other
names and arrays, in order of name).
"""

import dataclasses
import json
import logging
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.models.tensors import to_arrays, to_tensors
from snowfall_like.training.config import TrainingConfig

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PARTS = ("weights", "optimizer", "average")


@dataclass
class RunState:
    step: int = 0
    epoch: int = 0
    position: int = 0  # batches of this epoch that each rank has been asked for
    seconds: float = 0.0
    loss_scale: float = 1.0
    good_steps: int = 0  # since the loss scale last changed
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    state: RunState
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    average: dict[str, Tensor]  # the moving average of the weights, if one is kept


class Checkpoints:
    def __init__(self, folder: Path, config: TrainingConfig) -> None:
        self.folder, self.config = folder, config

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("step-*"))
        matches = (re.fullmatch(r"step-(\d{8,})\.safetensors", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def save(self, checkpoint: Checkpoint) -> None:
        """Older checkpoints are removed only once this one is whole on the disk."""
        state = json.dumps(dataclasses.asdict(checkpoint.state)).encode()
        arrays = {"state": np.frombuffer(state, dtype=np.uint8)}
        for part in _PARTS:
            arrays |= to_arrays(getattr(checkpoint, part), f"{part}.")
        arrays["checksum"] = np.array([_checksum(arrays)], dtype=np.int64)
        try:
            write_arrays(self.path(checkpoint.state.step), arrays, FORMAT_VERSION)
        except OSError as error:
            raise OSError(
                f"cannot save a checkpoint in {self.folder} ({error}); earlier ones are whole, "
                "so make room and run the same command again"
            ) from None
        steps = self.steps()
        for step in set(steps[: -self.config.keep_checkpoints]) - set(self.averaged_steps()):
            self.path(step).unlink(missing_ok=True)

    def load(self, step: int) -> Checkpoint:
        path = self.path(step)
        arrays = read_arrays(path, FORMAT_VERSION)
        stored = arrays.pop("checksum", np.array([]))
        if stored.tolist() != [_checksum(arrays)]:
            raise InputError("is damaged (its checksum is wrong)", path)
        state = build(RunState, json.loads(arrays["state"].tobytes()), path=path)
        return Checkpoint(state, *(to_tensors(arrays, f"{part}.") for part in _PARTS))

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole. Damaged ones after it are set aside."""
        # Only the holder of the run's lock calls this, so nobody is still writing these.
        for leftover in self.folder.glob(".partial-*"):
            leftover.unlink()
        damaged: list[Path] = []
        for step in reversed(self.steps()):
            try:
                checkpoint = self.load(step)
            except InputError as error:
                if str(error).endswith("upgrade snowfall-like"):  # newer, not damaged
                    raise
                logger.warning("%s. Trying the checkpoint before it", error)
                damaged.append(self.path(step))
                continue
            for path in damaged:
                path.replace(path.with_suffix(".damaged"))
            return checkpoint
        if damaged:
            message = (
                "every checkpoint is damaged; restore one, or delete this folder to start over"
            )
            raise InputError(message, self.folder)
        return None

    def averaged_steps(self) -> list[int]:
        """The newest checkpoint, and before it the last of those saved at the regular interval.

        One saved on a signal does not count, or an interruption would change the final weights.
        """
        *earlier, newest = self.steps()
        regular = [step for step in earlier if step % self.config.checkpoint_steps == 0]
        return [*regular, newest][-self.config.average_checkpoints :]


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    """safetensors notices a file that is cut short, but not changed bytes."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def mean_of_checkpoints(checkpoints: Checkpoints) -> dict[str, Tensor]:
    """Floating-point tensors are averaged, running statistics included; counters are the newest."""
    *earlier, newest = checkpoints.averaged_steps()
    weights, used = checkpoints.load(newest).weights, [newest]
    sums = {name: value.double() for name, value in weights.items() if value.is_floating_point()}
    for step in earlier:
        try:
            others = checkpoints.load(step).weights
        except InputError as error:
            logger.warning("%s. It is left out of the average", error)
            continue
        used.append(step)
        for name, total in sums.items():
            total += others[name]
    logger.info("averaged the weights of steps %s", ", ".join(map(str, sorted(used))))
    return weights | {name: (sums[name] / len(used)).to(weights[name].dtype) for name in sums}


class MovingAverage:
    """An exponential moving average of a module's trained parameters and running statistics."""

    def __init__(self, module: nn.Module, decay: float, stored: Mapping[str, Tensor]) -> None:
        self._module, self._decay = module, decay
        self.weights = {
            name: stored.get(name, value).detach().to(value.device, copy=True)
            for name, value in self._current().items()
        }

    @torch.no_grad()
    def update(self, step: int) -> None:
        # The memory starts short, or the random initial weights would linger in a short run.
        decay = min(self._decay, (1 + step) / (10 + step))
        for name, value in self._current().items():
            self.weights[name].lerp_(value, 1 - decay)

    def _current(self) -> dict[str, Tensor]:
        return {
            name: value
            for name, value in self._module.state_dict(keep_vars=True).items()
            if value.is_floating_point()
            and (value.requires_grad or not isinstance(value, nn.Parameter))
        }
