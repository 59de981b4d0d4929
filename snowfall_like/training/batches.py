"""What the loop asks of its data, and its batches from two prepared sets."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import torch

from snowfall_like.data import loader
from snowfall_like.data.batch import Batch
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.data.loader import DataConfig
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.data.workers import prefetched


class BatchSource(Protocol):
    """What the loop trains on. `identity` and `settings` are as in `Task`."""

    def training(
        self, device: torch.device, *, seed: int, epoch: int, skip: int, rank: int, world_size: int
    ) -> Iterator[Batch]: ...

    def validation(
        self, device: torch.device, *, rank: int, world_size: int
    ) -> Iterator[Batch]: ...

    def epoch_batches(self, world_size: int) -> int: ...

    def identity(self) -> dict[str, Any]: ...

    def settings(self) -> dict[str, Any]: ...


class PreparedBatches:
    """One rank's share of the data.

    For a GPU, a thread calls `prepare` on each training batch shortly before its step.
    """

    def __init__(
        self,
        train: PreparedSet,
        valid: PreparedSet,
        config: DataConfig,
        front_end: FrontEnd,
        prepare: Callable[[torch.device, Batch], Batch] | None = None,
    ) -> None:
        self.train, self.valid, self.config, self.front_end = train, valid, config, front_end
        self._prepare = prepare

    def training(self, device: torch.device, **place: Any) -> Iterator[Batch]:
        """The epoch that `seed`, `epoch`, `skip`, `rank` and `world_size` determine."""
        batches = loader.training_batches(self.train, self.config, **place, **self._options(device))
        if self._prepare is None or device.type != "cuda":
            return batches
        on_device = partial(torch.cuda.set_device, device)
        return prefetched(partial(self._prepare, device), batches, 1, on_device)

    def validation(self, device: torch.device, **place: Any) -> Iterator[Batch]:
        """The share of `rank` among `world_size`. Each cut is on exactly one rank."""
        config = dataclasses.replace(self.config, max_hours=self.config.max_valid_hours)
        return loader.evaluation_batches(
            self.valid, config, perturbed=False, **place, **self._options(device)
        )

    def _options(self, device: torch.device) -> dict[str, Any]:
        return {"front_end": self.front_end, "pin_memory": device.type == "cuda"}

    def epoch_batches(self, world_size: int) -> int:
        return loader.count_training_batches(self.train, self.config, world_size)

    def identity(self) -> dict[str, Any]:
        """The content and not the path, so that the data may move between runs."""
        checksum = 0
        for name, _, text in self.train.supervisions():
            checksum = zlib.crc32(f"{name} {text}\n".encode(), checksum)
        summary = f"{len(self.train)} cuts of {self.train.frames} frames (labels {checksum:08x})"
        return {"the training set": summary}

    def settings(self) -> dict[str, Any]:
        return {"data": dataclasses.asdict(self.config)}
