"""The stages for a user's own corpus."""

from pathlib import Path

from snowfall_like.base.config import SHIPPED
from snowfall_like.base.errors import InputError
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.recipes.runner import Stage

CONFIG = SHIPPED / "custom" / "default.yaml"


def custom_stages(
    recipe: Recipe,
    train: Path,
    valid: Path | None,
    test: Path | None,
    lexicon: Path | None,
    lm_text: Path | None,
    arpa: Path | None,
) -> list[Stage]:
    if lm_text and arpa:
        raise InputError("--lm-text and --arpa do not go together; leave one out")
    if recipe.rescore_lm and not lm_text:
        raise InputError("recipe.rescore_lm is trained on --lm-text; give it, or set it to null")
    if not lexicon and not recipe.config.lang.units:
        recipe = recipe.with_lang(units="letters")
    sources = {"train": train, "valid": valid or train} | ({"test": test} if test else {})
    tests = ["test" if test else "valid"]
    return [
        Stage("download"),  # nothing to fetch, but the numbers stay those of the other recipes
        recipe.prepare(sources, hold_out=valid is None),
        recipe.lang(lexicon, lm_text, arpa),
        recipe.train("valid"),
        recipe.fine_tune("valid"),
        recipe.decode("valid", tests, recipe.rescore_lm),
        recipe.score(tests),
    ]
