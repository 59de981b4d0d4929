"""The scales and beams that the fused search and k2's pruned intersection share."""

import math
from dataclasses import dataclass

from snowfall_like.base.errors import InputError


@dataclass(frozen=True)
class SearchConfig:
    """A path scores `acoustic + lm_scale * graph - word_penalty * words`, in natural logs.

    Each frame keeps the states within `search_beam` of the best, but at least `min_active` and at
    most `max_active`. A lattice keeps the paths within `output_beam` of the best one.
    """

    lm_scale: float = 1.0
    word_penalty: float = 0.0
    search_beam: float = 20.0
    output_beam: float = 7.0
    min_active: int = 30
    max_active: int = 10_000

    def __post_init__(self) -> None:
        if not 0 <= self.lm_scale < math.inf:
            raise InputError(f"lm_scale must be a finite number, 0 or more, not {self.lm_scale}")
        if not math.isfinite(self.word_penalty):
            raise InputError(f"word_penalty must be a finite number, not {self.word_penalty}")
        for name in ("search_beam", "output_beam"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and above 0, not {getattr(self, name)}")
        if not 0 <= self.min_active < self.max_active < 2**31:
            raise InputError(
                f"min_active ({self.min_active}) must be 0 or more and below max_active "
                f"({self.max_active}), and max_active below 2^31"
            )
