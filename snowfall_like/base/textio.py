"""The one reader of users' text files."""

import codecs
import io
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError

logger = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]

# Undecodable bytes become a lone surrogate, which valid text never holds. Raising inside the
# decoder would lose the line number, as it works a block ahead of the lines.
codecs.register_error("snowfall_like.mark", lambda error: ("\udc80", error.end))  # type: ignore[attr-defined]
_UNDECODABLE = re.compile("[\udc80\x00]")
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")  # left by `grep --color=always` and the like
_BLOCK_CHARACTERS = 1 << 18


def read_lines(
    path: StrPath,
    *,
    encoding: str | None = None,
    keep_blank: bool = False,
    compose: bool = True,
    invalid: list[InputError] | None = None,
) -> Iterator[tuple[int, str]]:
    """Stream (line number from 1, line without its ending) from a text file, packed or not.

    `encoding` is the value of the command's --encoding, if it has that option; a byte order mark
    overrules it. Accents are composed (NFC) unless `compose` is false, which is for lines that hold
    file names. An undecodable line is an error, which is raised unless `invalid` collects it.
    `str.split()` on a line handles tabs and no-break and ideographic spaces.
    """
    for first, block in read_blocks(path, encoding=encoding, compose=compose, invalid=invalid):
        for number, line in enumerate(block[:-1].split("\n"), first):
            if keep_blank or (line and not line.isspace()):
                yield number, line


def reread_lines(path: StrPath | None) -> Iterator[tuple[int, str]]:
    """The lines once more, to find the place of an error. A pipe has none: it would block."""
    if path is not None and os.path.isfile(path):
        yield from read_lines(path, invalid=[])


def read_blocks(
    path: StrPath,
    *,
    encoding: str | None = None,
    compose: bool = True,
    invalid: list[InputError] | None = None,
) -> Iterator[tuple[int, str]]:
    """What `read_lines` reads, as (first line number, many lines that each end in a newline)."""

    def clean(number: int, line: str) -> str:
        if _UNDECODABLE.search(line):
            offer = "name its encoding with --encoding, such as latin-1, or " if encoding else ""
            message = f"these bytes are not valid text; {offer}save the file as UTF-8"
            if invalid is None:
                raise InputError(message, path, number)
            invalid.append(InputError(message, path, number))
            return ""
        # Files joined with `cat` carry a byte order mark at the start of each part.
        line = line.lstrip("\ufeff")
        return unicodedata.normalize("NFC", line) if compose else line

    number = 1
    try:
        with _open_text(path, encoding) as text:
            # A block is no longer than the longest line, so only its last line can be over.
            while block := text.read(min(_BLOCK_CHARACTERS, limits.MAX_LINE_CHARACTERS)):
                if not block.endswith("\n"):
                    block += text.readline(limits.MAX_LINE_CHARACTERS + 1)
                block = block.removesuffix("\n")
                last = number + block.count("\n")
                if len(block) - block.rfind("\n") - 1 > (most := limits.MAX_LINE_CHARACTERS):
                    message = f"the line is over the limit of {most:,} characters; split it"
                    raise InputError(message, path, last)
                if "\x1b" in block:
                    block = COLOUR_CODE.sub("", block)
                if not block.isascii() or "\x00" in block:
                    block = "\n".join(map(clean, range(number, last + 1), block.split("\n")))
                yield number, block + "\n"
                number = last + 1
    except FileNotFoundError:
        raise InputError("no such file; check the path", path) from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{error.strerror}; give a readable file", path) from None
    except LookupError:
        raise InputError(f"{encoding!r} is no encoding; give one such as latin-1 or gbk") from None
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # each of xopen's decompressors has errors of its own
        message = f"the file is damaged or cut short ({error}); copy or download it again"
        raise InputError(message, path, number) from None


@contextmanager
def _open_text(path: StrPath, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    from xopen import xopen

    with _PackedFile(io.FileIO(path)) as file, xopen(file, "rb", threads=0) as unpacked:
        stream = io.BufferedReader(_Limited(unpacked, file, path), 1 << 16)
        marked: str = json.detect_encoding(stream.peek(4)[:4])
        if marked not in ("utf-8-sig", "utf-16", "utf-32"):
            marked = encoding or "utf-8"
            if codecs.lookup(marked).name != "utf-8" and _looks_like_utf8(stream.peek()):
                logger.warning("%s looks like UTF-8, but is read as %s", path, marked)
        yield io.TextIOWrapper(stream, encoding=marked, errors="snowfall_like.mark")


def _looks_like_utf8(head: bytes) -> bool:
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(head)
    return not text.isascii() and "\ufffd" not in text


class _PackedFile(io.BufferedReader):
    """A file for a decompressor, which gets little at a time so that `tell` shows what it used."""

    # Without a name xopen goes by content: browsers unpack a .gz file and leave its name.
    name = ""

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: 1 << 13])


class _Limited(io.RawIOBase):
    """The bytes of `unpacked`, while they are not too many, outright or for those of `packed`."""

    def __init__(self, unpacked: Any, packed: BinaryIO, path: StrPath) -> None:
        self._unpacked, self._packed, self._path = unpacked, packed, path
        self._size, self._stored = 0, os.fstat(packed.fileno()).st_size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto1(buffer)
        self._size += count
        if max(self._size, self._stored) > limits.MAX_DECOMPRESSED_BYTES:
            message = f"the text is over the limit of {limits.MAX_DECOMPRESSED_BYTES:,} bytes"
            raise InputError(f"{message}; use a part of it", self._path)
        # A pipe does not tell how much of it has been read.
        measurable = self._size > limits.FREE_EXPANSION_BYTES and self._packed.seekable()
        if measurable and self._size > limits.MAX_EXPANSION * self._packed.tell():
            message = f"unpacks to over the limit of {limits.MAX_EXPANSION} times its size"
            raise InputError(f"{message}; if it is sound, unpack it first", self._path)
        return count
