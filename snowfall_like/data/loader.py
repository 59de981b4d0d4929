"""Batches for training and for evaluation, streamed from a prepared set."""

from collections.abc import Collection, Iterator

import numpy as np
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.data.batch import Batch, Supervision
from snowfall_like.data.buckets import BatchPlan
from snowfall_like.data.data_config import DataConfig
from snowfall_like.data.features import FRAME_SHIFT, NUM_MEL
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.data.shuffle import Permutation

__all__ = ["DataConfig", "count_training_batches", "evaluation_batches", "training_batches"]


def count_training_batches(prepared: PreparedSet, config: DataConfig, world_size: int = 1) -> int:
    """How many batches each rank gets in every epoch."""
    return -(-len(_plan(prepared, config)) // world_size)


def training_batches(
    prepared: PreparedSet,
    config: DataConfig,
    *,
    seed: int,
    epoch: int,
    skip: int = 0,
    rank: int = 0,
    world_size: int = 1,
    front_end: FrontEnd | None = None,
    pin_memory: bool = False,
) -> Iterator[Batch]:
    """One shuffled, augmented epoch, less this rank's first `skip` batches, which cost nothing.

    The result depends on the arguments alone. All ranks get the same number of batches: the
    epoch's first ones come again where that is needed to fill the last step.
    """
    from snowfall_like.data.augment import augment  # decoding need not wait for numba

    plan = _plan(prepared, config, front_end)
    order = Permutation(len(plan), seed, epoch)
    for step in range(skip, -(-len(plan) // world_size)):
        turn = step * world_size + rank
        records = plan.records(order[turn % len(plan)], shuffle_keys=(seed, epoch))
        rng = np.random.default_rng([seed % 2**64, epoch, turn])
        # One tempo for the whole batch, so that stretching adds no padding.
        stretch = 1 + rng.uniform(-config.time_stretch, config.time_stretch)
        lengths = [max(1, round(record.frames * stretch)) for record in records]
        features = _allocate(lengths, config)
        cut_ids, supervisions = [], []
        for record, length, row in zip(records, lengths, features, strict=True):
            labels, stored = prepared.labels(record), prepared.features(record)
            cut_ids.append(labels.cut_id)
            supervisions.append(augment(stored, labels.supervisions, row[:length], config, rng))
        batch = _batch(features, lengths, cut_ids, supervisions)
        yield batch.pin_memory() if pin_memory else batch


def evaluation_batches(
    prepared: PreparedSet,
    config: DataConfig,
    *,
    rank: int = 0,
    world_size: int = 1,
    speakers: Collection[str] | None = None,
    perturbed: bool = True,
    front_end: FrontEnd | None = None,
    pin_memory: bool = False,
) -> Iterator[Batch]:
    """Each cut exactly once over all ranks, longest first, as it is stored.

    `speakers` keeps only their supervisions; `perturbed=False` skips speed-perturbed copies.
    """
    plan = _plan(prepared, config, front_end)
    for number in range(rank, len(plan), world_size):
        records, cut_ids, supervisions = [], [], []
        for record in plan.records(number):
            labels = prepared.labels(record)
            kept = [s for s in labels.supervisions if speakers is None or s.speaker in speakers]
            if kept and (perturbed or labels.speed == 1.0):
                records.append(record)
                cut_ids.append(labels.cut_id)
                supervisions.append(kept)
        if records:
            lengths = [record.frames for record in records]
            features = _allocate(lengths, config)
            for record, row in zip(records, features, strict=True):
                row[: record.frames] = prepared.features(record)
            batch = _batch(features, lengths, cut_ids, supervisions)
            yield batch.pin_memory() if pin_memory else batch


def _plan(
    prepared: PreparedSet, config: DataConfig, front_end: FrontEnd | None = None
) -> BatchPlan:
    if front_end not in (None, prepared.front_end):
        raise InputError(f"stores the features of {prepared.front_end}", prepared.folder)
    batch_frames = round(config.batch_seconds / FRAME_SHIFT)
    return BatchPlan(prepared, batch_frames, config.buckets, config.max_hours)


def _allocate(lengths: list[int], config: DataConfig) -> np.ndarray:
    """(N, T, 80) with zeros in the padding, and the real frames still to be filled."""
    frames = -(-max(lengths) // config.pad_multiple) * config.pad_multiple
    features = np.empty((len(lengths), frames, NUM_MEL), np.float32)
    for row, length in zip(features, lengths, strict=True):
        row[length:] = 0
    return features


def _batch(
    features: np.ndarray,
    lengths: list[int],
    cut_ids: list[str],
    supervisions: list[list[Supervision]],
) -> Batch:
    return Batch.from_fields(
        features=torch.from_numpy(features),
        lengths=torch.tensor(lengths, dtype=torch.int64),
        cut_ids=cut_ids,
        supervisions=supervisions,
    )
