"""Check the settings of a recipe's later stages. It needs torch, so it runs as a step does."""

from collections.abc import Sequence
from typing import Any

from snowfall_like.base.config import build, merged
from snowfall_like.base.flags import given
from snowfall_like.base.textio import StrPath
from snowfall_like.decoding.decode_config import check_method, check_settings
from snowfall_like.lm.kneser_ney import NgramConfig
from snowfall_like.models.encoders import sources
from snowfall_like.models.encoders.pretrained import PretrainedOptions
from snowfall_like.recipes.recipe_config import read_recipe
from snowfall_like.training.acoustic import TrainConfig
from snowfall_like.training.sizing import sized
from snowfall_like.training.text_lm.task import TextLmConfig


def check(path: StrPath, overrides: Sequence[str] = ()) -> None:
    recipe, unsized = read_recipe(path, overrides)
    settings = sized(unsized, 0.0)
    if model := build(TrainConfig, settings, path=path).model:
        model.with_defaults()
        if model.encoder is not None:
            _check_encoder(model.encoder, path)
    final = sized(merged(unsized, recipe.fine_tune or {}), 0.0)
    build(TrainConfig, final, section="recipe.fine_tune", path=path)
    if comparison := recipe.comparison:
        for name, own in comparison.arm_settings(final).items():
            build(TrainConfig, own, section=f"recipe.comparison.arms.{name}", path=path)
    for name, lm in ("lm", recipe.lm), ("rescore_lm", recipe.rescore_lm):
        ngrams = given(lm) if lm else {}
        ngrams.pop("add_words", None)
        build(NgramConfig, ngrams, section=f"recipe.{name}", path=path)
    if recipe.neural_lm is not None:
        build(TextLmConfig, recipe.neural_lm, section="recipe.neural_lm", path=path)
    check_settings(recipe.decode.options, path, "recipe.decode.options")
    for method in recipe.decode.methods:
        check_method(method)


def _check_encoder(settings: dict[str, Any], path: StrPath) -> None:
    # Without a name, these are changes to the encoder of --init.
    named = settings | {"name": settings.get("name") or "of --init"}
    options = build(PretrainedOptions, named, section="model.encoder", path=path)
    if settings.get("name"):
        sources.check(str(options.name))
