"""Reading a prepared folder. docs/data.md describes the files; `writer.py` makes them."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_json
from snowfall_like.base.textio import StrPath
from snowfall_like.data.batch import Batch, Supervision
from snowfall_like.data.features import FRAME_SHIFT, NUM_MEL
from snowfall_like.data.front_end import Fbank, FrontEnd

if TYPE_CHECKING:
    from snowfall_like.data.loader import DataConfig

FORMAT_VERSION = 1
SUMMARY_FILE = "prepared.json"
CUTS_FILE = "cuts.jsonl.gz"
LABELS_FILE = "labels.jsonl"
INDEX_FILE = "index.bin"
FEATURE_TYPE = np.dtype("<f2")
RECORD = struct.Struct("<IIQQQ")


class Record(NamedTuple):
    """One entry of the index: where a cut's features and its line of labels lie, in bytes."""

    frames: int
    shard: int
    features_offset: int
    labels_offset: int
    labels_size: int


class Labels(NamedTuple):
    cut_id: str
    speed: float
    supervisions: list[Supervision]


def shard_name(shard: int) -> str:
    return f"features-{shard:04d}.h5"


class PreparedSet:
    """A folder that `prepare` wrote. Cuts are read on demand, by position, shortest first."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self.front_end: FrontEnd = Fbank()
        if not (self.folder / SUMMARY_FILE).is_file():
            message = (
                "is not a prepared set; make one with `snowfall-like prepare SOURCE --out DIR`"
            )
            raise InputError(message, folder)
        summary = read_json(self.folder / SUMMARY_FILE, FORMAT_VERSION)
        try:
            self.frames = int(summary["frames"])
            self.transcribed = bool(summary["transcribed"])
            self._cuts = int(summary["cuts"])
            sizes = dict(summary["file_sizes"])
        except (KeyError, TypeError, ValueError):
            raise self._damaged(SUMMARY_FILE) from None
        for name, size in sizes.items():
            if not (self.folder / name).is_file() or (self.folder / name).stat().st_size != size:
                raise self._damaged(name)
        if self._cuts < 1 or sizes.get(INDEX_FILE) != self._cuts * RECORD.size:
            raise self._damaged(SUMMARY_FILE)

    def __len__(self) -> int:
        return self._cuts

    @property
    def hours(self) -> float:
        """Speed-perturbed copies included."""
        return self.frames * FRAME_SHIFT / 3600

    def supervisions(self, *, perturbed: bool = True) -> Iterator[tuple[str, str, str]]:
        """(id, speaker, text) of each; `perturbed=False` skips the speed-perturbed copies."""
        with open(self.folder / LABELS_FILE, "rb") as file:
            for line in file:
                labels = self._parse_labels(line)
                if perturbed or labels.speed == 1.0:
                    for supervision in labels.supervisions:
                        yield supervision.id, supervision.speaker, supervision.text

    def batches(self, config: "DataConfig | None" = None, **selection: Any) -> Iterator[Batch]:
        """`evaluation_batches` of this set."""
        from snowfall_like.data.loader import DataConfig, evaluation_batches

        return evaluation_batches(self, config or DataConfig(), **selection)

    def record(self, position: int) -> Record:
        return Record(*RECORD.unpack(self._read(INDEX_FILE, position * RECORD.size, RECORD.size)))

    def labels(self, record: Record) -> Labels:
        return self._parse_labels(self._read(LABELS_FILE, record.labels_offset, record.labels_size))

    def features(self, record: Record) -> np.ndarray:
        """(frames, 80) float16, read-only."""
        size = record.frames * NUM_MEL * FEATURE_TYPE.itemsize
        content = self._read(shard_name(record.shard), record.features_offset, size)
        return np.frombuffer(content, FEATURE_TYPE).reshape(record.frames, NUM_MEL)

    def _read(self, name: str, offset: int, size: int) -> bytes:
        # No memory map, whose pages would count as this process's memory, and no open file to
        # share between threads or leak.
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as file:
                file.seek(offset)
                content = file.read(size)
        except (FileNotFoundError, OverflowError, MemoryError):
            raise self._damaged(name) from None
        if len(content) != size:
            raise self._damaged(name)
        return content

    def _parse_labels(self, line: bytes) -> Labels:
        try:
            cut_id, speed, supervisions = json.loads(line)
            return Labels(cut_id, speed, [Supervision(*fields) for fields in supervisions])
        except (ValueError, TypeError):
            raise self._damaged(LABELS_FILE) from None

    def _damaged(self, name: str) -> InputError:
        message = "is missing, cut short or changed; copy the folder again, or run `prepare` again"
        return InputError(message, self.folder / name)
