"""Augmentation of a front end's frames: SpecAugment, gain, equaliser, VTLP and tempo."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numba import njit

from snowfall_like.data.batch import Supervision
from snowfall_like.data.data_config import DataConfig
from snowfall_like.data.front_end import LOG_FLOOR, Fbank, FrontEnd, Waveform

_NATS_PER_DB = math.log(10) / 10
_EQUALIZER_KNOTS = 5
_NEED_MEL_BINS = ("equalizer_db", "frequency_warp", "margin_seconds")
_NEED_FRAMES = ("frequency_masks", "time_masks_per_second", "time_warp_frames", "time_stretch")
# numba has no float16, so the kernel looks its bits up.
with np.errstate(invalid="ignore"):
    _HALF_TO_FLOAT = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def applicable(config: DataConfig, front_end: FrontEnd) -> DataConfig:
    """`config` with the augmentations that mean nothing for this front end turned off."""
    if isinstance(front_end, Fbank):
        return config
    unfit = _NEED_FRAMES if isinstance(front_end, Waveform) else ("gain_db",)
    off: dict[str, Any] = dict.fromkeys((*_NEED_MEL_BINS, *unfit), 0)
    return replace(config, **off)


def augment(
    clean: np.ndarray,
    supervisions: list[Supervision],
    out: np.ndarray,
    front_end: FrontEnd,
    config: DataConfig,
    rng: np.random.Generator,
) -> tuple[list[Supervision], np.ndarray | slice]:
    """Fill `out` (T', dim) float32 from `clean` (T, dim).

    Returns the moved supervisions, and the index of the clean frames that `out` shows.
    T' differs from T when the cut is stretched. `config` is what `applicable` gives.
    """
    if isinstance(front_end, Waveform):
        gain = 10 ** (rng.uniform(-config.gain_db, config.gain_db) / 20)
        np.multiply(clean, gain, out=out, dtype=np.float32)
        return supervisions, slice(None)
    frames = _source_frames(len(clean), len(out), config.time_warp_frames, rng)
    if isinstance(front_end, Fbank):
        bins = _source_bins(
            front_end, 1 + rng.uniform(-config.frequency_warp, config.frequency_warp)
        )
        bits = clean.astype(np.float16, copy=False).view(np.uint16)
        mean = _render(bits, _HALF_TO_FLOAT, frames, bins, _gains(len(bins), config, rng), out)
    else:
        out[:] = clean[frames]
        mean = out.mean(axis=0)
    _mask(out, mean, front_end.hop_seconds, config, rng)
    moved = []
    for supervision in supervisions:
        span = (supervision.start, supervision.start + supervision.length)
        start, end = frames.searchsorted(span).tolist()
        moved.append(supervision._replace(start=start, length=end - start))
    return moved, frames


def _source_frames(stored: int, wanted: int, warp: int, rng: np.random.Generator) -> np.ndarray:
    """The stored frame that each output frame shows.

    Frames are dropped or repeated: interpolation would smooth them, as test speech never is.
    """
    times = np.arange(wanted) + 0.5
    if warp and wanted > 4 * warp:
        knot = rng.uniform(2 * warp, wanted - 2 * warp)
        times = np.interp(times, (0, knot + rng.uniform(-warp, warp), wanted), (0, knot, wanted))
    return (times * (stored / wanted)).astype(np.int64)


def _source_bins(fbank: Fbank, factor: float) -> np.ndarray:
    """The fractional bin that each bin reads when all frequencies are multiplied by `factor`."""
    bins = np.arange(fbank.dim, dtype=np.float64)
    if factor == 1:
        return bins
    mels = fbank.centre_mels
    return np.interp(np.log1p(np.expm1(mels) / factor), mels, bins)


def _gains(bins: int, config: DataConfig, rng: np.random.Generator) -> np.ndarray:
    """What is added to each bin: one gain, and a smooth curve as of another microphone."""
    knots = rng.uniform(-config.equalizer_db, config.equalizer_db, _EQUALIZER_KNOTS)
    knots += rng.uniform(-config.gain_db, config.gain_db)
    places = np.arange(bins) * ((_EQUALIZER_KNOTS - 1) / (bins - 1))
    return np.interp(places, range(_EQUALIZER_KNOTS), knots * _NATS_PER_DB).astype(np.float32)


def _mask(
    out: np.ndarray, mean: np.ndarray, hop: float, config: DataConfig, rng: np.random.Generator
) -> None:
    # Each bin's own mean is what the model's normalisation takes to about zero.
    for start, end in _spans(config.frequency_masks, config.frequency_mask_bins, len(mean), rng):
        out[:, start:end] = mean[start:end]
    # Rounding at random gives short cuts their share too.
    count = int(config.time_masks_per_second * len(out) * hop + rng.random())
    for start, end in _spans(count, config.time_mask_frames, len(out), rng):
        out[start:end] = mean


def _spans(count: int, widest: int, size: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    spans = []
    for width_draw, start_draw in rng.random((count, 2)).tolist():
        width = int(width_draw * (min(widest, size) + 1))
        start = int(start_draw * (size - width + 1))
        spans.append((start, start + width))
    return spans


@njit(cache=True, nogil=True)
def _render(
    bits: np.ndarray,
    table: np.ndarray,
    frames: np.ndarray,
    bins: np.ndarray,
    gains: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Convert, move, warp and amplify in one pass over the memory. Returns each bin's mean."""
    width = len(bins)
    below = bins.astype(np.uint32)
    above = np.minimum(below + 1, width - 1).astype(np.uint32)
    weights = (bins - below).astype(np.float32)
    floor = np.float32(LOG_FLOOR)
    total = np.zeros(width, np.float32)
    for t in range(len(frames)):
        source, target = bits[frames[t]], out[t]
        for b in range(width):
            low, high = table[source[below[b]]], table[source[above[b]]]
            target[b] = low + weights[b] * (high - low)
        for b in range(width):
            target[b] = max(target[b] + gains[b], floor)
            total[b] += target[b]
    return total / np.float32(len(frames))
