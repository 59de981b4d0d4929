"""Duration buckets over a prepared set's index, which is sorted by length."""

import hashlib
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from snowfall_like.data.index import Record
from snowfall_like.data.prepared import PreparedSet

_ROUNDS = 6


class Permutation:
    """A pseudo-random order of range(size), chosen by `keys`, in constant memory.

    A Feistel network permutes the numbers below the next power of four; applying it again until
    the result is below `size` permutes range(size).
    """

    def __init__(self, size: int, *keys: int) -> None:
        self._size = size
        self._key = repr(tuple(map(int, keys)))
        self._half_bits = max(2, ((size - 1).bit_length() + 1) // 2)

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self._size:
            raise IndexError(index)
        mask = (1 << self._half_bits) - 1
        while True:
            left, right = index >> self._half_bits, index & mask
            for round_ in range(_ROUNDS):
                digest = hashlib.blake2s(f"{self._key}{round_} {right}".encode(), digest_size=8)
                left, right = right, left ^ (int.from_bytes(digest.digest(), "little") & mask)
            index = left << self._half_bits | right
            if index < self._size:
                return index


class _Bucket(NamedTuple):
    first: int
    size: int
    batch_size: int


class BatchPlan:
    """Any batch of any epoch by its number, longest cuts first.

    A bucket is a range of the index, so the plan's size does not depend on the corpus's. With
    `max_hours` it takes evenly spaced cuts, which keeps the distribution of lengths.
    """

    def __init__(
        self, prepared: PreparedSet, batch_frames: int, buckets: int, max_hours: float | None
    ) -> None:
        self._prepared = prepared
        share = 1.0 if max_hours is None else min(1.0, max_hours / prepared.hours)
        self._cuts = max(1, round(share * len(prepared)))
        self._buckets = self._divide(batch_frames, buckets)
        counts = (-(-bucket.size // bucket.batch_size) for bucket in self._buckets)
        self._first_batches = [0, *accumulate(counts)]

    def __len__(self) -> int:
        return self._first_batches[-1]

    def records(self, batch: int, shuffle_keys: tuple[int, ...] | None = None) -> list[Record]:
        """The cuts of a batch, longest first. The keys choose which cuts of a bucket meet."""
        number = bisect_right(self._first_batches, batch) - 1
        bucket = self._buckets[number]
        begin = (batch - self._first_batches[number]) * bucket.batch_size
        members = list(range(begin, min(begin + bucket.batch_size, bucket.size)))
        if shuffle_keys is not None:
            order = Permutation(bucket.size, *shuffle_keys, number)
            members = sorted(order[member] for member in members)
        return [self._record(bucket.first + member) for member in members]

    def longest(self, batch: int) -> int:
        """The frames of the longest cut in the batch's bucket."""
        return self._record(
            self._buckets[bisect_right(self._first_batches, batch) - 1].first
        ).frames

    def _record(self, place: int) -> Record:
        """Place 0 is the longest chosen cut."""
        from_end = (2 * place + 1) * len(self._prepared) // (2 * self._cuts)
        return self._prepared.record(len(self._prepared) - 1 - from_end)

    def _divide(self, batch_frames: int, count: int) -> list[_Bucket]:
        # Edges in geometric progression give every bucket the same share of padding.
        ratio = (self._record(self._cuts - 1).frames / self._record(0).frames) ** (1 / count)
        buckets, first = [], 0
        while first < self._cuts:
            longest = self._record(first).frames
            batch_size = max(1, batch_frames // max(1, longest))
            end = bisect_left(
                range(self._cuts),
                True,
                lo=first + 1,
                key=lambda place, edge=longest * ratio: self._record(place).frames < edge,  # type: ignore[misc]
            )
            # Whole batches, so that only the last bucket has a small one.
            size = min(-(-(end - first) // batch_size) * batch_size, self._cuts - first)
            buckets.append(_Bucket(first, size, batch_size))
            first += size
        return buckets
