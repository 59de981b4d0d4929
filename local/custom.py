"""The stages for a user's own corpus. egs/custom/run.sh runs this."""

from dataclasses import replace
from pathlib import Path

import click

from snowfall_like.base.errors import InputError
from snowfall_like.cli.recipe_script import FOLDER, SOURCE, run_script, stage_options
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.recipes.runner import Stage, run_stages

HOME = Path(__file__).resolve().parents[1] / "egs" / "custom"


@click.command()
@click.option("--train", type=SOURCE, metavar="SOURCE", required=True, help="Speech to train on.")
@click.option("--valid", type=SOURCE, metavar="SOURCE", required=True, help="Speech to tune on.")
@click.option("--test", type=SOURCE, metavar="SOURCE", help="Speech to score.  [default: --valid]")
@click.option("--lexicon", type=SOURCE, metavar="FILE", help="[default: letters are the tokens]")
@click.option("--lm-text", type=SOURCE, metavar="FILE", help="[default: the training transcripts]")
@click.option("--arpa", type=SOURCE, metavar="FILE", help="A finished LM, in place of --lm-text.")
@click.option(
    "--config", type=SOURCE, metavar="YAML", help="[default: egs/custom/conf/default.yaml]"
)
@click.option("--out", type=FOLDER, default=HOME / "out", help="[default: egs/custom/out]")
@stage_options
def main(
    train: Path,
    valid: Path,
    test: Path | None,
    lexicon: Path | None,
    lm_text: Path | None,
    arpa: Path | None,
    config: Path | None,
    out: Path,
    stage: int,
    stop_stage: int | None,
    overrides: tuple[str, ...],
) -> None:
    """From your own recordings to a WER: 1 prepare, 2 lang, 3 train, 4 decode, 5 score.

    A SOURCE is anything that `snowfall-like prepare` reads.
    """
    if lm_text and arpa:
        raise InputError("--lm-text and --arpa do not go together; leave one out")
    recipe = Recipe.read(out, config or HOME / "conf" / "default.yaml", overrides, config is None)
    if recipe.rescore_lm and not lm_text:
        raise InputError("recipe.rescore_lm is trained on --lm-text; give it, or set it to null")
    if not lexicon and not recipe.config.lang.units:
        letters = replace(recipe.config.lang, units="letters")
        recipe = replace(recipe, config=replace(recipe.config, lang=letters))
    tests = ["test" if test else "valid"]
    stages = [
        Stage("download"),  # nothing to fetch, but the numbers stay those of the other recipes
        recipe.prepare({"train": train, "valid": valid} | ({"test": test} if test else {})),
        recipe.lang(lexicon, lm_text, arpa),
        recipe.train("valid"),
        recipe.fine_tune("valid"),
        recipe.decode("valid", tests, recipe.rescore_lm),
        recipe.score(tests),
    ]
    run_stages(stages, recipe.out, stage, stop_stage)


if __name__ == "__main__":
    run_script(main, "egs/custom/run.sh")
