"""TERA's three ways of damaging features, and the baseline that a reconstruction has to beat."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegative, NonNegativeInt, PositiveInt, Settings, Share


@dataclass(frozen=True)
class AlterationConfig(Settings):
    """The defaults are TERA's. With `max_band` and `noise_probability` 0 it is Mockingjay."""

    time_proportion: Share = 0.15
    span_frames: PositiveInt = 7
    zero_probability: Share = 0.8
    replace_probability: Share = 0.1
    max_band: NonNegativeInt = 16
    noise_probability: Share = 0.15
    noise_deviation: NonNegative = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zero_probability + self.replace_probability > 1 + 1e-9:
            raise InputError("zero_probability and replace_probability must add up to 1 or less")
        if not (self.time_proportion or self.max_band or self.noise_probability):
            raise InputError("nothing is altered; set time_proportion above 0")


class Altered(NamedTuple):
    features: np.ndarray  # (T, D)
    cells: np.ndarray  # (T, D) bool: where the loss is taken


def alter(features: np.ndarray, config: AlterationConfig, rng: np.random.Generator) -> Altered:
    """Alter one utterance, (T, D) and normalised, so that zero is the mean."""
    frames, channels = features.shape
    altered, cells = features.copy(), np.zeros(features.shape, dtype=bool)

    span = config.span_frames
    places = max(frames - span + 1, 0)
    count = min(round(config.time_proportion * frames / span), places)
    if count:
        chosen = (rng.choice(places, count, replace=False)[:, None] + np.arange(span)).ravel()
        cells[chosen] = True
        draw = rng.random()
        if draw < config.zero_probability:
            altered[chosen] = 0
        elif draw < config.zero_probability + config.replace_probability:
            others = (rng.integers(places, size=count)[:, None] + np.arange(span)).ravel()
            altered[chosen] = features[others]

    width = rng.integers(min(config.max_band, channels) + 1)
    low = rng.integers(channels - width + 1)
    altered[:, low : low + width] = 0
    cells[:, low : low + width] = True

    if rng.random() < config.noise_probability:
        altered += config.noise_deviation * rng.standard_normal(features.shape, dtype=np.float32)
        # Noise touches every cell, and counting them all would drown the masked ones in a task
        # that is nearly copying. They count only where noise is the one thing to learn from.
        if not (config.time_proportion or config.max_band):
            cells[:] = True
    return Altered(altered, cells)


def interpolate(features: np.ndarray, masked: np.ndarray) -> np.ndarray:
    """(T, D) with each run of `masked` (T,) frames on the line between its two neighbours."""
    known = np.flatnonzero(~masked)
    if not len(known):
        return np.zeros_like(features)
    place = np.interp(np.arange(len(features)), known, np.arange(len(known)))
    before = place.astype(np.int64)
    after = np.minimum(before + 1, len(known) - 1)
    share = (place - before).astype(features.dtype)[:, None]
    return (1 - share) * features[known[before]] + share * features[known[after]]
