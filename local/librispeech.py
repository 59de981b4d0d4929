"""The LibriSpeech recipe's stages. egs/librispeech/run.sh runs this."""

import dataclasses
from pathlib import Path

import click

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.cli.recipe_script import FOLDER, SOURCE, run_script, stage_options
from snowfall_like.recipes.comparison import comparison_stage
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.recipes.runner import Command, Stage, run_stages

HOME = Path(__file__).resolve().parents[1] / "egs" / "librispeech"
CONFIGS = {path.stem: path for path in HOME.glob("conf/*.yaml") if "pretrain" not in path.stem}
SCORE_STAGE = 5


def librispeech_stages(recipe: Recipe, corpus: Path | None, lm_text: Path | None) -> list[Stage]:
    names, downloads = recipe.config.corpus, recipe.out / "download"
    parts = [*names.train, names.dev, *names.test]
    wanted: dict[str, Path] = {}
    if corpus is None:
        corpus = downloads / "LibriSpeech"
        wanted |= {f"{part}.tar.gz": corpus / part for part in parts}
    else:
        corpus = corpus / "LibriSpeech" if (corpus / "LibriSpeech").is_dir() else corpus
        if missing := [part for part in parts if not (corpus / part).is_dir()]:
            message = f"lacks {', '.join(missing)}; give the folder that holds these parts"
            raise InputError(f"{message}, or choose another --config", corpus)

    lexicon = arpa = None
    rescore_lm = recipe.rescore_lm
    if lm_text is None:
        arpa = downloads / names.arpa
        rescore_lm = rescore_lm and downloads / names.rescore_arpa
        if recipe.config.lang.units in (None, "phones"):
            lexicon = downloads / "librispeech-lexicon.txt"
        wanted |= {path.name: path for path in (lexicon, arpa, rescore_lm) if path}
    fetch: Command = ["-m", "local.download", "--mirror", names.mirror, "--out", downloads]

    sources = {"train": corpus / names.train[0], "dev": corpus / names.dev}
    sources |= {part: corpus / part for part in names.test}
    prepare = recipe.prepare(sources)
    if len(names.train) > 1:
        prepare = _prepare_joined(recipe, sources, [corpus / part for part in names.train])
    tests = ["dev", *names.test]
    return [
        Stage("download", [[*fetch, *wanted]] if wanted else [], outputs=[*wanted.values()]),
        prepare,
        recipe.lang(lexicon, lm_text, arpa),
        recipe.train("dev"),
        recipe.fine_tune("dev"),
        recipe.decode("dev", tests, rescore_lm),
        recipe.score(tests),
        comparison_stage(recipe),
    ]


def _prepare_joined(recipe: Recipe, sources: dict[str, Path], parts: list[Path]) -> Stage:
    """`prepare` takes one source, so several parts are first linked into one folder."""
    joined = recipe.out / "train-parts"
    stage = recipe.prepare({**sources, "train": joined})
    return dataclasses.replace(
        stage,
        commands=[["-m", "local.link_parts", joined, *parts], *stage.commands],
        inputs=[*parts, *(path for path in stage.inputs if path != joined)],
        outputs=[joined, *stage.outputs],
    )


@click.command()
@click.option(
    "--config",
    default="mini",
    show_default=True,
    help=f"One of {', '.join(sorted(CONFIGS))}, or a YAML file.",
)
@click.option("--corpus", type=SOURCE, metavar="DIR", help="LibriSpeech on disk; else downloaded.")
@click.option(
    "--lm-text",
    type=SOURCE,
    metavar="FILE",
    help="Train the LMs on this text and use CMUdict; else the official ones are downloaded.",
)
@click.option("--out", type=FOLDER, help="[default: egs/librispeech/out/CONFIG]")
@stage_options
def main(
    config: str,
    corpus: Path | None,
    lm_text: Path | None,
    out: Path | None,
    stage: int,
    stop_stage: int | None,
    overrides: tuple[str, ...],
) -> None:
    """From LibriSpeech to a WER: 0 download, 1 prepare, 2 lang, 3 train, 4 decode, 5 score.

    Stage 6 compares objectives. It runs only if --stage or --stop-stage names it.
    """
    path = CONFIGS.get(config, Path(config))
    if not path.is_file():
        raise InputError(f"there is no config {config!r}; {suggest(config, CONFIGS)}")
    recipe = Recipe.read(out or HOME / "out" / path.stem, path, overrides, config in CONFIGS)
    last = max(stage, SCORE_STAGE) if stop_stage is None else stop_stage
    if stage > SCORE_STAGE and recipe.config.comparison is None:
        raise InputError(f"has no recipe.comparison, so its last stage is {SCORE_STAGE}", path)
    run_stages(librispeech_stages(recipe, corpus, lm_text), recipe.out, stage, last)


if __name__ == "__main__":
    run_script(main, "egs/librispeech/run.sh")
