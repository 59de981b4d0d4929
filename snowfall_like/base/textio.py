"""The one reader of users' text files."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from os import PathLike
from os.path import isfile
from typing import Any

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError

StrPath = str | PathLike[str]

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
# UTF-32's mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Undecodable bytes become a lone surrogate, which valid text never holds. Raising inside the
# decoder would lose the line number, as it works a block ahead of the lines.
codecs.register_error("snowfall_like.mark", lambda error: ("\udc80", error.end))  # type: ignore[attr-defined]
_UNDECODABLE = re.compile("[\udc80\x00]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")  # left by `grep --color=always` and the like
_BLOCK_CHARACTERS = 1 << 18


def read_lines(
    path: StrPath, *, keep_blank: bool = False, compose: bool = True
) -> Iterator[tuple[int, str]]:
    """Stream (line number from 1, line without its ending) from a text file.

    Compression and encoding are recognised by content. Accents are composed (NFC) unless `compose`
    is false, which is for lines that hold file names. `str.split()` on a line handles tabs and
    no-break and ideographic spaces.
    """
    for first, block in read_blocks(path, compose=compose):
        for number, line in enumerate(block[:-1].split("\n"), first):
            if keep_blank or (line and not line.isspace()):
                yield number, line


def reread_lines(path: StrPath | None) -> Iterator[tuple[int, str]]:
    """The lines once more, to find the place of an error. A pipe has none: it would block."""
    if path is not None and isfile(path):
        yield from read_lines(path)


def read_blocks(path: StrPath, *, compose: bool = True) -> Iterator[tuple[int, str]]:
    """What `read_lines` reads, as (first line number, many lines that each end in a newline)."""
    number, size = 1, 0
    try:
        with ExitStack() as stack:
            text = _open_text(path, stack)
            # A block is no longer than the longest line, so only its last line can be over.
            while block := text.read(min(_BLOCK_CHARACTERS, limits.MAX_LINE_CHARACTERS)):
                if not block.endswith("\n"):
                    block += text.readline(limits.MAX_LINE_CHARACTERS + 1)
                size += len(block)
                block = block.removesuffix("\n")
                last = number + block.count("\n")
                _check_size(path, last, len(block) - block.rfind("\n") - 1, size)
                if "\x1b" in block:
                    block = _COLOUR_CODE.sub("", block)
                if not block.isascii() or "\x00" in block:
                    lines = enumerate(block.split("\n"), number)
                    block = "\n".join([_clean(path, n, line, compose) for n, line in lines])
                yield number, block + "\n"
                number = last + 1
    except FileNotFoundError:
        raise InputError("no such file; check the path", path) from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{error.strerror}; give a readable file", path) from None
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        message = f"the file is damaged or cut short ({error}); copy or download it again"
        raise InputError(message, path, number) from None


def _open_text(path: StrPath, stack: ExitStack) -> io.TextIOWrapper:
    stream: Any = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    limits.check_stored_size(stream)
    head = stream.peek(10)
    for magic, decompress in _DECOMPRESSORS.items():
        if head.startswith(magic):
            unpacked = stack.enter_context(decompress(stream))
            stream = io.BufferedReader(limits.LimitedExpansion(unpacked, stream), 1 << 16)
            head = stream.peek(4)
            break
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), "utf-8")
    return io.TextIOWrapper(stream, encoding=encoding, errors="snowfall_like.mark")


def _check_size(path: StrPath, number: int, line_size: int, total_size: int) -> None:
    if line_size > limits.MAX_LINE_CHARACTERS:
        message = f"the line is over the limit of {limits.MAX_LINE_CHARACTERS:,} characters"
        raise InputError(f"{message}; split it", path, number)
    if total_size > limits.MAX_DECOMPRESSED_BYTES:
        message = f"the text is over the limit of {limits.MAX_DECOMPRESSED_BYTES:,} bytes"
        raise InputError(f"{message}; use a part of it", path, number)


def _clean(path: StrPath, number: int, line: str, compose: bool) -> str:
    if _UNDECODABLE.search(line):
        message = "these bytes are not valid text; save the file as UTF-8 (for example with iconv)"
        raise InputError(message, path, number)
    # Files joined with `cat` carry a byte order mark at the start of each part.
    line = line.lstrip("\ufeff")
    return unicodedata.normalize("NFC", line) if compose else line
