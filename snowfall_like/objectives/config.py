"""The objective's settings. docs/objective.md says what each is for."""

import math
from dataclasses import dataclass
from typing import Literal, get_args, get_origin, get_type_hints

from snowfall_like.base.errors import InputError, suggest

Labels = Literal["onsets", "tokens"]


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The defaults are the reference objective: MMI plus the posterior distance, at weight 1."""

    den_scale: float = 1.0
    mbr_weight: float = 1.0  # at 0 the risk is not computed
    # Pruning. The fused engine sums numerator and denominator in full and needs no `lattice_beam`.
    lattice_beam: float = 10.0
    search_beam: float = 20.0
    output_beam: float = 7.0
    min_active: int = 30
    max_active: int = 10_000
    # MMI
    boost: float = 0.0
    denominator: Literal["bigram", "decoding"] = "bigram"  # "decoding" is known to be unstable
    pruned_bigram: bool = False  # the denominator holds only the transcripts' token pairs
    # The risk term
    risk: Literal["posterior", "smbr", "mpe", "mwer"] = "posterior"
    competitors: Literal["auto", "bigram", "decoding"] = "auto"  # auto: bigram for smbr and mpe
    acoustic_scale: float = 1.0
    lm_scale: float = 1.0
    labels: Labels = "onsets"  # of the posterior distance
    tolerance: int = 0  # frames to either side
    nbest: int = 4  # hypotheses for mwer

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(LossConfig).items():
            value = getattr(self, name)
            if get_origin(hint) is Literal and value not in get_args(hint):
                raise InputError(
                    f"{name} cannot be {value!r}; {suggest(str(value), get_args(hint))}"
                )
        for name in ("lattice_beam", "search_beam", "output_beam"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}")
        for name in ("acoustic_scale", "lm_scale", "nbest"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and above 0, not {getattr(self, name)}")
        for name in ("den_scale", "mbr_weight", "boost", "tolerance", "min_active"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and at least 0, not {getattr(self, name)}")
        if self.max_active <= self.min_active:
            raise InputError(
                f"max_active ({self.max_active}) must be above min_active ({self.min_active})"
            )
        if self.risk == "mwer" and self.competitors == "bigram":
            raise InputError("risk 'mwer' needs words; leave competitors at 'auto' or 'decoding'")
