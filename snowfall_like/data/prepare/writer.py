"""Writing a prepared folder: features, lhotse cuts, and the index that is made from the cuts."""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
from lhotse import AudioSource, Features, MonoCut, MultiCut, Recording, SupervisionSegment
from lhotse.cut.data import DataCut

from snowfall_like.data.audio import SAMPLE_RATE, AudioInfo
from snowfall_like.data.front_end import Fbank, FrontEnd
from snowfall_like.data.index import CUTS_FILE, IndexWriter, json_line, shard_name
from snowfall_like.data.prepare.extract import Copy
from snowfall_like.data.sources.reading import moved
from snowfall_like.data.utterance import Audio, Utterance

SHARD_BYTES = 2**30


class PreparedWriter(ExitStack):
    """Writes cuts into `folder`. `home` is where the folder will lie, for lhotse's paths."""

    def __init__(self, folder: Path, home: Path, front_end: FrontEnd) -> None:
        super().__init__()
        self._folder, self._home, self._front_end = folder, home, front_end
        self.index = self.enter_context(IndexWriter(folder, front_end))
        # Not lhotse's writer, whose gzip header holds the time: equal sets have equal bytes.
        self._manifest = self.enter_context(gzip.GzipFile(folder / CUTS_FILE, "wb", 6, mtime=0))
        self._open_shard = self.enter_context(ExitStack())
        self._start_shard(0)

    def add(self, utterance: Utterance, infos: Sequence[AudioInfo], copy: Copy) -> None:
        audio = utterance.audio.relocated(self._final)
        utterance = utterance._replace(audio=audio)
        offset, cut = self._store(copy.features), _cut(utterance, infos, copy)
        front_end = self._front_end
        cut.features = Features(
            type="kaldi-fbank" if isinstance(front_end, Fbank) else front_end.describe()["name"],
            num_frames=len(copy.features),
            num_features=front_end.dim,
            frame_shift=front_end.hop_seconds,
            sampling_rate=SAMPLE_RATE,
            start=cut.start,
            duration=cut.duration,
            storage_type="numpy_hdf5",
            storage_path=str(self._home / shard_name(self._shard)),
            storage_key=str(self.index.cuts),
            recording_id=cut.id,
            channels=cut.channel,
        )
        self._manifest.write(json_line(cut.to_dict()))
        self.index.add(cut, utterance.origin, len(copy.features), self._shard, offset)

    def _final(self, path: str) -> str:
        return moved(path, self._home) if Path(path).is_relative_to(self._folder) else path

    def _start_shard(self, shard: int) -> None:
        self._open_shard.close()
        self._shard, self._shard_bytes = shard, 0
        self._features = self._open_shard.enter_context(_hdf5(self._folder / shard_name(shard)))

    def _store(self, features: np.ndarray) -> int:
        """A contiguous HDF5 dataset is plain bytes at an offset, so reading needs no HDF5."""
        if self._shard_bytes >= SHARD_BYTES:
            self._start_shard(self._shard + 1)
        self._shard_bytes += features.nbytes
        key = str(self.index.cuts)
        return self._features.create_dataset(key, data=features, track_times=False).id.get_offset()


@contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    """Written through a Python file, so that a full disk is an ordinary OSError."""
    try:
        with open(path, "w+b") as file, h5py.File(file, "w") as opened:
            yield opened
    except SystemError as error:  # how h5py passes on a write that fails while it closes
        raise error.__cause__ or error from None


def _cut(utterance: Utterance, infos: Sequence[AudioInfo], copy: Copy) -> DataCut:
    suffix = "" if copy.factor == 1 else f"_sp{copy.factor}"
    name, audio = utterance.id + suffix, utterance.audio
    first = round(utterance.start / copy.factor * SAMPLE_RATE)
    samples, duration = first + copy.samples, copy.samples / SAMPLE_RATE
    if utterance.duration is not None:
        samples = max(samples, round(infos[0].seconds / audio.speed / copy.factor * SAMPLE_RATE))
    recording, heard = _recording(
        name, Audio(audio.tracks, audio.speed * copy.factor), infos, samples
    )
    channel, supervisions = heard if len(heard) > 1 else heard[0], []
    for segment in utterance.segments:
        start, end = min(segment.start / copy.factor, duration), duration
        if segment.duration is not None:
            end = min((segment.start + segment.duration) / copy.factor, duration)
        times = round(start, 7), round(end - start, 7)
        supervisions.append(
            SupervisionSegment(
                segment.id + suffix, name, *times, channel, segment.text, speaker=segment.speaker
            )
        )
    kind = MultiCut if len(heard) > 1 else MonoCut
    return kind(name, first / SAMPLE_RATE, duration, channel, supervisions, recording=recording)


def _recording(
    name: str, audio: Audio, infos: Sequence[AudioInfo], samples: int
) -> tuple[Recording, list[int]]:
    """The recording, and the channels to hear. Its channels are numbered through its files."""
    sources, heard, first = [], [], 0
    for track, info in zip(audio.tracks, infos, strict=True):
        channels = list(range(first, first + info.channels))
        sources.append(
            AudioSource("command" if track.is_command else "file", channels, track.source)
        )
        heard += channels if track.channels is None else [first + c for c in track.channels]
        first += info.channels
    # As plain dicts, since lhotse's own transforms set up a resampler when they are made.
    transforms = []
    if infos[0].rate != SAMPLE_RATE:
        rates = {"source_sampling_rate": infos[0].rate, "target_sampling_rate": SAMPLE_RATE}
        transforms.append({"name": "Resample", "kwargs": rates})
    if audio.speed != 1:
        transforms.append({"name": "Speed", "kwargs": {"factor": audio.speed}})
    seconds = samples / SAMPLE_RATE
    return Recording(name, sources, SAMPLE_RATE, samples, seconds, None, transforms or None), heard
