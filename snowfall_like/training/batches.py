"""The loop's batches, from a prepared training set and a prepared validation set."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from snowfall_like.data import loader
from snowfall_like.data.batch import Batch
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.data.loader import DataConfig
from snowfall_like.data.prepared import PreparedSet

# cuDNN plans again, and the allocator grows, for each new shape.
GPU_PAD_SECONDS = 0.32


class PreparedBatches:
    """One rank's share of the data. `data.max_hours` limits the training set only."""

    def __init__(
        self, train: PreparedSet, valid: PreparedSet, config: DataConfig, front_end: FrontEnd
    ) -> None:
        self.train, self.valid, self.config, self.front_end = train, valid, config, front_end

    def training(self, device: torch.device, **place: int) -> Iterator[Batch]:
        """The epoch that `seed`, `epoch`, `skip`, `rank` and `world_size` determine."""
        return self._open(loader.training_batches, self.train, self.config, device, **place)

    def validation(self, device: torch.device, **place: int) -> Iterator[Batch]:
        """The share of `rank` among `world_size`. Each cut is on exactly one rank."""
        whole = dataclasses.replace(self.config, max_hours=None)
        return self._open(
            loader.evaluation_batches, self.valid, whole, device, perturbed=False, **place
        )

    def _open(
        self,
        batches: Callable[..., Iterator[Batch]],
        prepared: PreparedSet,
        config: DataConfig,
        device: torch.device,
        **options: Any,
    ) -> Iterator[Batch]:
        on_gpu = device.type == "cuda"
        if on_gpu and config.pad_multiple == 1:
            frames = max(round(GPU_PAD_SECONDS / self.front_end.hop_seconds), 1)
            config = dataclasses.replace(config, pad_multiple=frames)
        return batches(prepared, config, front_end=self.front_end, pin_memory=on_gpu, **options)

    def epoch_batches(self, *, seed: int, epoch: int, world_size: int) -> int:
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
