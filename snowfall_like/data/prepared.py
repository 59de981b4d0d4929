"""Reading a prepared folder. docs/formats.md lists the files.

- A line of `labels.jsonl` is a cut: `[id, speed, [[id, speaker, text, first frame, frames], ...],
  [audio, start, duration]]`. Version 1 lacks the last item.
- `index.bin` has 32 little-endian bytes a cut, shortest first: its frames and its feature file's
  number (uint32), then its features' byte offset and its labels' offset and size (uint64).
- A feature file has one contiguous HDF5 dataset of (frames, dim) for each cut. A new file begins
  after each GiB.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_json
from snowfall_like.base.textio import StrPath
from snowfall_like.data import index
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.batch import Supervision
from snowfall_like.data.front_end import FrontEnd, Waveform, build_front_end
from snowfall_like.data.index import FEATURE_TYPE, RECORD, Labels, Record, damaged
from snowfall_like.data.sources.reading import moved

FORMAT_VERSION = 2
SUMMARY_FILE = "prepared.json"
ENCODER_CACHE = "encoder-cache"  # a folder that `train` adds, and that may be deleted
# Seconds by which a decoder's count may differ from the manifest's.
_LENGTH_TOLERANCE = 0.05


class Example(NamedTuple):
    """A cut as a front end sees it. `frames` is (T, dim), float16 if it was stored."""

    cut_id: str
    frames: np.ndarray
    supervisions: list[Supervision]


class PreparedSet:
    """The cuts of a folder that `prepare` wrote, read on demand by position, shortest first."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        if not (self.folder / SUMMARY_FILE).is_file():
            way_out = "make one with `snowfall-like prepare SOURCE --out DIR`"
            raise InputError(f"is not a prepared set; {way_out}", folder)
        summary = read_json(self.folder / SUMMARY_FILE, FORMAT_VERSION)
        try:
            cuts, _, _ = int(summary["cuts"]), int(summary["frames"]), summary["transcribed"]
            sizes = dict(summary["file_sizes"])
        except (KeyError, TypeError, ValueError):
            raise damaged(self.folder / SUMMARY_FILE) from None
        for name, size in sizes.items():
            if not (self.folder / name).is_file() or (self.folder / name).stat().st_size != size:
                raise damaged(self.folder / name)
        if cuts < 1 or sizes.get(index.INDEX_FILE) != cuts * RECORD.size:
            raise damaged(self.folder / SUMMARY_FILE)
        self.front_end = build_front_end(summary.get("front_end"))
        with ExitStack() as stack:
            self._home, totals = index.current(self.folder, summary, self.front_end, stack)
            # Held open, since the index of an edited manifest may be deleted at any time.
            self._index = os.open(self._home / index.INDEX_FILE, os.O_RDONLY)
            weakref.finalize(self, os.close, self._index)
            self._labels = os.open(self._home / index.LABELS_FILE, os.O_RDONLY)
            weakref.finalize(self, os.close, self._labels)
        self._cuts, self.frames = int(totals["cuts"]), int(totals["frames"])
        self.transcribed = bool(totals["transcribed"])

    def __len__(self) -> int:
        return self._cuts

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return PreparedSet, (self.folder,)

    @property
    def hours(self) -> float:
        """Speed-perturbed copies included."""
        return self.frames * self.front_end.hop_seconds / 3600

    def supervisions(self, *, perturbed: bool = True) -> Iterator[tuple[str, str, str]]:
        """(id, speaker, text) of each; `perturbed=False` skips the speed-perturbed copies."""
        for line in _lines(self._labels):
            labels = Labels.parse(line, self._home)
            if perturbed or labels.speed == 1.0:
                yield from (supervision[:3] for supervision in labels.supervisions)

    def record(self, position: int) -> Record:
        return Record(*RECORD.unpack(os.pread(self._index, RECORD.size, position * RECORD.size)))

    def labels(self, record: Record) -> Labels:
        if record.labels_offset + record.labels_size > os.fstat(self._labels).st_size:
            raise damaged(self._home / index.INDEX_FILE)
        line = os.pread(self._labels, record.labels_size, record.labels_offset)
        return Labels.parse(line, self._home)

    def example(self, record: Record, front_end: FrontEnd | None = None) -> Example:
        """The stored frames where they are the wanted ones, and else frames from the audio."""
        labels, front_end = self.labels(record), front_end or self.front_end
        if front_end == self.front_end and record.shard != index.NOT_STORED:
            return Example(labels.cut_id, self._stored(record), labels.supervisions)
        frames = front_end.checked(self.samples(record))
        if not len(frames):  # a cut that is shorter than this front end's window
            frames = np.zeros((1, front_end.dim), np.float32)
        ratio, supervisions = self.front_end.hop_seconds / front_end.hop_seconds, []
        for supervision in labels.supervisions:
            start = min(round(supervision.start * ratio), len(frames) - 1)
            end = supervision.start + supervision.length
            end = len(frames) if end == record.frames else min(round(end * ratio), len(frames))
            supervisions.append(supervision._replace(start=start, length=end - start))
        return Example(labels.cut_id, frames, supervisions)

    def samples(self, record: Record) -> np.ndarray:
        """The cut's audio, in 16 kHz mono."""
        if self.front_end == Waveform() and record.shard != index.NOT_STORED:
            return self._stored(record)[:, 0].astype(np.float32)
        labels = self.labels(record)
        try:
            if labels.stretch is None:
                raise InputError("the manifest names none that can be read; run `prepare` again")
            audio, start, duration = labels.stretch
            samples = audio.relocated(self._found).played(start, duration)
            if len(samples) < (duration - _LENGTH_TOLERANCE) * SAMPLE_RATE:
                message = "is shorter than when it was prepared; run `prepare` again"
                raise InputError(message, audio.tracks[0].source)
        except InputError as error:
            message = f"the audio of the cut {labels.cut_id} is needed, but: {error}"
            raise InputError(message, self.folder) from None
        return samples

    def _found(self, path: str) -> str:
        here = moved(path, self.folder)
        return here if os.path.exists(here) else path

    def _stored(self, record: Record) -> np.ndarray:
        path, dim = f"{self.folder}/{index.shard_name(record.shard)}", self.front_end.dim
        # No memory map, whose pages would count as this process's memory.
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(record.features_offset)
                content = file.read(record.frames * dim * FEATURE_TYPE.itemsize)
            return np.frombuffer(content, FEATURE_TYPE).reshape(record.frames, dim)
        except (FileNotFoundError, OverflowError, MemoryError, ValueError):
            raise damaged(path) from None


def _lines(descriptor: int) -> Iterator[bytes]:
    """Read at given offsets, so that threads and iterators can share the descriptor."""
    offset, rest = 0, b""
    while block := os.pread(descriptor, 2**16, offset):
        offset += len(block)
        *lines, rest = (rest + block).split(b"\n")
        yield from lines
