"""Writing a prepared folder; `prepared.py` reads it."""

import gzip
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snowfall_like.data.audio import SAMPLE_RATE, AudioInfo
from snowfall_like.data.batch import Supervision
from snowfall_like.data.disk_table import DiskTable
from snowfall_like.data.extract import Copy
from snowfall_like.data.features import FRAME_SHIFT, NUM_MEL
from snowfall_like.data.prepared import (
    CUTS_FILE,
    INDEX_FILE,
    LABELS_FILE,
    RECORD,
    Record,
    shard_name,
)
from snowfall_like.data.utterance import Segment, Utterance

SHARD_BYTES = 2**30


class PreparedWriter(ExitStack):
    """Writes cuts into `folder`. `home` is where the folder will lie, for lhotse's paths."""

    def __init__(self, folder: Path, home: Path) -> None:
        super().__init__()
        self.cuts = self.frames = 0
        self._folder, self._home = folder, home
        self._index = self.enter_context(DiskTable())
        self._labels = self.enter_context(open(folder / LABELS_FILE, "wb"))  # noqa: SIM115
        self._manifest = self.enter_context(gzip.GzipFile(folder / CUTS_FILE, "wb", 6, mtime=0))
        self._open_shard = self.enter_context(ExitStack())
        self._start_shard(0)

    def add(self, utterance: Utterance, info: AudioInfo, copy: Copy) -> None:
        suffix = "" if copy.factor == 1 else f"_sp{copy.factor}"
        frames = len(copy.features)
        supervisions = [_in_frames(s, suffix, copy.factor, frames) for s in utterance.segments]
        speed = utterance.audio.speed * copy.factor
        labels = _line([utterance.id + suffix, speed, supervisions])
        offset = self._store(copy.features)
        record = Record(frames, self._shard, offset, self._labels.tell(), len(labels))
        self._index.put(f"{frames:08d} {self.cuts:012d}", record)
        self._labels.write(labels)
        cut = self._lhotse_cut(utterance.id + suffix, utterance, info, copy, supervisions)
        self._manifest.write(_line(cut))
        self.cuts += 1
        self.frames += frames

    def write_index(self) -> None:
        with open(self._folder / INDEX_FILE, "wb") as file:
            file.writelines(RECORD.pack(*row.value) for row in self._index)

    def _start_shard(self, shard: int) -> None:
        self._open_shard.close()
        self._shard, self._shard_bytes = shard, 0
        # Through a Python file, a full disk is an ordinary OSError.
        file = self._open_shard.enter_context(open(self._folder / shard_name(shard), "w+b"))  # noqa: SIM115
        self._features = self._open_shard.enter_context(h5py.File(file, "w"))

    def _store(self, features: np.ndarray) -> int:
        """A contiguous HDF5 dataset is plain bytes at an offset, so reading needs no HDF5."""
        if self._shard_bytes >= SHARD_BYTES:
            self._start_shard(self._shard + 1)
        self._shard_bytes += features.nbytes
        dataset = self._features.create_dataset(str(self.cuts), data=features, track_times=False)
        return dataset.id.get_offset()

    def _lhotse_cut(
        self,
        name: str,
        utterance: Utterance,
        info: AudioInfo,
        copy: Copy,
        supervisions: list[Supervision],
    ) -> dict[str, Any]:
        first = round(utterance.start / copy.factor * SAMPLE_RATE)
        start, duration = first / SAMPLE_RATE, copy.samples / SAMPLE_RATE
        channel: int | list[int] = utterance.audio.channel or 0
        if utterance.audio.channel is None and info.channels > 1:
            channel = list(range(info.channels))
        spans = [(s.start * FRAME_SHIFT, (s.start + s.length) * FRAME_SHIFT) for s in supervisions]
        return {
            "id": name,
            "start": start,
            "duration": duration,
            "channel": channel,
            "supervisions": [
                {
                    "id": supervision.id,
                    "recording_id": name,
                    "start": round(begin, 7),
                    "duration": round(min(end, duration) - begin, 7),
                    "channel": channel,
                    "text": supervision.text,
                    "speaker": supervision.speaker,
                }
                for supervision, (begin, end) in zip(supervisions, spans, strict=True)
            ],
            "features": {
                "type": "kaldi-fbank",
                "num_frames": len(copy.features),
                "num_features": NUM_MEL,
                "frame_shift": FRAME_SHIFT,
                "sampling_rate": SAMPLE_RATE,
                "start": start,
                "duration": duration,
                "storage_type": "numpy_hdf5",
                "storage_path": str(self._home / shard_name(self._shard)),
                "storage_key": str(self.cuts),
                "channels": channel,
            },
            "recording": _lhotse_recording(name, utterance, info, copy, first + copy.samples),
            "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
        }


def _lhotse_recording(
    name: str, utterance: Utterance, info: AudioInfo, copy: Copy, least_samples: int
) -> dict[str, Any]:
    speed = utterance.audio.speed * copy.factor
    samples = max(least_samples, round(info.seconds / speed * SAMPLE_RATE))
    channels = list(range(info.channels))
    kind = "command" if utterance.audio.is_command else "file"
    recording: dict[str, Any] = {
        "id": name,
        "sources": [{"type": kind, "channels": channels, "source": utterance.audio.source}],
        "sampling_rate": SAMPLE_RATE,
        "num_samples": samples,
        "duration": samples / SAMPLE_RATE,
        "channel_ids": channels,
    }
    if info.rate != SAMPLE_RATE:
        rates = {"source_sampling_rate": info.rate, "target_sampling_rate": SAMPLE_RATE}
        recording["transforms"] = [{"name": "Resample", "kwargs": rates}]
    if speed != 1:
        recording.setdefault("transforms", []).append(
            {"name": "Speed", "kwargs": {"factor": speed}}
        )
    return recording


def _in_frames(segment: Segment, suffix: str, factor: float, frames: int) -> Supervision:
    start = min(round(segment.start / factor / FRAME_SHIFT), frames - 1)
    end = frames
    if segment.duration is not None:
        end = min(round((segment.start + segment.duration) / factor / FRAME_SHIFT), frames)
    return Supervision(segment.id + suffix, segment.speaker, segment.text or "", start, end - start)


def _line(value: object) -> bytes:
    # A path that is not valid Unicode becomes a JSON escape.
    return (json.dumps(value, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")
