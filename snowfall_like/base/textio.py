"""The one reader of users' text files."""

import codecs
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from snowfall_like.base import file_kinds, limits
from snowfall_like.base.errors import InputError

StrPath = str | os.PathLike[str]

# Undecodable bytes become a lone surrogate, which valid text never holds. Raising inside the
# decoder would lose the line number, as it works a block ahead of the lines.
codecs.register_error("snowfall_like.mark", lambda error: ("\udc80", error.end))  # type: ignore[attr-defined]
_NOT_TEXT = re.compile(r"[\udc80\x00]|\x1b\[")
_DECLARED = re.compile(rb"""<\?xml[^>]*encoding=["'](?!(?i:utf-16))([\w-]+)""")
_BLOCK_CHARACTERS = 1 << 18
_ONE_LINERS = file_kinds.JSON, file_kinds.XML, file_kinds.ELAN


def read_lines(
    path: StrPath,
    *,
    encoding: str | None = None,
    keep_blank: bool = False,
    compose: bool = True,
    expected: str | None = None,
) -> Iterator[tuple[int, str]]:
    """Stream (line number from 1, line without its ending) from a text file, packed or not.

    `encoding` is the value of the command's --encoding, if it has that option; a byte order mark
    or an XML declaration overrules it. Accents are composed (NFC) unless `compose` is false, which
    is for lines that hold file names.
    `str.split()` on a line handles tabs and no-break and ideographic spaces.

    `expected` says what the lines should hold, as in "a lexicon". With it, JSON, XML, subtitles and
    annotation files are refused.
    """
    for first, block in read_blocks(path, encoding=encoding, compose=compose, expected=expected):
        for number, line in enumerate(block[:-1].split("\n"), first):
            if keep_blank or (line and not line.isspace()):
                yield number, line


def read_text(path: StrPath, encoding: str | None = None, expected: str | None = None) -> str:
    """All of a file in any text format. `expected` is for the error about a binary one."""
    blocks, size = [], 0
    for _, block in _blocks(path, encoding, True, expected):
        blocks.append(block)
        if (size := size + len(block)) > (most := limits.MAX_DOCUMENT_CHARACTERS):
            raise InputError(f"the text is over the limit of {most:,} characters; split it", path)
    return "".join(blocks)


def reread_lines(path: StrPath | None) -> Iterator[tuple[int, str]]:
    """The lines once more, to find the place of an error. A pipe has none: it would block."""
    if path is not None and os.path.isfile(path):
        with suppress(InputError):  # the error at hand says more than one about the encoding
            yield from read_lines(path)


def read_blocks(
    path: StrPath, *, encoding: str | None = None, compose: bool = True, expected: str | None = None
) -> Iterator[tuple[int, str]]:
    """What `read_lines` reads, as (first line number, many lines that each end in a newline)."""
    for number, block in _blocks(path, encoding, compose, expected):
        if number == 1 and expected and (kind := file_kinds.text_kind(block)):
            raise _wrong_kind(kind, expected, path)
        yield number, block


def _wrong_kind(kind: str, expected: str | None, path: StrPath) -> InputError:
    return InputError(f"is {kind}; give {expected or 'a plain text file'}", path)


def _blocks(
    path: StrPath, encoding: str | None, compose: bool, expected: str | None
) -> Iterator[tuple[int, str]]:
    number, most = 1, limits.MAX_LINE_CHARACTERS
    try:
        with _open_text(path, encoding, expected) as text:
            # A block is no longer than the longest line, so only its last line can be over.
            while block := text.read(min(_BLOCK_CHARACTERS, limits.MAX_LINE_CHARACTERS)):
                if number == 1 and file_kinds.text_kind(block) in _ONE_LINERS:
                    most = limits.MAX_DOCUMENT_CHARACTERS
                if not block.endswith("\n"):
                    block += text.readline(most + 1)
                block = block.removesuffix("\n")
                last = number + block.count("\n")
                if len(block) - block.rfind("\n") - 1 > most:
                    message = f"the line is over the limit of {most:,} characters; split it"
                    raise InputError(message, path, last)
                if not block.isascii() or "\x00" in block or "\x1b" in block:
                    if found := _NOT_TEXT.search(block):
                        line = number + block.count("\n", 0, found.start())
                        raise InputError(_why_not_text(block, encoding), path, line)
                    # Files joined with `cat` carry a byte order mark at the start of each part.
                    block = block.lstrip("\ufeff").replace("\n\ufeff", "\n")
                    block = unicodedata.normalize("NFC", block) if compose else block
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


def _why_not_text(block: str, encoding: str | None) -> str:
    if "\x00" in block:
        return "is not valid text, as it holds zero bytes; give a plain text file"
    if "\udc80" not in block:
        return "holds a terminal's colour codes; write it again without them (--color=never)"
    offer = "name its encoding with --encoding, such as latin-1, or " if encoding else ""
    return f"these bytes are not valid text; {offer}save the file as UTF-8"


@contextmanager
def _open_text(
    path: StrPath, encoding: str | None, expected: str | None
) -> Iterator[io.TextIOWrapper]:
    from xopen import xopen

    with _PackedFile(io.FileIO(path)) as file, xopen(file, "rb", threads=0) as unpacked:
        stream = io.BufferedReader(_Limited(unpacked, file, path), 1 << 16)
        head = stream.peek(4)
        is_wide = codecs.lookup(encoding or "utf-8").name.startswith(("utf-16", "utf-32"))
        if not is_wide and (kind := file_kinds.binary_kind(head)):
            if kind == file_kinds.BINARY and (line := file_kinds.damaged_line(head)):
                message = "is not valid text, as it holds zero bytes or other control characters"
                raise InputError(f"{message}; give {expected or 'a plain text file'}", path, line)
            raise _wrong_kind(kind, expected, path)
        marked = json.detect_encoding(head[:4])
        has_mark = marked in ("utf-8-sig", "utf-16", "utf-32")
        if declared := _DECLARED.match(head):
            encoding = declared[1].decode()
        codec = marked if has_mark else encoding or "utf-8"
        yield io.TextIOWrapper(stream, encoding=codec, errors="snowfall_like.mark")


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
