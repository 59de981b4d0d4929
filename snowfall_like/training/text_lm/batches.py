"""The loop's batches of sentences, held in memory as word pieces."""

import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.data.batch import Batch
from snowfall_like.data.buckets import Permutation
from snowfall_like.models.text_model import PADDING

# A longer sentence is cut into rows of this many targets, each with a context of its own.
_LONGEST = 128
_HELD_OUT = 200  # one batch in so many validates
# oneDNN and cuDNN plan again for each new shape, so a batch's width is rounded up to few values.
_WIDTH_STEP = 1.08


class TextBatches:
    """Rows of like length are batched once. An epoch is a new order of those batches."""

    def __init__(self, sentences: Iterable[list[int]], batch_tokens: int) -> None:
        stream, starts, sizes = array("i"), array("q"), array("i")
        for ids in sentences:
            for first in range(0, len(ids) - 1, _LONGEST):
                starts.append(len(stream) + first)
                sizes.append(min(len(ids) - first, _LONGEST + 1))
            stream.fromlist(ids)
        self._ids, self._starts, self._sizes = map(np.asarray, (stream, starts, sizes))
        self._batch_tokens = batch_tokens
        steps = np.ceil(np.log(self._sizes) / np.log(_WIDTH_STEP))
        batches, rng = [], np.random.default_rng(0)
        for step in np.unique(steps):
            rows = rng.permutation(np.flatnonzero(steps == step))
            width = int(self._sizes[rows].max())
            count = max(1, batch_tokens // width)
            batches += [(rows[n : n + count], width) for n in range(0, len(rows), count)]
        if len(batches) < 2:
            raise InputError("the text is too short for a neural LM; give more, or use `lm train`")
        batches = [batches[n] for n in rng.permutation(len(batches))]
        held = -(-len(batches) // _HELD_OUT)
        self._valid, self._train = batches[:held], batches[held:]

    def training(
        self, device: torch.device, *, seed: int, epoch: int, skip: int, rank: int, world_size: int
    ) -> Iterator[Batch]:
        order = Permutation(len(self._train), seed, epoch)
        for step in range(skip, self.epoch_batches(world_size)):
            yield self._batch(*self._train[order[(step * world_size + rank) % len(self._train)]])

    def validation(self, device: torch.device, *, rank: int, world_size: int) -> Iterator[Batch]:
        return (self._batch(*batch) for batch in self._valid[rank::world_size])

    def epoch_batches(self, world_size: int) -> int:
        return -(-len(self._train) // world_size)

    def identity(self) -> dict[str, Any]:
        text = f"{len(self._ids)} pieces ({zlib.crc32(self._ids.data):08x})"
        return {"the text": text, "batch_tokens": self._batch_tokens}

    def settings(self) -> dict[str, Any]:
        return {}

    def _batch(self, rows: np.ndarray, width: int) -> Batch:
        places = np.arange(width)
        ids = self._ids.take(self._starts[rows, None] + places, mode="clip").astype(np.int64)
        ids[places >= self._sizes[rows, None]] = PADDING
        return Batch.from_fields(ids=torch.from_numpy(ids))
