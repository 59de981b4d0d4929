"""The stages for a user's own corpus."""

from dataclasses import replace
from pathlib import Path

from snowfall_like.base.config import SHIPPED
from snowfall_like.base.errors import InputError
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.recipes.runner import Stage

CONFIG = SHIPPED / "custom" / "default.yaml"


def custom_stages(
    recipe: Recipe,
    train: Path,
    valid: Path,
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
        letters = replace(recipe.config.lang, units="letters")
        recipe = replace(recipe, config=replace(recipe.config, lang=letters))
    tests = ["test" if test else "valid"]
    return [
        Stage("download"),  # nothing to fetch, but the numbers stay those of the other recipes
        recipe.prepare({"train": train, "valid": valid} | ({"test": test} if test else {})),
        recipe.lang(lexicon, lm_text, arpa),
        recipe.train("valid"),
        recipe.fine_tune("valid"),
        recipe.decode("valid", tests, recipe.rescore_lm),
        recipe.score(tests),
    ]
