"""Augmentation of stored log-mel features: SpecAugment, gain, equaliser, VTLP and tempo."""

import math

import numpy as np
from numba import njit

from snowfall_like.data.batch import Supervision
from snowfall_like.data.data_config import DataConfig
from snowfall_like.data.features import FRAME_SHIFT, HIGH_HZ, LOG_FLOOR, LOW_HZ, NUM_MEL

_NATS_PER_DB = math.log(10) / 10
_EQUALIZER_KNOTS = 5
_BINS = np.arange(NUM_MEL)
_CENTRE_MELS = np.linspace(math.log1p(LOW_HZ / 700), math.log1p(HIGH_HZ / 700), NUM_MEL + 2)[1:-1]
# numba has no float16, so the kernel looks its bits up.
with np.errstate(invalid="ignore"):
    _HALF_TO_FLOAT = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def augment(
    stored: np.ndarray,
    supervisions: list[Supervision],
    out: np.ndarray,
    config: DataConfig,
    rng: np.random.Generator,
) -> list[Supervision]:
    """Fill `out` (T', 80) float32 from `stored` (T, 80) float16; return the moved supervisions.

    T' differs from T when the cut is stretched.
    """
    frames = _source_frames(len(stored), len(out), config.time_warp_frames, rng)
    bins = _source_bins(1 + rng.uniform(-config.frequency_warp, config.frequency_warp))
    mean = _render(stored.view(np.uint16), _HALF_TO_FLOAT, frames, bins, _gains(config, rng), out)
    _mask(out, mean, config, rng)
    moved = []
    for supervision in supervisions:
        span = (supervision.start, supervision.start + supervision.length)
        start, end = frames.searchsorted(span).tolist()
        moved.append(supervision._replace(start=start, length=end - start))
    return moved


def _source_frames(stored: int, wanted: int, warp: int, rng: np.random.Generator) -> np.ndarray:
    """The stored frame that each output frame shows.

    Frames are dropped or repeated: interpolation would smooth them, as test speech never is.
    """
    times = np.arange(wanted) + 0.5
    if warp and wanted > 4 * warp:
        knot = rng.uniform(2 * warp, wanted - 2 * warp)
        times = np.interp(times, (0, knot + rng.uniform(-warp, warp), wanted), (0, knot, wanted))
    return (times * (stored / wanted)).astype(np.int64)


def _source_bins(factor: float) -> np.ndarray:
    """The fractional bin that each bin reads when all frequencies are multiplied by `factor`."""
    if factor == 1:
        return _BINS.astype(np.float64)
    return np.interp(np.log1p(np.expm1(_CENTRE_MELS) / factor), _CENTRE_MELS, _BINS)


def _gains(config: DataConfig, rng: np.random.Generator) -> np.ndarray:
    """What is added to each bin: one gain, and a smooth curve as of another microphone."""
    knots = rng.uniform(-config.equalizer_db, config.equalizer_db, _EQUALIZER_KNOTS)
    knots += rng.uniform(-config.gain_db, config.gain_db)
    places = _BINS * ((_EQUALIZER_KNOTS - 1) / (NUM_MEL - 1))
    return np.interp(places, range(_EQUALIZER_KNOTS), knots * _NATS_PER_DB).astype(np.float32)


def _mask(out: np.ndarray, mean: np.ndarray, config: DataConfig, rng: np.random.Generator) -> None:
    # Each bin's own mean is what the model's normalisation takes to about zero.
    for start, end in _spans(config.frequency_masks, config.frequency_mask_bins, NUM_MEL, rng):
        out[:, start:end] = mean[start:end]
    # Rounding at random gives short cuts their share too.
    count = int(config.time_masks_per_second * len(out) * FRAME_SHIFT + rng.random())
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
