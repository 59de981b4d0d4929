"""The streams in one file. `cat a.ogg b.ogg` makes two, and a decoder stops after the first."""

import io
import os
import re
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

# How a stream of each kind begins.
_MARKS = {
    "wav": rb"RIFF....WAVE[ -~]{4}",
    "aiff": rb"FORM....AIF[FC]",
    "sphere": rb"NIST_1A\n",
    "flac": rb"fLaC[\x00\x80]\x00\x00\x22",
    "ogg": rb"OggS\x00\x02\x00{8}",
    "mp4": rb"\x00\x00\x00[\x10-\x40]ftyp[\w ]{4}",
    "matroska": rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86\x81\x01",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    # The frame that holds an MP3's length. Without one, the decoder goes on by itself.
    "mp3": rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]....\x00{7,32}(?:Xing|Info)",
}
_ANY_MP3 = re.compile(rb"ID3|\xff[\xe0-\xff]")
_SCAN_BYTES, _LONGEST_MARK = 2**20, 64
# An Ogg file opens each of its tracks with a page, all within this many bytes.
_OGG_HEAD_BYTES = 4096
# Fewer bytes after a WAV's stated end are padding.
_LEAST_UNSTATED_BYTES = 512
_CHUNK_OR_TAG = re.compile(rb"\x00?(ID3|TAG|APETAGEX|[\w ]{4}...\x00)", re.S)


class Stream(NamedTuple):
    """Bytes of a file. `stamp` tells a file from a later one of the same name."""

    path: bytes
    stamp: tuple[int, int, int]
    kind: str | None
    begin: int
    end: int

    @property
    def is_whole_file(self) -> bool:
        return self.end - self.begin == self.stamp[0]

    def open(self) -> io.RawIOBase:
        return _Window(self)

    def outruns_its_header(self) -> bool:
        """Whether a WAV has samples past its stated length, as when a recorder was killed."""
        if self.kind != "wav":
            return False
        with self.open() as file:
            place = 12
            while file.seek(place) and len(head := file.read(8)) == 8:
                size = int.from_bytes(head[4:], "little")
                place += 8 + size
                if head[:4] == b"data":
                    file.seek(place)
                    rest = self.end - self.begin - place
                    is_chunk = _CHUNK_OR_TAG.match(file.read(9))
                    return rest >= (_LEAST_UNSTATED_BYTES if size else 1) and not is_chunk
                place += size % 2
        return False


def streams(path: bytes) -> list[Stream]:
    status = os.stat(path)
    return _streams(path, (status.st_size, status.st_mtime_ns, status.st_ino))


@lru_cache(maxsize=1024)  # a long recording is opened for each of its segments
def _streams(path: bytes, stamp: tuple[int, int, int]) -> list[Stream]:
    size = stamp[0]
    marks: set[int] = set()
    with open(path, "rb") as file:
        head = file.read(_LONGEST_MARK)
        kinds = (name for name, mark in _MARKS.items() if re.match(mark, head, re.S))
        kind = "mp3" if _ANY_MP3.match(head) else next(kinds, None)
        if kind is None or (kind == "wav" and int.from_bytes(head[4:8], "little") + 8 == size):
            return [Stream(path, stamp, kind, 0, size)]
        for place in range(0, size, _SCAN_BYTES):
            file.seek(place)
            found = re.finditer(_MARKS[kind], file.read(_SCAN_BYTES + _LONGEST_MARK), re.S)
            marks.update(place + match.start() for match in found)
        begins = sorted(marks)
        if kind == "ogg":
            begins[1:] = [mark for last, mark in pairwise(begins) if _has_page(file, last, mark)]
        # Tags may stand before the first mark, and so may an MP3 that has none.
        if begins and begins[0] <= _tag_size(head) + _LONGEST_MARK:
            del begins[0]
    return [Stream(path, stamp, kind, *span) for span in pairwise([0, *begins, size])]


def _has_page(file: io.BufferedReader, begin: int, end: int) -> bool:
    """Whether a page lies between two first pages. If none does, they open one stream's tracks."""
    file.seek(begin + 1)
    return end - begin > _OGG_HEAD_BYTES or b"OggS" in file.read(end - begin - 1)


def _tag_size(head: bytes) -> int:
    """Of an ID3 tag, which gives it in four digits of base 128."""
    digits = head[6:10] if head.startswith(b"ID3") else b""
    return sum(digit << 7 * place for place, digit in enumerate(reversed(digits)))


class _Window(io.RawIOBase):
    """A stream as a file of its own."""

    def __init__(self, stream: Stream) -> None:
        self._file = open(stream.path, "rb", buffering=0)  # noqa: SIM115
        self._begin, self._size, self._place = stream.begin, stream.end - stream.begin, 0
        # FFmpeg knows a very short MP3 only by its name. It gets no other, so it opens no playlist.
        self.name = "stream.mp3" if stream.kind == "mp3" else "stream"

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = max(0, offset + (0, self._place, self._size)[whence])
        return self._place

    def readinto(self, buffer: Any) -> int:
        if self._place >= self._size:
            return 0
        self._file.seek(self._begin + self._place)
        count = self._file.readinto(memoryview(buffer)[: self._size - self._place]) or 0
        self._place += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
