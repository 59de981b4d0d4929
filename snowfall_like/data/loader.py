"""Batches for training and for evaluation, streamed from a prepared set."""

import logging
import math
import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import accumulate

import numpy as np
import torch

from snowfall_like.data.batch import Batch, Supervision
from snowfall_like.data.buckets import BatchPlan, Permutation
from snowfall_like.data.data_config import DataConfig
from snowfall_like.data.front_end import Fbank, FrontEnd
from snowfall_like.data.pauses import find_pauses, with_margins
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.data.workers import prefetched

__all__ = ["DataConfig", "count_training_batches", "evaluation_batches", "training_batches"]

logger = logging.getLogger(__name__)

_MAX_DEFAULT_WORKERS = 4


def count_training_batches(prepared: PreparedSet, config: DataConfig, world_size: int = 1) -> int:
    """How many batches each rank gets in every epoch, whatever the front end."""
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

    The result depends on the arguments alone, and not on `config.workers`. All ranks get the same
    number of batches: the epoch's first ones come again where that is needed to fill the last step.
    `front_end` is by default the one that the set stores. `pin_memory` is for a GPU.
    """
    from snowfall_like.data.augment import applicable, augment  # decoding need not wait for numba

    front_end = front_end or prepared.front_end
    maker = _BatchMaker(prepared, config, front_end, pin_memory)
    plan, fitted, hop = maker.plan, applicable(config, front_end), front_end.hop_seconds
    # No error, as the shipped configs ask for the filterbank's and serve every front end.
    for name in config.asked_but_off_in(fitted) if epoch == 0 else ():
        logger.warning("data.%s does not apply to this model's front end, and is off", name)
    order = Permutation(len(plan), seed, epoch)

    def make(step: int) -> Batch:
        turn = step * world_size + rank
        number = order[turn % len(plan)]
        records = plan.records(number, shuffle_keys=(seed, epoch))
        examples = [prepared.example(record, front_end) for record in records]
        rng = np.random.default_rng([seed % 2**64, epoch, turn])
        if margin := round(fitted.margin_seconds / hop):
            examples = [with_margins(example, margin, rng) for example in examples]
        # One tempo for the whole batch, so that stretching adds no padding.
        change = rng.uniform(-fitted.time_stretch, fitted.time_stretch)
        sizes = [max(1, round(len(example.frames) * (1 + change))) for example in examples]
        # A bucket's cuts have two widths, for the faster tempos and for the slower.
        width = maker.bucket_width(number, 2 * margin, 1 + fitted.time_stretch * (change > 0))
        rows = _rows(sizes, width, round(fitted.join_seconds / hop), rng)
        lengths = [sum(sizes[n] for n in row) for row in rows]
        features = maker.allocate(lengths, width * len(rows[0]))
        shape = features.shape[:2]
        pauses = torch.empty(shape, dtype=torch.bool, device="cpu", pin_memory=pin_memory)
        pauses.numpy()[:] = False
        supervisions: list[list[Supervision]] = [[] for _ in rows]
        for r, row in enumerate(rows):
            for n, start in zip(row, accumulate((sizes[n] for n in row), initial=0), strict=False):
                _, clean, own = examples[n]
                place = r, slice(start, start + sizes[n])
                own, shown = augment(clean, own, features.numpy()[place], front_end, fitted, rng)
                supervisions[r] += [s._replace(start=s.start + start) for s in own]
                if isinstance(front_end, Fbank):
                    pauses.numpy()[place] = find_pauses(clean, hop)[shown]
        ids = ["+".join(examples[n].cut_id for n in row) for row in rows]
        return _batch(features, lengths, ids, supervisions, pauses=pauses)

    yield from maker.run(make, range(skip, -(-len(plan) // world_size)))


def evaluation_batches(
    prepared: PreparedSet,
    config: DataConfig | None = None,
    *,
    rank: int = 0,
    world_size: int = 1,
    speakers: Collection[str] | None = None,
    perturbed: bool = True,
    front_end: FrontEnd | None = None,
    pin_memory: bool = False,
) -> Iterator[Batch]:
    """Each cut exactly once over all ranks, longest first, without augmentation.

    `speakers` keeps only their supervisions; `perturbed=False` skips speed-perturbed copies.
    """
    maker = _BatchMaker(
        prepared, config or DataConfig(), front_end or prepared.front_end, pin_memory
    )

    def wanted(supervisions: list[Supervision]) -> list[Supervision]:
        return [s for s in supervisions if speakers is None or s.speaker in speakers]

    def make(number: int) -> Batch | None:
        examples = []
        for record in maker.plan.records(number):
            labels = prepared.labels(record)
            if wanted(labels.supervisions) and (perturbed or labels.speed == 1.0):
                examples.append(prepared.example(record, maker.front_end))
        if not examples:
            return None
        lengths = [len(example.frames) for example in examples]
        features = maker.allocate(lengths, maker.bucket_width(number))
        for example, row in zip(examples, features.numpy(), strict=True):
            row[: len(example.frames)] = example.frames
        ids = [example.cut_id for example in examples]
        return _batch(features, lengths, ids, [wanted(e.supervisions) for e in examples])

    yield from maker.run(make, range(rank, len(maker.plan), world_size))


class _BatchMaker:
    """Where batches are made, and in what memory and shape."""

    def __init__(
        self, prepared: PreparedSet, config: DataConfig, front_end: FrontEnd, pin_memory: bool
    ) -> None:
        self.plan, self.front_end = _plan(prepared, config), front_end
        self._config, self._pinned = config, pin_memory
        self._frames_per_stored = prepared.front_end.hop_seconds / front_end.hop_seconds

    def run(self, make: Callable[[int], Batch | None], numbers: range) -> Iterator[Batch]:
        workers, initializer = self._config.workers, None
        if workers is None:
            # On a CPU the network has a use for every core, and a worker would only get in its way.
            workers = min(_MAX_DEFAULT_WORKERS, os.cpu_count() or 1) if self._pinned else 0
        if self._pinned:
            # A new thread starts on GPU 0, and pinning there would open it for every rank.
            initializer = partial(torch.cuda.set_device, torch.cuda.current_device())
        for batch in prefetched(make, numbers, workers, initializer):
            if batch is not None:
                yield batch

    def bucket_width(self, number: int, margins: int = 0, stretch: float = 1.0) -> int:
        """The frames that hold any cut of the batch's bucket, or 0 if cuts are not padded so."""
        if not (self._pinned if self._config.pad_to_bucket is None else self._config.pad_to_bucket):
            return 0
        # One frame more, since another front end may round a length the other way.
        longest = (self.plan.longest(number) + 1) * self._frames_per_stored
        return math.ceil((longest + margins) * stretch)

    def allocate(self, lengths: list[int], least: int) -> torch.Tensor:
        """(N, T, dim) with zeros in the padding, and the real frames still to be filled."""
        multiple = self._config.pad_multiple
        frames = -(-max(*lengths, least) // multiple) * multiple
        shape = len(lengths), frames, self.front_end.dim
        features = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=self._pinned)
        for row, length in zip(features.numpy(), lengths, strict=True):
            row[length:] = 0
        return features


def _plan(prepared: PreparedSet, config: DataConfig) -> BatchPlan:
    batch_frames = round(config.batch_seconds / prepared.front_end.hop_seconds)
    return BatchPlan(prepared, batch_frames, config.buckets, config.max_hours)


def _rows(sizes: list[int], width: int, most: int, rng: np.random.Generator) -> list[list[int]]:
    """Which cuts stand in each row. In half of the batches several do, up to `most` frames.

    Cuts that are padded to a `width` are joined in one way only, to keep the shapes few.
    """
    count, room = len(sizes), most // max(*sizes, width)
    # A row that lacks a cut is padded, so only numbers that share the cuts out nearly evenly.
    fitting = [k for k in range(2, min(room, count) + 1) if -count % k <= count / 8]
    if not fitting or rng.random() < 0.5:
        return [[n] for n in range(count)]
    rows = -(-count // (fitting[-1] if width else rng.choice(fitting)))
    return [rng.permutation(np.arange(row, count, rows)).tolist() for row in range(rows)]


def _batch(
    features: torch.Tensor,
    lengths: list[int],
    cut_ids: list[str],
    supervisions: list[list[Supervision]],
    **more: torch.Tensor,
) -> Batch:
    return Batch.from_fields(
        features=features,
        lengths=torch.from_numpy(np.array(lengths, np.int64)),
        cut_ids=cut_ids,
        supervisions=supervisions,
        **more,
    )
