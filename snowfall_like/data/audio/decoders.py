"""A file's samples as they are stored, through libsndfile or FFmpeg.

libsndfile seeks to the sample, but trusts the length that a header states or that it guesses. So
MP3, FLAC and a WAV with a wrong header go to FFmpeg, as does all that libsndfile cannot read.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import soundfile

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio.streams import Stream, streams

# A rate outside this range is a damaged header, and resampling from it could fill the memory.
_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000
_BLOCK_VALUES = 2**18
# What libsndfile gives as the length of a stream whose header does not state one.
_UNKNOWN_LENGTH = 2**62
# The containers whose time stamps can be trusted after a seek. Others are decoded from the start.
_SEEKABLE = {"mp3", "flac", "mov", "matroska", "aac"}
# A codec needs some frames after a seek before its output is right.
_PREROLL_SECONDS = 1.0
# Bare frames, between which anything may stand: tags, and the seams of joined files.
_BARE_FRAMES = {"mp3", "aac"}


class AudioInfo(NamedTuple):
    """`seconds` is what the headers say or suggest, and 0 if they do not."""

    rate: int
    channels: int
    seconds: float


class Block(NamedTuple):
    """`samples` is (samples, channels) float32."""

    rate: int
    samples: np.ndarray


def audio_info(path: StrPath) -> AudioInfo:
    infos = []
    for stream in _streams(path):
        with _decoder(stream, path) as decoder:
            infos.append(decoder.info)
    return infos[0]._replace(seconds=sum(info.seconds for info in infos))


def stored_blocks(path: StrPath, start: float, duration: float | None) -> Iterator[Block]:
    """The samples of a stretch in seconds, up to the file's real end."""
    left, parts = math.inf if duration is None else duration, _streams(path)
    for stream in parts:
        if (
            start > 0
            and stream is not parts[-1]
            and start >= (seconds := _seconds(stream, str(path)))
        ):
            start -= seconds
            continue
        with _decoder(stream, path) as decoder:
            for rate, samples in decoder.blocks(start, left):
                _check_rate(rate, path)
                yield Block(rate, samples if duration is None else samples[: round(left * rate)])
                left -= len(samples) / rate
                if left * rate < 0.5:
                    return
        start = 0.0


class _Sndfile:
    def __init__(self, source: Any, stack: ExitStack) -> None:
        self._file = file = stack.enter_context(soundfile.SoundFile(source))
        seconds = file.frames / file.samplerate if file.frames < _UNKNOWN_LENGTH else 0.0
        self.info = AudioInfo(file.samplerate, file.channels, seconds)

    def blocks(self, start: float, enough: float) -> Iterator[Block]:
        rate, channels, _ = self.info
        if start > 0:
            self._file.seek(min(round(start * rate), self._file.frames))
        size = math.ceil(min(_BLOCK_VALUES / channels, enough * rate + 1))
        while len(samples := self._file.read(size, dtype="float32", always_2d=True)):
            yield Block(rate, samples)


class _Ffmpeg:
    def __init__(self, stream: Stream, stack: ExitStack) -> None:
        self._stream, self._stack = stream, stack
        self._open()
        self._first = next(self._frames, None)
        # The first frame knows better than the header, as where AAC doubles its rate.
        sound = self._first or self._track.codec_context
        seconds = (self._container.duration or 0) / 1e6
        self.info = AudioInfo(sound.sample_rate, sound.layout.nb_channels, seconds)

    def _open(self) -> None:
        import av

        # No protocol is allowed, so a file cannot make FFmpeg fetch a URL or read another file.
        options = {"protocol_whitelist": "none"}
        if self._stream.outruns_its_header():
            options["ignore_length"] = "1"
        file = self._stack.enter_context(self._stream.open())
        # Before version 19, PyAV fails on a tag that is not UTF-8 unless it is told otherwise.
        is_old = int(av.__version__.partition(".")[0]) < 19
        lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_old else {}
        opened = av.open(file, "r", container_options=options, **lenient)
        self._container: Any = self._stack.enter_context(opened)
        self._format = self._container.format.name.split(",")[0]
        self._track = self._container.streams.best("audio")
        if self._track is None or self._track.codec_context is None:
            raise av.InvalidDataError(0, "it has no sound that can be decoded")
        self._track.codec_context.thread_count = 1
        self._frames = self._decode()

    def _decode(self) -> Iterator[Any]:
        import av

        tolerated = (av.InvalidDataError,) if self._format in _BARE_FRAMES else ()
        for packet in self._container.demux(self._track):
            with suppress(*tolerated):
                yield from packet.decode()

    def _seek(self, start: float) -> tuple[Iterator[Any], float]:
        """Frames that begin no later than `start`, and the time at which they do."""
        import av

        first, unit = self._first, self._track.time_base
        if first is None:
            return iter(()), 0.0
        if start < 2 * _PREROLL_SECONDS or self._format not in _SEEKABLE or first.pts is None:
            return chain([first], self._frames), 0.0
        with suppress(av.FFmpegError):
            target = first.pts + int((start - _PREROLL_SECONDS) / unit)
            self._container.seek(target, stream=self._track)
            frames = self._decode()
            frame = next(frames, None)
            if frame is not None and frame.pts is not None and frame.pts <= target + 0.5 / unit:
                return chain([frame], frames), float((frame.pts - first.pts) * unit)
        self._open()
        return self._frames, 0.0

    def blocks(self, start: float, enough: float) -> Iterator[Block]:
        frames, time = self._seek(start)
        forms = groupby(frames, lambda f: (f.sample_rate, f.layout.nb_channels, f.format.name))
        for (rate, channels, _), alike in forms:
            held, size, most = [], 0, min(_BLOCK_VALUES / channels, enough * rate + 1)
            for frame in alike:
                skipped = max(0, round((start - time) * rate))
                time += frame.samples / rate
                if skipped < frame.samples:
                    values = frame.to_ndarray()  # a row a channel, or one row of them interleaved
                    held.append(values.T.reshape(-1, channels)[skipped:])
                    size += len(held[-1])
                if size >= most:
                    yield Block(rate, _joined(held))
                    held, size = [], 0
            if held:
                yield Block(rate, _joined(held))


def _joined(frames: list[np.ndarray]) -> np.ndarray:
    """As float32, and scaled in place: each further copy costs a fifth of decoding a FLAC."""
    floats, stored = np.concatenate(frames, dtype=np.float32), frames[0].dtype
    if stored.kind != "f":
        floats *= 2.0 ** (1 - 8 * stored.itemsize)
        floats -= stored.kind == "u"
    return floats


def _streams(path: StrPath) -> list[Stream]:
    if not os.path.exists(path):
        raise InputError("no such audio file; check the path", path)
    if os.path.isdir(path) or not os.access(path, os.R_OK):
        raise InputError("is a folder or may not be read; give a readable audio file", path)
    # Bytes, because soundfile cannot encode a name that is not valid UTF-8.
    name = os.fsencode(path)
    return streams(name) if os.path.isfile(path) else [Stream(name, (0, 0, 0), "pipe", 0, 0)]


@contextmanager
def _decoder(stream: Stream, path: StrPath) -> Iterator[_Sndfile | _Ffmpeg]:
    try:
        with ExitStack() as stack:
            decoder: _Sndfile | _Ffmpeg | None = None
            if stream.kind == "pipe":  # it can be read only once, and from its start
                decoder = _Sndfile(stream.path, stack)
            elif stream.kind not in ("mp3", "flac") and not stream.outruns_its_header():
                source = stream.path if stream.is_whole_file else stack.enter_context(stream.open())
                # soundfile raises TypeError for a headerless .raw file.
                with suppress(soundfile.SoundFileError, TypeError):
                    decoder = _Sndfile(source, stack)
            decoder = decoder or _Ffmpeg(stream, stack)
            _check_rate(decoder.info.rate, path)
            yield decoder
    except _decoding_errors() as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", error)
        message = f"cannot be read as audio ({str(cause).strip(' .')})"
        raise InputError(f"{message}; restore it, or convert it to WAV or FLAC", path) from None


def _decoding_errors() -> tuple[type[Exception], ...]:
    # PyAV is loaded only for a file that needs it: `gpu-check` runs without it.
    av = sys.modules.get("av")
    return (soundfile.SoundFileError, av.FFmpegError) if av else (soundfile.SoundFileError,)


@lru_cache(maxsize=4096)
def _seconds(stream: Stream, path: StrPath) -> float:
    """The true length, which only decoding tells."""
    with _decoder(stream, path) as decoder:
        return sum(len(samples) / rate for rate, samples in decoder.blocks(0.0, math.inf))


def _check_rate(rate: int, path: StrPath) -> None:
    if not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
        raise InputError(f"claims a sample rate of {rate} Hz; export it again", path)
