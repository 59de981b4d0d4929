"""Settings of batching and augmentation: the `data` section of a training config."""

import math
from dataclasses import dataclass, fields

from snowfall_like.base.errors import InputError


@dataclass(frozen=True)
class DataConfig:
    """Each augmentation applies in training only, and is off at 0."""

    # Cuts in a batch times the longest one's duration, before stretching and `pad_multiple`.
    batch_seconds: float = 200.0
    buckets: int = 60
    # oneDNN and cuDNN plan again for each new shape, so fewer values of T are faster.
    pad_multiple: int = 1
    max_hours: float | None = None

    # SpecAugment. Widths are uniform from 0 to the setting, in mel bins and in frames.
    frequency_masks: int = 2
    frequency_mask_bins: int = 15
    time_masks_per_second: float = 0.5
    time_mask_frames: int = 20
    time_warp_frames: int = 0

    # Each is drawn uniformly between minus and plus the setting.
    gain_db: float = 0.0
    equalizer_db: float = 0.0
    frequency_warp: float = 0.0
    time_stretch: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{field.name} must be finite and not negative, not {value}")
        for name in ("batch_seconds", "buckets", "pad_multiple", "max_hours"):
            if getattr(self, name) == 0:
                raise InputError(f"{name} must be above 0")
        for name in ("frequency_warp", "time_stretch"):
            if getattr(self, name) > 0.5:
                raise InputError(f"{name} is a fraction, such as 0.1, and at most 0.5")
