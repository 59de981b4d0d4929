"""Settings of batching and augmentation: the `data` section of a training config."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from annotated_types import Ge, Le

from snowfall_like.base.settings import NonNegative, NonNegativeInt, Positive, PositiveInt, Settings

_UpToHalf = Annotated[float, Ge(0), Le(0.5)]


@dataclass(frozen=True)
class DataConfig(Settings):
    """Each augmentation applies in training only, and is off at 0. Frames are the front end's."""

    # Cuts in a batch times the longest one's duration, before stretching and padding.
    batch_seconds: Positive = 200.0
    buckets: PositiveInt = 60
    # oneDNN and cuDNN plan again for each new shape, so fewer values of T are faster.
    pad_multiple: PositiveInt = 1
    max_hours: Positive | None = None
    max_valid_hours: Positive | None = None
    # Unless these two are set, they follow whether the batches are for a GPU.
    pad_to_bucket: bool | None = None
    workers: Annotated[int, Ge(0), Le(64)] | None = None
    # Keep a frozen encoder's output in the prepared sets. Its input is then not augmented, so
    # any augmentation that is set below turns this off.
    cache_encoder: bool = True

    # SpecAugment. Widths are uniform from 0 to the setting, in bins and in frames.
    frequency_masks: NonNegativeInt = 2
    frequency_mask_bins: NonNegativeInt = 15
    time_masks_per_second: NonNegative = 0.5
    time_mask_frames: NonNegativeInt = 20
    time_warp_frames: NonNegativeInt = 0

    # Each is drawn uniformly between minus and plus the setting. The last two are fractions.
    gain_db: NonNegative = 0.0
    equalizer_db: NonNegative = 0.0
    frequency_warp: _UpToHalf = 0.0
    time_stretch: _UpToHalf = 0.0

    # These hide where a cut begins and ends: background at its ends, and short cuts in one row.
    margin_seconds: NonNegative = 0.0
    join_seconds: NonNegative = 0.0

    def asked_but_off_in(self, other: "DataConfig") -> list[str]:
        """The augmentation settings that are not the defaults, and have no effect in `other`."""
        counts = {"frequency_mask_bins": "frequency_masks"}
        counts["time_mask_frames"] = "time_masks_per_second"
        return [
            name
            for name, value in vars(self).items()
            if value and value != getattr(DataConfig, name)
            if getattr(self, counts.get(name, name)) and not getattr(other, counts.get(name, name))
        ]

    def without_augmentation(self) -> "DataConfig":
        masks = "frequency_masks", "time_masks_per_second", "time_warp_frames"
        changes = "gain_db", "equalizer_db", "frequency_warp", "time_stretch"
        off: dict[str, Any] = dict.fromkeys((*masks, *changes, "margin_seconds", "join_seconds"), 0)
        return replace(self, **off)
