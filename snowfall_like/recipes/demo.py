"""The demo: the shared stages, on generated speech."""

from collections.abc import Sequence
from pathlib import Path

from snowfall_like.base.config import SHIPPED
from snowfall_like.recipes.recipe import Recipe, Rescoring
from snowfall_like.recipes.runner import Stage

CONFIG = SHIPPED / "demo.yaml"


def demo_stages(out: Path, overrides: Sequence[str] = (), device: str | None = None) -> list[Stage]:
    recipe = Recipe.read(out, CONFIG, overrides, shipped=True, device=device)
    corpus = recipe.out / "corpus"
    neural_lm = recipe.neural_lm(corpus / "lm_text.txt")
    return [
        Stage("generate", [["-m", "snowfall_like.recipes.demo_speech", corpus]], outputs=[corpus]),
        recipe.prepare({name: corpus / name for name in ("train", "valid", "test")}),
        recipe.lang(corpus / "lexicon.txt", corpus / "lm_text.txt"),
        neural_lm,
        recipe.train("valid"),
        recipe.fine_tune("valid"),
        recipe.decode("valid", ["test"], Rescoring(recipe.rescore_lm, *neural_lm.outputs)),
        recipe.score(["test"]),
    ]
