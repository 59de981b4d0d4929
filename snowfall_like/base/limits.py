"""Sizes past which input is refused before it can exhaust memory. See docs/limits.md."""

import io
from os import PathLike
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


def check_line_length(length: int, path: str | PathLike[str], line: int) -> None:
    if length > MAX_LINE_CHARACTERS:
        message = f"the line is over the limit of {MAX_LINE_CHARACTERS:,} characters"
        raise InputError(f"{message}; split it", path, line)


def check_text_size(size: int, path: str | PathLike[str]) -> None:
    if size > MAX_DECOMPRESSED_BYTES:
        message = f"the text is over the limit of {MAX_DECOMPRESSED_BYTES:,} bytes"
        raise InputError(f"{message}; use a part of it", path)


class PackedFile(io.BufferedReader):
    """A file for a decompressor, which gets little at a time so that `tell` shows what it used."""

    # Without a name xopen goes by content: browsers unpack a .gz file and leave its name.
    name = ""

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: 1 << 13])


class LimitedExpansion(io.RawIOBase):
    """The bytes of `unpacked`, for as long as they stay in proportion to those of `packed`."""

    def __init__(self, unpacked: Any, packed: BinaryIO, path: str | PathLike[str]) -> None:
        self._unpacked, self._packed, self._path, self._size = unpacked, packed, path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto1(buffer)
        self._size += count
        # A pipe does not tell how much of it has been read.
        measurable = self._size > FREE_EXPANSION_BYTES and self._packed.seekable()
        if measurable and self._size > MAX_EXPANSION * self._packed.tell():
            message = f"unpacks to over the limit of {MAX_EXPANSION} times its size"
            raise InputError(f"{message}; if it is sound, unpack it first", self._path)
        return count
