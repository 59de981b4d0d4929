"""The one audio loader: any file that libsndfile reads, as 16 kHz mono float32."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath

SAMPLE_RATE = 16000
# A rate outside this range is a damaged header, and resampling from it could fill the memory.
_LOWEST_RATE, _HIGHEST_RATE = 1000, 768_000
_BLOCK_VALUES = 2**19
# What libsndfile gives as the length of a stream whose header does not state one.
_UNKNOWN_LENGTH = 2**62

Channels = int | Sequence[int] | None


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    samples: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


def audio_info(path: StrPath) -> AudioInfo:
    """Rate, channels and length of the file as it is stored."""
    with _open(path) as file:
        samples = file.frames
        if samples >= _UNKNOWN_LENGTH:
            samples = sum(len(block) for block in _stored_blocks(file, None))
        return AudioInfo(file.samplerate, file.channels, samples)


def load_audio(
    path: StrPath, start: float = 0.0, duration: float | None = None, channel: Channels = None
) -> np.ndarray:
    """Samples in [-1, 1]. Times are in seconds; channels are averaged unless one is chosen."""
    return np.concatenate([np.zeros(0, np.float32), *audio_blocks(path, start, duration, channel)])


def audio_blocks(
    path: StrPath, start: float = 0.0, duration: float | None = None, channel: Channels = None
) -> Iterator[np.ndarray]:
    """The samples of `load_audio` in pieces, for files too long to hold."""
    with _open(path) as file:
        rate = file.samplerate
        chosen = slice(None) if channel is None else np.atleast_1d(channel)
        if channel is not None and not 0 <= np.min(channel) <= np.max(channel) < file.channels:
            message = f"has {file.channels} channel(s), so no channel {channel}; they count from 0"
            raise InputError(message, path)
        if start > 0:
            file.seek(min(round(start * rate), file.frames))
        resampler = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for block in _stored_blocks(file, None if duration is None else round(duration * rate)):
            if not np.isfinite(block).all():
                raise InputError("holds samples that are NaN or infinite; export it again", path)
            block = block.clip(-1.0, 1.0)
            mono = mix_down(block[:, chosen])
            yield mono if resampler is None else resampler.resample_chunk(mono).clip(-1.0, 1.0)
        if resampler is not None:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True).clip(-1.0, 1.0)


def mix_down(block: np.ndarray) -> np.ndarray:
    return block.mean(axis=1)


def resample(samples: np.ndarray, rate: float) -> np.ndarray:
    """Mono `samples` at `rate` Hz, brought to `SAMPLE_RATE`."""
    samples = np.ascontiguousarray(samples, dtype=np.float32)
    if rate == SAMPLE_RATE or not len(samples):
        return samples
    return soxr.resample(samples, rate, SAMPLE_RATE)


def _stored_blocks(file: soundfile.SoundFile, wanted: int | None) -> Iterator[np.ndarray]:
    """(samples, channels) blocks up to the real end, which a header may misstate."""
    size = _BLOCK_VALUES // file.channels
    remaining = _UNKNOWN_LENGTH if wanted is None else wanted
    while remaining > 0:
        block = file.read(min(size, remaining), dtype="float32", always_2d=True)
        if not len(block):
            return
        remaining -= len(block)
        yield block


@contextmanager
def _open(path: StrPath) -> Iterator[soundfile.SoundFile]:
    if not os.path.exists(path):
        raise InputError("no such audio file; check the path", path)
    if os.path.isdir(path) or not os.access(path, os.R_OK):
        raise InputError("is a folder or may not be read; give a readable audio file", path)
    try:
        # Bytes, because soundfile cannot encode a name that is not valid UTF-8.
        with soundfile.SoundFile(os.fsencode(path)) as file:
            if not _LOWEST_RATE <= file.samplerate <= _HIGHEST_RATE:
                message = f"claims a sample rate of {file.samplerate} Hz; export it again"
                raise InputError(message, path)
            yield file
    except (soundfile.SoundFileError, TypeError) as error:
        # soundfile raises TypeError for a headerless .raw file.
        cause = getattr(error, "error_string", str(error)).strip(" .")
        message = f"cannot be read as audio ({cause}); restore it, or convert it to WAV or FLAC"
        raise InputError(message, path) from None
