"""The objective's settings. docs/objective.md says what each is for."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Lt

from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegative, NonNegativeInt, Positive, PositiveInt, Settings
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.engines.paths import Beams

Beam = Annotated[float, Gt(0)]  # it may be infinite


@dataclass(frozen=True, kw_only=True)
class LossConfig(Settings):
    """The loss's settings, given as keywords. docs/objective.md lists them.

    The defaults are the reference objective: MMI plus the posterior distance, at weight 1. To train
    a recogniser, use `mbr_weight=0` for most of the run.
    """

    den_scale: NonNegative = 1.0
    mbr_weight: NonNegative = 1.0  # at 0 the risk is not computed
    # Pruning. The fused engine sums numerator and denominator in full and needs no `lattice_beam`.
    lattice_beam: Beam = 10.0
    search_beam: Beam = SearchConfig.search_beam
    output_beam: Beam = SearchConfig.output_beam
    min_active: NonNegativeInt = SearchConfig.min_active
    max_active: int = SearchConfig.max_active
    # MMI
    boost: NonNegative = 0.0
    denominator: Literal["bigram", "decoding"] = "bigram"  # "decoding" is known to be unstable
    pruned_bigram: bool = False  # the denominator holds only the transcripts' token pairs
    transcript_errors: Annotated[float, Ge(0), Lt(1)] = 0.0  # the share of words expected wrong
    # The risk term
    risk: Literal["posterior", "smbr", "mpe", "mwer"] = "posterior"
    competitors: Literal["auto", "bigram", "decoding"] = "auto"  # auto: bigram for smbr and mpe
    acoustic_scale: Positive = 1.0
    lm_scale: Positive = 1.0
    labels: Literal["onsets", "tokens"] = "onsets"  # of the posterior distance
    tolerance: NonNegativeInt = 0  # frames to either side
    nbest: PositiveInt = 4  # hypotheses for mwer

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_active <= self.min_active:
            raise InputError(
                f"max_active ({self.max_active}) must be above min_active ({self.min_active})"
            )
        if self.risk == "mwer" and self.competitors == "bigram":
            raise InputError("risk 'mwer' needs words; leave competitors at 'auto' or 'decoding'")

    @property
    def beams(self) -> Beams:
        return Beams(self.search_beam, self.output_beam, self.min_active, self.max_active)

    @property
    def competitor_graph(self) -> str:
        """`competitors`, with "auto" settled."""
        if self.competitors != "auto":
            return self.competitors
        return "bigram" if self.risk in ("smbr", "mpe") else "decoding"

    @property
    def uses_decoding_graph(self) -> bool:
        for_risk = self.mbr_weight > 0 and self.competitor_graph == "decoding"
        return for_risk or self.denominator == "decoding"
