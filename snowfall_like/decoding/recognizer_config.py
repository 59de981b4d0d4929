"""Settings of transcription and alignment. docs/transcribing.md describes them."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError
from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.search_config import SearchConfig


@dataclass(frozen=True)
class RecognizerConfig(SearchConfig):
    # The network sees at most this much at once: about the length of its training utterances,
    # since it normalises by what it sees. Its output near a window's edge is thrown away.
    window_seconds: float = 18.0
    context_seconds: float = 2.5
    silence_seconds: float = 0.5  # digital silence this long is kept from the network

    pause_seconds: float = 0.6  # this long without a token ends a sentence; 0 is never
    # The search holds this much, then settles the words up to a gap before the look-ahead.
    segment_seconds: float = 24.0
    lookahead_seconds: float = 3.0

    # A token's spike comes about this long after its sound begins, and the sound of a word's
    # last token goes on for about this long after the spike.
    onset_lag_seconds: float = 0.02
    hold_seconds: float = 0.08

    confidence_beam: float = 12.0
    confidence_max_active: int = 2000  # a word that so narrow a search loses is a doubtful one
    confidence_scale: float = 0.8  # of path scores; under 1, as frames are not independent
    confidence_slack_seconds: float = 0.1
    confidence_mismatch_weight: float = 0.02  # small: MMI leaves much to the graph

    # Mismatch is how far the network's own choice of tokens lies above a path, in nats a token.
    max_mismatch: float = 2.0
    mismatch_tokens: int = 60  # it is averaged over each stretch of this many tokens
    align_beam: float = 100.0
    align_min_active: int = 1000
    unknown_word_cost: float = 0.5  # for each frame that a word without pronunciation takes

    def __post_init__(self) -> None:
        super().__post_init__()
        inherited = {field.name for field in dataclasses.fields(SearchConfig)}
        for name, value in vars(self).items():
            if name not in inherited and not 0 <= value < math.inf:
                raise InputError(f"{name} must be finite and not negative, not {value}")
        confidence = "confidence_beam", "confidence_max_active", "confidence_scale"
        for name in (*confidence, "mismatch_tokens", "align_beam"):
            if getattr(self, name) == 0:
                raise InputError(f"{name} must be above 0")
        if self.window_seconds < 2 * self.context_seconds + 1:
            raise InputError("window_seconds must be at least twice context_seconds, plus 1")
        if self.segment_seconds < 2 * self.lookahead_seconds + 1:
            raise InputError("segment_seconds must be at least twice lookahead_seconds, plus 1")

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], **overrides: Any) -> "RecognizerConfig":
        """The search settings of `Experiment.decoding`, then the keywords that are not None."""
        decoding = DecodeConfig.from_stored(stored)
        names = (field.name for field in dataclasses.fields(SearchConfig))
        given = {name: value for name, value in overrides.items() if value is not None}
        return build(cls, {name: getattr(decoding, name) for name in names} | given)
