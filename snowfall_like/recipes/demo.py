"""The demo: the shared stages, on generated speech."""

from functools import partial
from pathlib import Path

from snowfall_like.base.config import SHIPPED
from snowfall_like.recipes.recipe import Recipe, Rescoring
from snowfall_like.recipes.runner import Stage, Step

CONFIG = SHIPPED / "demo.yaml"


def demo_stages(recipe: Recipe) -> list[Stage]:
    corpus = recipe.out / "corpus"
    generate = Step(partial(_generate, corpus), ["demo_speech", corpus], f"generating {corpus}")
    neural_lm = recipe.neural_lm(corpus / "lm_text.txt")
    return [
        Stage("generate", [generate], outputs=[corpus]),
        recipe.prepare({name: corpus / name for name in ("train", "valid", "test")}),
        recipe.lang(corpus / "lexicon.txt", corpus / "lm_text.txt"),
        neural_lm,
        recipe.train("valid"),
        recipe.fine_tune("valid"),
        recipe.pronunciations(),
        recipe.decode("valid", ["test"], Rescoring(recipe.rescore_lm, *neural_lm.outputs)),
        recipe.score(["test"]),
    ]


def _generate(corpus: Path) -> None:
    from snowfall_like.recipes.demo_speech import write_corpus

    write_corpus(corpus)
