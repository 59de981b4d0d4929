"""Sizes past which input is refused before it can exhaust memory. See docs/limits.md."""

import io
import os
from typing import Any, BinaryIO

from snowfall_like.base.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000
MAX_DECOMPRESSED_BYTES = 32 * 2**30
# A lexicon that unpacks to gigabytes would fill the memory long before the limit above, so the
# ratio is limited too. Only the same few lines over and over pack this well.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 8 * 2**20
MAX_UTTERANCE_SECONDS = 300.0
MAX_TOKENS = 5_000
MAX_GRAPH_ARCS = 500_000_000


def check_stored_size(file: BinaryIO) -> None:
    """Refuse at once a text that would reach the limit only after minutes of reading."""
    if os.fstat(file.fileno()).st_size > MAX_DECOMPRESSED_BYTES:
        message = f"the text is over the limit of {MAX_DECOMPRESSED_BYTES:,} bytes"
        raise InputError(f"{message}; use a part of it", file.name)


class LimitedExpansion(io.RawIOBase):
    """The bytes of `unpacked`, for as long as they stay in proportion to those of `packed`."""

    def __init__(self, unpacked: io.BufferedIOBase, packed: BinaryIO) -> None:
        self._unpacked, self._packed, self._size = unpacked, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto1(buffer)
        self._size += count
        # A pipe does not tell how much of it has been read.
        measurable = self._size > FREE_EXPANSION_BYTES and self._packed.seekable()
        if measurable and self._size > MAX_EXPANSION * self._packed.tell():
            message = f"unpacks to over the limit of {MAX_EXPANSION} times its size"
            raise InputError(f"{message}; if it is sound, unpack it first", self._packed.name)
        return count
