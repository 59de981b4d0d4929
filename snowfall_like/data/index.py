"""The index of a prepared set: its lhotse manifest, laid out for random access.

The manifest says what the set holds. The index is made from it, by `prepare` and again whenever
the manifest has been edited, so that batches need neither lhotse nor memory for the cuts.
"""

import json
import logging
import re
import struct
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from snowfall_like.base import limits, user_cache
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import digest, exclusive, read_json, write_json
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.batch import Supervision
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.data.sources import lhotse_manifests as manifests
from snowfall_like.data.utterance import NO_TRANSCRIPT, Audio, LeftOut, Segment

if TYPE_CHECKING:
    from lhotse.cut.data import DataCut

logger = logging.getLogger(__name__)

CUTS_FILE = "cuts.jsonl.gz"
LABELS_FILE = "labels.jsonl"
INDEX_FILE = "index.bin"
FEATURE_TYPE = np.dtype("<f2")
RECORD = struct.Struct("<IIQQQ")
# In place of a shard's number, for a cut whose frames must come from its audio.
NOT_STORED = 2**32 - 1
_TOTALS_FILE, _TOTALS_VERSION = "totals.json", 2  # version 1 kept the text of a part
_CACHED_INDEXES = 32
_PARTIAL = "holds only a part of its supervision"


class Record(NamedTuple):
    """One entry of the index: where a cut's features and its line of labels lie, in bytes."""

    frames: int
    shard: int
    features_offset: int
    labels_offset: int
    labels_size: int


class Labels(NamedTuple):
    """`stretch` is the cut's audio, start and duration, if they are known."""

    cut_id: str
    speed: float
    supervisions: list[Supervision]
    stretch: tuple[Audio, float, float] | None = None

    @classmethod
    def parse(cls, line: bytes, folder: Path) -> "Labels":
        try:
            cut_id, speed, supervisions, stretch = cls(*json.loads(line))
            if stretch is not None:
                stretch = Audio.from_json(list(stretch[0])), stretch[1], stretch[2]
            return cls(cut_id, speed, [Supervision(*fields) for fields in supervisions], stretch)
        except (ValueError, TypeError, LookupError):
            raise damaged(folder / LABELS_FILE) from None


def shard_name(shard: int) -> str:
    return f"features-{shard:04d}.h5"


def damaged(path: StrPath) -> InputError:
    message = "is missing, cut short or changed; copy the folder again, or run `prepare` again"
    return InputError(message, path)


def json_line(value: object) -> bytes:
    # A path that is not valid Unicode becomes a JSON escape.
    return (json.dumps(value, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")


class IndexWriter(ExitStack):
    """Writes the labels in the order of the cuts, and the records in the order of length."""

    def __init__(self, folder: Path, front_end: FrontEnd) -> None:
        super().__init__()
        self.cuts = self.frames = 0
        self._folder, self._hop = folder, front_end.hop_seconds
        self._records = self.enter_context(DiskTable())
        self._labels = self.enter_context(open(folder / LABELS_FILE, "wb"))  # noqa: SIM115

    def add(self, cut: "DataCut", origin: Origin, frames: int, shard: int, offset: int) -> None:
        try:
            audio = manifests.audio_of(cut.recording, cut.channel, origin)
            speed, stretch = audio.speed, (audio, cut.start, cut.duration)
        except manifests.Unsupported:
            if shard == NOT_STORED:
                raise
            named = re.search(r"_sp(\d\.\d+)$", cut.id)
            speed, stretch = float(named[1]) if named else 1.0, None
        segments = manifests.segments_of(cut, origin) or [Segment(cut.id, cut.id, None)]
        supervisions = [self._in_frames(segment, cut.duration, frames) for segment in segments]
        line = json_line(Labels(cut.id, speed, supervisions, stretch))
        record = Record(frames, shard, offset, self._labels.tell(), len(line))
        self._records.put(f"{frames:08d} {self.cuts:012d}", record)
        self._labels.write(line)
        self.cuts += 1
        self.frames += frames

    def finish(self) -> None:
        with open(self._folder / INDEX_FILE, "wb") as file:
            file.writelines(RECORD.pack(*row.value) for row in self._records)

    def _in_frames(self, segment: Segment, cut_seconds: float, frames: int) -> Supervision:
        start = min(max(round(segment.start / self._hop), 0), frames - 1)
        seconds, end = segment.start + (segment.duration or 0), frames
        if segment.duration is not None and seconds < cut_seconds - 0.5 / SAMPLE_RATE:
            end = min(max(round(seconds / self._hop), start), frames)
        return Supervision(segment.id, segment.speaker, segment.text or "", start, end - start)


def current(
    folder: Path, summary: Mapping[str, Any], front_end: FrontEnd, stack: ExitStack
) -> tuple[Path, Mapping[str, Any]]:
    """Where the index of the manifest as it now stands lies until `stack` closes, and its totals.

    A new index goes to the user's cache, since the set may be shared or read-only.
    """
    cuts = folder / CUTS_FILE
    if not cuts.exists() or digest([cuts]) == summary.get("indexed_manifest"):
        return folder, summary
    key = json.dumps([_TOTALS_VERSION, summary, str(folder.resolve()), str(Path.cwd())])
    entry = user_cache.cache_folder("cuts") / user_cache.entry_name(key, cuts)
    try:
        stack.enter_context(exclusive(entry))
    except (OSError, InputError):  # no cache to write to, or another rank is filling it
        if not user_cache.is_cached(entry, _TOTALS_FILE):
            entry = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if not user_cache.is_cached(entry, _TOTALS_FILE):
        logger.info("indexing %s", cuts)
        totals = _index_again(folder, summary, front_end, entry)
        write_json(entry / _TOTALS_FILE, totals, _TOTALS_VERSION)
        user_cache.forget_oldest(user_cache.cache_folder("cuts"), _TOTALS_FILE, _CACHED_INDEXES)
    totals = read_json(entry / _TOTALS_FILE, _TOTALS_VERSION)
    for what, count in totals["notes"].items():
        logger.warning("%s: %d cut(s) %s", cuts, count, what)
    return entry, totals


def _index_again(
    folder: Path, summary: Mapping[str, Any], front_end: FrontEnd, out: Path
) -> dict[str, Any]:
    left_out, shortened, untranscribed = LeftOut(), 0, 0
    # Version 1 wrote a missing transcript as an empty one.
    is_ambiguous = summary["format_version"] == 1 and not summary["transcribed"]
    no_text = [None, ""] if is_ambiguous else [None]
    with _stored_features(folder) as stored, IndexWriter(out, front_end) as writer:
        for cut, origin in manifests.plain_cuts(folder / CUTS_FILE, left_out):
            has_part = _drop_partial_texts(cut, origin)
            lacks_text = not cut.supervisions or any(s.text in no_text for s in cut.supervisions)
            frames, shard, offset = _locate(cut, stored, front_end)
            if shard == NOT_STORED and cut.duration > limits.MAX_UTTERANCE_SECONDS:
                message = f"the cut is over the limit of {limits.MAX_UTTERANCE_SECONDS:.0f} s"
                raise InputError(f"{message} for an utterance; split it", *origin)
            try:
                if lacks_text and summary["transcribed"]:
                    raise manifests.Unsupported(_PARTIAL if has_part else NO_TRANSCRIPT)
                if frames < 1:
                    raise manifests.Unsupported("shorter than one frame")
                writer.add(cut, origin, frames, shard, offset)
            except manifests.Unsupported as reason:
                left_out.add(str(reason), f"{origin}: {cut.id}")
                continue
            untranscribed += lacks_text
            shortened += has_part
        writer.finish()
    if not writer.cuts and _PARTIAL in left_out:  # such windows still serve for pre-training
        return _index_again(folder, {**summary, "transcribed": False}, front_end, out)
    if not writer.cuts:
        cause = "holds no usable cut (a lazy CutSet that is saved over its own file is empty)"
        way_out = "delete it to get back the cuts that `prepare` wrote"
        raise InputError(f"{cause}; {way_out}", folder / CUTS_FILE)
    notes = {f"left out ({reason})": count for reason, count in left_out.items()}
    if shortened:
        notes["cover only a part of a supervision, whose text is not used"] = shortened
    totals = {"cuts": writer.cuts, "frames": writer.frames, "transcribed": not untranscribed}
    return {**totals, "notes": notes}


def _drop_partial_texts(cut: "DataCut", origin: Origin) -> bool:
    """Nothing tells which words a part of a supervision holds. Returns whether `cut` had such."""
    given = [s for s in cut.supervisions if s.text is not None]
    holds = manifests.holds_its_supervisions
    parts = [s for s in given if not holds(replace(cut, supervisions=[s]), origin)]
    for supervision in parts:
        supervision.text = None
    if len(parts) < len(given):
        cut.supervisions = [s for s in cut.supervisions if s not in parts]
    return bool(parts)


def _stored_features(folder: Path) -> DiskTable:
    """The frames, shard and offset of each cut that `prepare` wrote, by its id."""
    table = DiskTable()
    with open(folder / INDEX_FILE, "rb") as records, open(folder / LABELS_FILE, "rb") as labels:
        while content := records.read(RECORD.size):
            record = Record(*RECORD.unpack(content))
            with suppress(OSError, ValueError):  # a damaged offset shows as damaged labels
                labels.seek(record.labels_offset)
            table.put(Labels.parse(labels.readline(), folder).cut_id, record[:3])
    return table


def _locate(cut: "DataCut", stored: DiskTable, front_end: FrontEnd) -> tuple[int, int, int]:
    """The cut's frames, shard and offset. It may be any part of one that `prepare` wrote.

    Features are found by id and not by their path, so that the folder may move.
    """

    def count(seconds: float) -> int:
        return (round(seconds * SAMPLE_RATE) + front_end.hop_samples // 2) // front_end.hop_samples

    features = cut.features
    if features is not None and features.channels in (None, cut.channel):
        row = stored.get(str(features.recording_id or getattr(cut.recording, "id", cut.id)))
        shape = features.num_frames, features.num_features
        if row is not None and shape == (row.value[0], front_end.dim):
            whole, shard, offset = row.value
            first, frames = count(cut.start - features.start), count(cut.duration)
            if first == 0 and frames == count(features.duration):
                return whole, shard, offset
            if first >= 0 and first + frames <= count(features.duration) + 1:
                offset += first * front_end.dim * FEATURE_TYPE.itemsize
                return min(frames, whole - first), shard, offset
    return count(cut.duration), NOT_STORED, 0
