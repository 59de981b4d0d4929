"""Which decoding method runs, with which language models, weights and bounds."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.decoding.search_config import SearchConfig

Method = Literal[
    "best-path",
    "nbest-rescore",
    "lattice-rescore",
    "neural-rescore",
    "consensus",
    "lexicon-free",
    "oracle",
]
METHODS: tuple[str, ...] = get_args(Method)
WEIGHT_NAMES = ("lm_scale", "word_penalty")


@dataclass(frozen=True)
class DecodeConfig(SearchConfig):
    """`lm_scale` and `word_penalty` steer the search of the HLG.

    A method then chooses its words with those too, unless `methods` holds values of its own.
    """

    method: Method = "best-path"
    search: Literal["fused", "k2"] = "fused"
    methods: dict[str, dict[str, float]] = field(default_factory=dict)

    rescore_lm: str | None = None
    nbest: int = 100
    # The most LM histories that a lattice state is split into, which bounds rescoring's memory.
    max_histories: int = 20

    neural_lm: str | None = None
    neural_nbest: int = 10
    neural_weight: float = 0.5  # its share of the LM score; the n-gram keeps the rest
    neural_batch_tokens: int = 512

    posterior_scale: float = 1.0
    # Consensus and the oracle fill a table of states by words. Past this, the lattice is pruned.
    max_alignment_cells: int = 20_000_000

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = "nbest", "max_histories", "neural_nbest", "neural_batch_tokens"
        for name in (*counts, "max_alignment_cells", "posterior_scale"):
            if not 0 < getattr(self, name) < 2**31:
                raise InputError(
                    f"{name} must be above 0 and below 2^31, not {getattr(self, name)}"
                )
        if not 0 <= self.neural_weight <= 1:
            raise InputError(f"neural_weight must be from 0 to 1, not {self.neural_weight}")
        for method, weights in self.methods.items():
            check_method(method)
            for name, value in weights.items():
                if name not in WEIGHT_NAMES:
                    hint = suggest(name, WEIGHT_NAMES)
                    raise InputError(f"unknown setting 'methods.{method}.{name}'; {hint}")
                if not math.isfinite(value) or (name == "lm_scale" and value < 0):
                    raise InputError(f"methods.{method}.{name} cannot be {value}")

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], **overrides: Any) -> "DecodeConfig":
        """`Experiment.decoding`, overridden by the keywords that are not None.

        An LM scale or word penalty given here holds for every method.
        """
        given = {name: value for name, value in overrides.items() if value is not None}
        base = build(cls, {name: v for name, v in stored.items() if name != "format_version"})
        methods = {
            method: {name: value for name, value in weights.items() if name not in given}
            for method, weights in base.methods.items()
        }
        return build(cls, {**dataclasses.asdict(base), "methods": methods, **given})

    def weights(self, method: str) -> tuple[float, float]:
        """The LM scale and word penalty with which `method` chooses its words."""
        own = self.methods.get(method, {})
        return own.get("lm_scale", self.lm_scale), own.get("word_penalty", self.word_penalty)


def check_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"there is no decoding method {name!r}; {suggest(name, METHODS)}")


def with_weights(
    stored: Mapping[str, Any], method: str, weights: tuple[float, float]
) -> dict[str, Any]:
    """`stored` settings with new weights for `method`. The best path's are the search's own."""
    named = dict(zip(WEIGHT_NAMES, weights, strict=True))
    methods = {name: own for name, own in stored.get("methods", {}).items() if name != method}
    if method == "best-path":
        return {**stored, **named, "methods": methods}
    return {**stored, "methods": {**methods, method: named}}
