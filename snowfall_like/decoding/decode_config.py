"""The settings of `decode`, `transcribe`, `align` and `Decoder`. See docs/decoding.md."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, get_args

from annotated_types import Ge, Lt

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.settings import Finite, NonNegative, Positive, Settings, Share
from snowfall_like.decoding.lattices.lattice import Weights

Method = Literal[
    "best-path",
    "nbest-rescore",
    "lattice-rescore",
    "neural-rescore",
    "consensus",
    "lexicon-free",
    "oracle",
]
# Compiled code counts in 32 bits.
Count = Annotated[int, Ge(1), Lt(2**31)]
CountOrZero = Annotated[int, Ge(0), Lt(2**31)]
# The weights that were tuned for the LM do not apply, and every pause may end a phrase. A phrase
# that matches leads the refusal by more than any beam, yet further speech must still undo it.
_UNDER_A_GRAMMAR = {"lm_scale": 1.0, "word_penalty": 0.0, "whole_seconds": 0.0, "min_active": 500}


class Trial(NamedTuple):
    method: str
    weights: Weights


@dataclass(frozen=True)
class SearchConfig(Settings):
    """A path scores `acoustic + lm_scale * graph - word_penalty * words`, in natural logs.

    Each frame keeps the states within `search_beam` of the best, but at least `min_active` and at
    most `max_active`. A lattice keeps the paths within `output_beam` of the best one.
    """

    lm_scale: NonNegative = 1.0
    word_penalty: Finite = 0.0
    search_beam: Positive = 20.0
    output_beam: Positive = 7.0
    min_active: CountOrZero = 30
    max_active: Count = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_active >= self.max_active:
            limit = f"max_active ({self.max_active})"
            raise InputError(f"min_active ({self.min_active}) must be below {limit}")

    @property
    def search_weights(self) -> Weights:
        return Weights(self.lm_scale, self.word_penalty)

    @property
    def beams(self) -> tuple[float, float, int, int]:
        return self.search_beam, self.output_beam, self.min_active, self.max_active


@dataclass(frozen=True)
class DecodeConfig(SearchConfig):
    """`lm_scale` and `word_penalty` steer the search of the HLG.

    A method then chooses its words with those too, unless `methods` holds values of its own.
    """

    method: Method = "best-path"
    search: Literal["fused", "k2"] = "fused"
    methods: dict[Method, dict[Literal["lm_scale", "word_penalty"], Finite]] = field(
        default_factory=dict
    )
    words: str | None = None  # a file of new words
    boost: str | None = None  # a file of phrases to favour
    grammar: str | None = None  # a file of the only phrases to recognise
    reject_cost: NonNegative = 2.0  # for each frame with a token, in speech outside the grammar
    encoding: str | None = None  # of these files and of `rescore_lm`

    rescore_lm: str | None = None
    nbest: Count = 100
    # The most LM histories that a lattice state is split into, which bounds rescoring's memory.
    max_histories: Count = 20

    neural_lm: str | None = None
    neural_nbest: Count = 10
    neural_weight: Share = 0.5  # its share of the LM score; the n-gram keeps the rest
    neural_batch_tokens: Count = 512

    posterior_scale: Positive = 1.0
    # Consensus and the oracle fill a table of states by words. Past this, the lattice is pruned.
    max_alignment_cells: Count = 20_000_000

    cache_encoder: bool = (
        False  # add a frozen encoder's output to the prepared set, as `train` does
    )
    whole_seconds: NonNegative = 40.0  # an utterance up to this long has no windows and no cuts
    # Of longer audio the network sees this much at once: about the length of its training
    # utterances, since it normalises by what it sees. Its output near an edge is thrown away.
    window_seconds: NonNegative = 18.0
    context_seconds: NonNegative = 2.5
    silence_seconds: NonNegative = 0.5  # digital silence this long is kept from the network
    level_jump_db: NonNegative = 10.0  # the network sees each side of this apart; 0 is never
    pause_seconds: NonNegative = 0.6  # this long without a token ends a sentence; 0 is never
    # The search holds this much, then settles the words up to a gap before the look-ahead.
    segment_seconds: NonNegative = 24.0
    lookahead_seconds: NonNegative = 3.0

    # A token's spike comes about this long after its sound begins, and the sound of a word's
    # last token goes on for about this long after the spike.
    onset_lag_seconds: NonNegative = 0.02
    hold_seconds: NonNegative = 0.08

    confidence_beam: Positive = 12.0
    confidence_max_active: Count = 2000  # a word that so narrow a search loses is a doubtful one
    confidence_scale: Positive = 0.8  # of path scores; under 1, as frames are not independent
    confidence_slack_seconds: NonNegative = 0.1
    confidence_mismatch_weight: NonNegative = 0.02  # small: MMI leaves much to the graph

    # Mismatch is how far the network's own choice of tokens lies above a path, in nats a token.
    max_mismatch: NonNegative = 2.0
    mismatch_tokens: Count = 60  # it is averaged over each stretch of this many tokens
    align_beam: Positive = 100.0
    align_min_active: CountOrZero = 1000
    unknown_word_cost: NonNegative = 0.5  # for each frame that a word without pronunciation takes

    loose: bool = False  # align a text that skips, adds and gets words wrong
    gap_cost: Positive = 8.0  # of each place where it does so
    gap_token_cost: Positive = 2.7  # for each token of speech there
    min_match: Share = 0.35  # it is refused if less of its words match, and less of the speech too

    def __post_init__(self) -> None:
        super().__post_init__()
        for method in self.methods:
            if (scale := self.trial(method).weights.lm_scale) < 0:
                raise InputError(f"methods.{method}.lm_scale must be at least 0, not {scale}")
        if self.window_seconds < 2 * self.context_seconds + 1:
            raise InputError("window_seconds must be at least twice context_seconds, plus 1")
        if self.segment_seconds < 2 * self.lookahead_seconds + 1:
            raise InputError("segment_seconds must be at least twice lookahead_seconds, plus 1")

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], /, **overrides: Any) -> "DecodeConfig":
        """`Experiment.decoding`, overridden by the keywords that are not None.

        A weight given here holds for every method, an LM brings the method that uses it, and a way
        to cut long audio holds for short audio too.
        """
        given = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in overrides.items()
            if value is not None
        }
        for model, method in (("neural_lm", "neural-rescore"), ("rescore_lm", "lattice-rescore")):
            if given.get(model):
                given.setdefault("method", method)
        if given.keys() & {"window_seconds", "pause_seconds", "segment_seconds"}:
            given.setdefault("whole_seconds", 0.0)
        if "grammar" in given:
            given = _UNDER_A_GRAMMAR | given
        base = build(cls, {name: v for name, v in stored.items() if name != "format_version"})
        methods = {
            method: {name: value for name, value in weights.items() if name not in given}
            for method, weights in base.methods.items()
        }
        return build(cls, {**dataclasses.asdict(base), "methods": methods, **given})

    def trial(self, method: str) -> Trial:
        """`method` with the LM scale and word penalty by which it chooses its words."""
        return Trial(method, self.search_weights._replace(**self.methods.get(method, {})))  # type: ignore[call-overload]


def check_method(name: str) -> None:
    if name not in get_args(Method):
        raise InputError(f"there is no decoding method {name!r}; {suggest(name, get_args(Method))}")


def with_weights(stored: Mapping[str, Any], trial: Trial) -> dict[str, Any]:
    """`stored` settings with a method's new weights. The best path's are the search's own."""
    methods = {name: own for name, own in stored.get("methods", {}).items() if name != trial.method}
    if trial.method == "best-path":
        return {**stored, **trial.weights._asdict(), "methods": methods}
    return {**stored, "methods": {**methods, trial.method: trial.weights._asdict()}}
