"""The one audio loader: any audio or video file, as 16 kHz mono float32."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import soxr

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio.decoders import stored_blocks

SAMPLE_RATE = 16000
# Two voices, or two microphones in one room, are not correlated this negatively for seconds on end.
_INVERTED_CORRELATION = -0.3

Channels = int | Sequence[int] | None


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
    # Streams that were joined need not have one rate.
    for rate, blocks in groupby(stored_blocks(path, start, duration), lambda block: block.rate):
        resampler = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for _, block in blocks:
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
