"""The settings of the search, of alignment and of the audio. See docs/decoding.md.

Users give them as one flat list of `KEY=VALUE`, from which each config takes its own keys.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args

from annotated_types import Ge, Lt

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.settings import Finite, NonNegative, Positive, Settings, Share, fields_of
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
Config = TypeVar("Config")
# Compiled code counts in 32 bits.
Count = Annotated[int, Ge(1), Lt(2**31)]
CountOrZero = Annotated[int, Ge(0), Lt(2**31)]
WORD_LISTS, LMS = ("words", "boost", "grammar"), ("rescore_lm", "neural_lm")
WHOLE_SECONDS = 40.0  # an utterance up to this long has no windows and no cuts
# The weights that were tuned for the LM do not apply, and every pause may end a phrase. A phrase
# that matches leads the refusal by more than any beam, yet further speech must still undo it.
_UNDER_A_GRAMMAR = {"lm_scale": 1.0, "word_penalty": 0.0, "whole_seconds": 0.0, "min_active": 500}
# Where words can be spelt, the network's own tokens are always a path, so none need be kept in
# reserve. The beam then has only to cover what the LM can overturn.
WITH_AN_OPEN_VOCABULARY = {"scale_beam": True, "min_active": 0}
_LEAST_BEAM_SHARE = 0.4
# A CTC model of letters or pieces has learned much of the language itself.
CTC_LM_SCALE = 0.4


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
    scale_beam: bool = False  # narrow `search_beam` in step with an `lm_scale` below 1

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
        share = min(max(self.lm_scale, _LEAST_BEAM_SHARE), 1) if self.scale_beam else 1
        return share * self.search_beam, self.output_beam, self.min_active, self.max_active

    def steered_by(self, weights: Weights) -> "SearchConfig":
        if weights == self.search_weights:
            return self
        search = {part.name: getattr(self, part.name) for part in fields(SearchConfig)}
        return SearchConfig(**search | weights._asdict())


@dataclass(frozen=True)
class DecodeConfig(SearchConfig):
    """From scores to words. `lm_scale` and `word_penalty` steer the search that makes lattices.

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
    encoding: str | None = None  # of these files

    rescore_lm: str | None = None
    rescore_lm_encoding: str | None = None  # a stored LM keeps its own, whatever `encoding` is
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

    whole_seconds: NonNegative = WHOLE_SECONDS
    pause_seconds: NonNegative = 0.6  # this long without a token ends a sentence; 0 is never
    # The search holds this much, then settles the words up to a gap before the look-ahead.
    segment_seconds: NonNegative = 24.0
    lookahead_seconds: NonNegative = 3.0

    confidence_beam: Positive = 12.0
    confidence_max_active: Count = 2000  # a word that so narrow a search loses is a doubtful one
    confidence_scale: Positive = 0.8  # of path scores; under 1, as frames are not independent
    confidence_slack_seconds: NonNegative = 0.1
    confidence_mismatch_weight: NonNegative = 0.02  # small: MMI leaves much to the graph

    def __post_init__(self) -> None:
        super().__post_init__()
        for method in self.methods:
            if (scale := self.trial(method).weights.lm_scale) < 0:
                raise InputError(f"methods.{method}.lm_scale must be at least 0, not {scale}")
        if self.segment_seconds < 2 * self.lookahead_seconds + 1:
            raise InputError("segment_seconds must be at least twice lookahead_seconds, plus 1")

    def trial(self, method: str) -> Trial:
        """`method` with the LM scale and word penalty by which it chooses its words."""
        weights, own = self.search_weights, self.methods.get(method)  # type: ignore[call-overload]
        return Trial(method, weights._replace(**own) if own else weights)

    def with_trial(self, trial: Trial) -> "DecodeConfig":
        return replace(self, methods={**self.methods, trial.method: trial.weights._asdict()})  # type: ignore[dict-item]


@dataclass(frozen=True)
class AlignConfig(SearchConfig):
    """From known words to their times."""

    # A token's spike comes about this long after its sound begins, and the sound of a word's
    # last token goes on for about this long after the spike.
    onset_lag_seconds: NonNegative = 0.02
    hold_seconds: NonNegative = 0.08

    # Mismatch is how far the network's own choice of tokens lies above a path, in nats a token.
    max_mismatch: NonNegative = 2.5
    mismatch_tokens: Count = 60  # it is averaged over each stretch of this many tokens
    align_beam: Positive = 100.0
    align_min_active: CountOrZero = 1000
    unknown_word_cost: NonNegative = 0.5  # for each frame that a word without pronunciation takes

    loose: bool = False  # align a text that skips, adds and gets words wrong
    gap_cost: Positive = 8.0  # of each place where it does so
    gap_token_cost: Positive = 2.7  # for each token of speech there
    min_match: Share = 0.35  # it is refused if less of its words match, and less of the speech too


@dataclass(frozen=True)
class AudioConfig(Settings):
    """From audio to scores."""

    whole_seconds: NonNegative = WHOLE_SECONDS
    # Of longer audio the network sees this much at once: about the length of its training
    # utterances, since it normalises by what it sees. Its output near an edge is thrown away.
    window_seconds: NonNegative = 18.0
    context_seconds: NonNegative = 2.5
    silence_seconds: NonNegative = 0.5  # digital silence this long is kept from the network
    level_jump_db: NonNegative = 10.0  # the network sees each side of this apart; 0 is never
    cache_encoder: bool = False  # keep a pretrained encoder's output in the prepared set
    precision: Literal["auto", "float32"] = "auto"  # auto: a large encoder on a CPU, in bfloat16
    prior: str | None = None  # a file with how often the network puts out each token
    prior_scale: NonNegative = 1.0  # its logarithm, times this, is taken from the scores

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window_seconds < 2 * self.context_seconds + 1:
            raise InputError("window_seconds must be at least twice context_seconds, plus 1")


DECODER_KEYS = fields_of(DecodeConfig).keys() | fields_of(AlignConfig).keys()
KEYS = DECODER_KEYS | fields_of(AudioConfig).keys()


def take(kind: type[Config], settings: Mapping[str, Any], section: str = "") -> Config:
    """The config `kind`, from those of the flat `settings` that are its own."""
    own = {key: settings[key] for key in fields_of(kind) if key in settings}
    return build(kind, own, section=section)


def check_keys(keys: Iterable[str], prefix: str = "") -> None:
    for key in keys:
        if key not in KEYS:
            hint = suggest(f"{prefix}{key}", sorted(prefix + known for known in KEYS))
            raise InputError(f"unknown setting '{prefix}{key}'; {hint}")


def check_settings(settings: Mapping[str, Any], path: Any = None, section: str = "") -> None:
    """Refuse a wrong key or value. `path` and `section` hold the settings, for the message."""
    try:
        check_keys(settings, section and f"{section}.")
        for kind in (DecodeConfig, AlignConfig, AudioConfig):
            take(kind, settings, section)
    except InputError as error:
        raise InputError(str(error), path) from None


def check_method(name: str) -> None:
    if name not in get_args(Method):
        raise InputError(f"there is no decoding method {name!r}; {suggest(name, get_args(Method))}")


def overridden(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Valid `stored` settings under the `overrides` that are not None, and what those imply.

    A weight that is given holds for every method, an LM brings the method that uses it, and a way
    to cut long audio holds for short audio too. A stored choice that cannot go with a given one,
    such as an LM with a grammar, gives way.
    """
    given = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in overrides.items()
        if value is not None
    }
    kept = dict(stored)
    if given.get("neural_lm"):
        given.setdefault("method", "neural-rescore")
    if given.get("rescore_lm"):
        given.setdefault("method", "lattice-rescore")
        given.setdefault("rescore_lm_encoding", given.get("encoding", "utf-8"))
    if given.keys() & {"window_seconds", "pause_seconds", "segment_seconds"}:
        given.setdefault("whole_seconds", 0.0)
    if given.get("grammar"):
        given = _UNDER_A_GRAMMAR | given
        kept = without(kept, "method", "boost", *LMS)
    elif given.get("boost") or given.get("method", "best-path") != "best-path":
        kept = without(kept, "grammar")
    if kept.get("method") == "lexicon-free" and any(map(given.get, WORD_LISTS)):
        del kept["method"]
    methods = {method: without(own, *given) for method, own in kept.get("methods", {}).items()}
    return {**kept, "methods": methods, **given}


def without(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
