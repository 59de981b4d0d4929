"""The one audio loader: any audio or video file, decoded by PyAV, as 16 kHz mono float32.

- Any rate from 1 to 768 kHz is read. A header with no length, or too great a one, as after a pipe
  or a killed recorder, is read to its real end.
- Undecodable data at the end is an error if it is over 1 KiB and a quarter of a second's worth of
  bytes. So files joined with `cat` are an error, but for MP3, AAC, FLAC and Ogg of one rate.
- Channels that would cancel, with a correlation under -0.3, are turned over before their mean is
  taken. A playlist, a video without sound, and NaN or infinite samples are errors.
- WAV and FLAC give the very samples that lhotse reads. Opus gives as many, but is decoded at 48 kHz
  and resampled, so its values differ slightly. MP3, AAC and Vorbis may gain up to 2,304 samples of
  the encoder's delay or padding, and a very short Vorbis file may lose 128. In WebM and Matroska, a
  stretch that begins after 2 s is placed to the millisecond.
"""

import io
import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, groupby, islice, pairwise
from math import inf
from typing import IO, Any, NamedTuple

import numpy as np
import soxr

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath

SAMPLE_RATE = 16000
# A rate outside this range is a damaged header, and resampling from it could fill the memory.
_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000
_BLOCK_VALUES = 2**18
STANDARD_INPUT = "-"
_LIVE_SECONDS = 0.16
_HEADERS = b"RIFF", b"RF64", b"fLaC", b"OggS", b"FORM", b"NIST", b".snd", b"ID3", b"\x1aE\xdf\xa3"
_OPUS_RATES = 8000, 12000, 16000, 24000, 48000
# A codec needs some frames after a seek before its output is right.
_PREROLL_SECONDS = 1.0
# Tags may follow the sound. A file is refused if it has more bytes than this that are not decoded,
# and more than this much of its sound would take. An index may follow too, in some containers.
_TAG_BYTES, _TAG_SECONDS = 1024, 0.25
_INDEX_ENTRY_BYTES, _INDEXED = 32, {"mov", "matroska", "avi", "asf", "caf"}
# Two voices, or two microphones in one room, are not correlated this negatively for seconds on end.
_INVERTED_CORRELATION = -0.3

Channels = int | Sequence[int] | None


class AudioInfo(NamedTuple):
    """`seconds` is what the header says or suggests, and 0 if it does not."""

    rate: int
    channels: int
    seconds: float


def audio_info(path: StrPath) -> AudioInfo:
    with _opened(path) as sound:
        return sound.info


def load_audio(
    path: StrPath, start: float = 0.0, duration: float | None = None, channel: Channels = None
) -> np.ndarray:
    """Samples in [-1, 1]. Times are in seconds. The channels, by default all, are mixed down."""
    blocks = list(audio_blocks(path, start, duration, channel)) or [np.zeros(0, np.float32)]
    return np.concatenate(blocks) if blocks[1:] else blocks[0]


def audio_blocks(
    path: StrPath, start: float = 0.0, duration: float | None = None, channel: Channels = None
) -> Iterator[np.ndarray]:
    """The samples of `load_audio` in pieces, for files too long to hold."""
    with _opened(path) as sound:
        yield from _mono(sound.blocks(start, duration), sound.rate, path, channel)


def live_blocks(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """Short pieces of `stream` as they come. Without a header, it is 16 kHz 16-bit mono."""
    chunk = stream.read(size := 2 * round(_LIVE_SECONDS * SAMPLE_RATE))
    if chunk.startswith(_HEADERS):
        with _opened(STANDARD_INPUT, _Resumed(chunk, stream)) as sound:
            values = round(_LIVE_SECONDS * sound.rate) * sound.info.channels
            yield from _mono(sound.blocks(0.0, None, values), sound.rate, STANDARD_INPUT, None)
        return
    # A buffered read returns less than it was asked for only at the end of the input.
    while chunk:
        yield np.frombuffer(chunk, "<i2", count=len(chunk) // 2)
        chunk = stream.read(size)


class _Resumed(io.RawIOBase):
    """`stream` with the `head` that was taken from it. A read gives what has come so far."""

    def __init__(self, head: bytes, stream: Any) -> None:
        self._head, self._stream = io.BytesIO(head), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._stream.readinto1(buffer)


def _mono(
    blocks: Iterator[np.ndarray], rate: int, path: StrPath, channel: Channels
) -> Iterator[np.ndarray]:
    is_right = rate == SAMPLE_RATE
    resampler = None if is_right else soxr.ResampleStream(rate, SAMPLE_RATE, 1)
    for block in blocks:
        if not np.isfinite(block).all():
            raise InputError("holds samples that are NaN or infinite; export it again", path)
        if channel is not None:
            if not 0 <= np.min(channel) <= np.max(channel) < block.shape[1]:
                message = f"has {block.shape[1]} channel(s), so no channel {np.max(channel)}"
                raise InputError(f"{message}; they count from 0", path)
            block = block[:, np.atleast_1d(channel)]
        mono = mix_down(block.clip(-1.0, 1.0, out=block))
        yield mono if resampler is None else resampler.resample_chunk(mono).clip(-1.0, 1.0)
    if resampler is not None:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True).clip(-1.0, 1.0)


def mix_down(block: np.ndarray) -> np.ndarray:
    """The mean of (samples, channels), once channels that would cancel are turned over."""
    if block.shape[1] == 1 or not len(block):
        return block[:, 0]
    centred = block - block.mean(axis=0)
    covariance = centred.T @ centred
    deviations = np.sqrt(covariance.diagonal())
    loudest = deviations.argmax()
    inverted = covariance[loudest] < _INVERTED_CORRELATION * deviations[loudest] * deviations
    # The first channel keeps its sign, so that the blocks of a file agree whichever is loudest.
    return np.where(inverted != inverted[0], -block, block).mean(axis=1)


def resample(samples: np.ndarray, rate: float) -> np.ndarray:
    """Mono `samples` at `rate` Hz, brought to `SAMPLE_RATE`."""
    samples = np.ascontiguousarray(samples, dtype=np.float32)
    if rate == SAMPLE_RATE or not len(samples):
        return samples
    return soxr.resample(samples, rate, SAMPLE_RATE)


@contextmanager
def _opened(path: StrPath, live: Any = None) -> Iterator["_Sound"]:
    import av

    try:
        with live or _file(path) as file:
            # FFmpeg knows a very short MP3 only by its name. By other names it would guess the
            # rate of bare samples. With no protocol, a file cannot make it open another or a URL.
            file.name = "a.mp3" if os.fspath(path).lower().endswith(".mp3") else "a"
            options = {"protocol_whitelist": "none"}
            if live:  # or FFmpeg would first listen for some seconds
                options |= {"probesize": "32", "max_probe_packets": "1"}
            # Before version 19, PyAV fails on a tag that is not UTF-8 unless it is told otherwise.
            is_old = int(av.__version__.partition(".")[0]) < 19
            lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_old else {}
            with av.open(file, "r", container_options=options, **lenient) as container:
                yield _Sound(path, file, container)
    except (av.FFmpegError, OSError) as error:
        if os.fspath(path) != STANDARD_INPUT and not os.path.exists(path):
            raise InputError("no such audio file; check the path", path) from None
        message = f"cannot be read as audio ({error.strerror})"
        raise InputError(f"{message}; restore it, or convert it to WAV or FLAC", path) from None


def _file(path: StrPath) -> Any:
    if os.fspath(path) != STANDARD_INPUT:
        return open(path, "rb", buffering=0)
    # Some containers have their index at the end, where a pipe cannot be read first.
    copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    shutil.copyfileobj(sys.stdin.buffer, copy)
    copy.seek(0)
    return copy


class _Sound:
    """The main audio track of an open file."""

    def __init__(self, path: StrPath, file: Any, container: Any) -> None:
        import av

        self._path, self._file, self._container = path, file, container
        self._format = container.format.name.split(",")[0]
        self._track = container.streams.best("audio")
        if self._track is None or self._track.codec_context is None:
            raise InputError("has no sound that can be decoded; give an audio file", path)
        self._codec = stored = self._track.codec_context
        self._seconds, recorded = (container.duration or 0) / 1e6, 0
        if stored.name == "opus":  # FFmpeg's own decoder loses 2 dB at 7 kHz of wideband speech
            self._codec = av.CodecContext.create("libopus", "r")
            self._codec.extradata, self._codec.layout = stored.extradata, stored.layout
            self._codec.options = {"request_sample_fmt": "flt"}
            if self._format == "ogg":  # lhotse reads it at the rate in its header, and not 48 kHz
                delay, original = struct.unpack_from("<HI", stored.extradata, 10)
                self._seconds = max(self._seconds - delay / 48000, 0)
                recorded = min(rate for rate in _OPUS_RATES if rate >= min(original, 48000))
        self._codec.thread_count = 1
        self._frames = self._decoded()
        self._first = list(islice(self._frames, 2))
        # A frame knows better than the header, as where AAC doubles its rate.
        form = self._first[0] if self._first else stored
        self.rate: int = form.sample_rate
        if not _LOWEST_RATE <= self.rate <= _HIGHEST_RATE:
            raise InputError(f"claims a sample rate of {self.rate} Hz; export it again", path)
        self.info = AudioInfo(recorded or self.rate, form.layout.nb_channels, self._seconds)

    def blocks(
        self, start: float, duration: float | None, most: int | None = None
    ) -> Iterator[np.ndarray]:
        """A stretch at `rate`, in pieces of (samples, channels) with about `most` values."""
        frames, time = self._frames_from(start)
        early = round((start - time) * self.rate)
        left = sys.maxsize if duration is None else round(duration * self.rate)
        forms = groupby(frames, lambda f: (f.sample_rate, f.layout.nb_channels, f.format.name))
        for (rate, channels, _), alike in forms:
            if rate != self.rate:
                message = f"changes from {self.rate} to {rate} Hz, as when files are joined"
                raise InputError(f"{message}; give each part alone", self._path)
            held, size = [], 0
            for frame in alike:
                if early < frame.samples:
                    values = frame.to_ndarray()  # a row a channel, or one row of them interleaved
                    held.append(values.T.reshape(-1, channels)[max(early, 0) :])
                    size += len(held[-1])
                early -= frame.samples
                if size >= left:
                    yield from [_floats(held)[:left]] if held else []
                    return
                if size * channels >= (most or _BLOCK_VALUES):
                    yield _floats(held)
                    held, size, left = [], 0, left - size
            if held:
                yield _floats(held)
                left -= size

    def _frames_from(self, start: float) -> tuple[Iterator[Any], float]:
        """Frames that begin no later than `start`, and the time at which they do."""
        target = min(start, self._seconds) - _PREROLL_SECONDS
        if target < _PREROLL_SECONDS or len(self._first) < 2 or not self._can_seek():
            return chain(self._first, self._frames), 0.0
        # The first frame may have lost the encoder's delay, so the second one sets the clock.
        (first, second), unit = self._first, self._track.time_base
        origin = float(second.pts * unit) - first.samples / self.rate
        self._container.seek(int((origin + target) / unit), stream=self._track)
        frames = self._decoded()
        frame = next(frames, None)
        if frame is None or frame.pts is None or frame.pts * unit - origin > start:
            message = f"its index does not lead to {start:g} s; convert it to WAV or FLAC"
            raise InputError(message, self._path)
        return chain([frame], frames), float(frame.pts * unit) - origin

    def _can_seek(self) -> bool:
        if not self._file.seekable() or self._first[1].pts is None:
            return False
        if self._format in ("ogg", "flac"):
            status = os.fstat(self._file.fileno())
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
            return _is_one_stream(os.fspath(self._path), stamp)
        is_plain = self._codec.name.startswith("pcm") and self._format != "avi"
        return is_plain or self._format in ("mp3", "aac", "mov", "matroska")

    def _decoded(self) -> Iterator[Any]:
        """The frames from here to the end of the file, or an error if much is not decoded."""
        import av

        place = reached = refused = idle = 0
        for packet in self._container.demux():
            if (packet.pos or 0) > place:  # the packets of an Ogg page share its place
                place = reached = packet.pos
            reached += packet.size
            if packet.stream is not self._track:
                refused -= packet.size if packet.pos is None else 0  # a cover, which is in a tag
                continue
            try:
                frames = self._codec.decode(packet if packet.size else None)
            except av.InvalidDataError:
                if self._format not in ("mp3", "aac"):  # tags may stand between their frames
                    raise
                refused += packet.size
                continue
            idle = 0 if frames else idle + packet.size  # a decoder may stop at an end mark
            # SPHERE's reader goes on past the stated length, and takes whatever follows for sound.
            if self._format == "nistsphere" and (packet.pts or 0) > (self._track.duration or inf):
                refused += packet.size
            yield from frames
        self._check_end(reached, refused + idle)

    def _check_end(self, reached: int, refused: int) -> None:
        file, streams = self._file, self._container.streams
        rest = file.seek(0, os.SEEK_END) - reached if file.seekable() else len(file.read(2**16))
        spare = _TAG_BYTES + (_TAG_SECONDS * reached / self._seconds if self._seconds else 0)
        spare += sum(len(tag) for tag in self._container.metadata.values())
        if self._format in _INDEXED:
            spare += _INDEX_ENTRY_BYTES * sum(max(s.frames, self._seconds) for s in streams)
        if rest + refused > spare:
            message = f"{rest + refused:,} of its bytes cannot be decoded, as when files are joined"
            way_out = "give each part alone, or mend its header"
            raise InputError(f"{message} or the stated length is too short; {way_out}", self._path)


def _floats(frames: list[np.ndarray]) -> np.ndarray:
    """Joined as float32, and scaled in place: each further copy costs a fifth of a FLAC's time."""
    floats, stored = np.concatenate(frames, dtype=np.float32), frames[0].dtype
    if stored.kind != "f":
        floats *= 2.0 ** (1 - 8 * stored.itemsize)
        floats -= stored.kind == "u"
    return floats


@lru_cache(maxsize=2**16)  # a long recording is opened for each of its segments
def _is_one_stream(path: str, stamp: object) -> bool:
    """Whether its time stamps only rise. In joined streams a seek could land in the wrong one."""
    with _opened(path) as sound:
        times = (packet.pts for packet in sound._container.demux(sound._track) if packet.size)
        return all(None not in pair and pair[0] < pair[1] for pair in pairwise(times))
