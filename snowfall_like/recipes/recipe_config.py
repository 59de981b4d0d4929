"""The `recipe:` section of a config. Its other sections go to `train` as they are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Gt, Le, MinLen

from snowfall_like.base.config import build, merged, read_settings
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import Finite, NonNegative, PositiveInt
from snowfall_like.base.textio import StrPath
from snowfall_like.recipes.preparation import PrepareOptions
from snowfall_like.recognition.lang_options import LangOptions, LmOptions


@dataclass(frozen=True)
class CorpusSettings:
    """Parts and files of LibriSpeech, by their names on OpenSLR."""

    train: Annotated[tuple[str, ...], MinLen(1)] = ("train-clean-5",)
    dev: str = "dev-clean-2"
    test: tuple[str, ...] = ()
    arpa: str = "3-gram.pruned.3e-7.arpa.gz"
    rescore_arpa: str = "3-gram.pruned.1e-7.arpa.gz"
    mirror: str = "https://www.openslr.org/resources"


@dataclass(frozen=True)
class HoldOutSettings:
    """How much of --train becomes the validation set, when none is given."""

    share: Annotated[float, Gt(0), Le(0.5)] = 0.1
    max_utterances: PositiveInt = 2000


@dataclass(frozen=True)
class DecodeSettings:
    # The first gives the recipe's WER. By default, one for each of the recipe's LMs, largest first.
    methods: tuple[str, ...] = ()
    lm_scales: Annotated[tuple[NonNegative, ...], MinLen(1)] = (0.4, 0.6, 0.8, 1.0, 1.25, 1.5)
    word_penalties: Annotated[tuple[Finite, ...], MinLen(1)] = (-2.0, -1.0, 0.0, 1.0, 2.0)
    options: dict[str, Any] = field(default_factory=dict)  # the KEY=VALUE settings of `decode`


@dataclass(frozen=True)
class ComparisonSettings:
    """Each arm is the recipe's fine-tuning without its `loss`, then `shared`, then its own."""

    arms: dict[str, dict[str, Any]]
    controls: tuple[str, ...]  # the best of these arms is the control, and of the rest the winner
    others: dict[str, dict[str, Any]] = field(default_factory=dict)  # shown, but never chosen
    shared: dict[str, Any] = field(default_factory=dict)
    # All arms get the first seed; the control and the winner get all.
    seeds: Annotated[tuple[int, ...], MinLen(1)] = (1, 2)
    jobs: PositiveInt = 1  # arms at a time
    # A control is tuned with each of these shares of its token prior taken from its scores.
    prior_scales: tuple[NonNegative, ...] = ()

    def __post_init__(self) -> None:
        if not self.controls or not set(self.controls) < set(self.arms):
            raise InputError("controls must name some of the arms, but not all")
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError("give each seed once")
        names = [*self.arms, *self.others]
        for name in names:
            if not re.fullmatch(r"\w[\w.+-]*", str(name)) or names.count(name) > 1:
                raise InputError(f"{name!r} names an arm's folder; choose a plain, unused name")

    def arm_settings(self, fine_tuning: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """The sections of `train` for every arm, `others` included."""
        common = {key: value for key, value in fine_tuning.items() if key != "loss"}
        arms = {**self.arms, **self.others}
        return {name: merged(common, self.shared, own) for name, own in arms.items()}


@dataclass(frozen=True)
class RecipeConfig:
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    prepare: PrepareOptions = field(default_factory=PrepareOptions)
    hold_out: HoldOutSettings = field(default_factory=HoldOutSettings)
    lang: LangOptions = field(default_factory=LangOptions)
    lm: LmOptions = field(default_factory=LmOptions)
    rescore_lm: LmOptions | None = None
    neural_lm: dict[str, Any] | None = None  # the settings of `lm train-neural`
    lm_encoding: str | None = None  # of the LM text, or of the ARPA file
    # Whether to count how the training set says each word, for the model's decoding graph.
    pronunciation_probabilities: bool = False
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    unit: Literal["word", "char"] = "word"  # that errors are counted in
    # Changes to the sections of `train` for a second run, which starts from the first one's model.
    fine_tune: dict[str, Any] | None = None
    comparison: ComparisonSettings | None = None


def read_recipe(path: StrPath, overrides: Sequence[str]) -> tuple[RecipeConfig, dict[str, Any]]:
    """The `recipe` section, and the others, which are not checked here."""
    settings = read_settings(path, overrides)
    if isinstance(own := settings.get("recipe"), dict) and own.get("fine_tune"):
        # A setting on the command line holds for both runs of `train`.
        both = [f"recipe.fine_tune.{o}" for o in overrides if not o.startswith("recipe.")]
        settings = read_settings(path, [*both, *overrides])
    return build(RecipeConfig, settings.pop("recipe", None), section="recipe", path=path), settings
