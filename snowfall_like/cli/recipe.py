"""`snowfall-like recipe` and `demo`, which egs/*/run.sh run."""

import json
from pathlib import Path
from typing import Any

import click

from snowfall_like.base.config import SHIPPED
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.cli.options import DEVICE, UNIT, tier_option, together
from snowfall_like.recipes.recipe import Recipe

SOURCE = click.Path(path_type=Path, exists=True, resolve_path=True)
FOLDER = click.Path(path_type=Path, file_okay=False)
LIBRISPEECH_CONFIGS = {
    path.stem: path for path in SHIPPED.glob("librispeech/*.yaml") if not path.match("pretrain-*")
}
_NUMBER = click.IntRange(min=0)
_SCORE_STAGE = 5
_unit_option = click.option("--unit", type=UNIT, help="To count errors in.  [default: word]")
# A run.sh names its own folder, under which it writes unless --out is given.
_egs_option = click.option("--egs", type=FOLDER, hidden=True)
_stage_options = together(
    click.option("--stage", type=_NUMBER, default=0, metavar="N", help="The first stage to run."),
    click.option("--stop-stage", type=_NUMBER, metavar="M", help="The last stage to run."),
    click.option("--device", type=DEVICE, help="For every stage.  [default: training.device]"),
    click.argument("overrides", nargs=-1, metavar="[SECTION.KEY=VALUE]..."),
)


def _as_settings(flags: dict[str, Any]) -> tuple[str, ...]:
    return tuple(f"recipe.{key}={json.dumps(value)}" for key, value in flags.items() if value)


def _last_stage(recipe: Recipe, config: Path, stage: int, stop_stage: int | None) -> int:
    if stage > _SCORE_STAGE and recipe.config.comparison is None:
        raise InputError(f"has no recipe.comparison, so its last stage is {_SCORE_STAGE}", config)
    return max(stage, _SCORE_STAGE) if stop_stage is None else stop_stage


@click.group()
def command() -> None:
    """Run every stage from a corpus to a WER. The same command again carries on after a stop.

    The exit status is 3 if the model has learnt nothing.
    """


@command.command()
@click.option(
    "--config",
    default="mini",
    show_default=True,
    help=f"One of {', '.join(sorted(LIBRISPEECH_CONFIGS))}, or a YAML file.",
)
@click.option("--corpus", type=SOURCE, metavar="DIR", help="LibriSpeech on disk; else downloaded.")
@click.option(
    "--lm-text",
    type=SOURCE,
    metavar="FILE",
    help="Train the LMs on this text and use CMUdict; else the official ones are downloaded.",
)
@click.option("--out", type=FOLDER, help="[default: out/CONFIG, beside run.sh if that is used]")
@_unit_option
@_egs_option
@_stage_options
def librispeech(
    config: str,
    corpus: Path | None,
    lm_text: Path | None,
    out: Path | None,
    unit: str | None,
    egs: Path | None,
    stage: int,
    stop_stage: int | None,
    device: str | None,
    overrides: tuple[str, ...],
) -> None:
    """From LibriSpeech to a WER: 0 download, 1 prepare, 2 lang, 3 train, 4 decode, 5 score.

    Stage 6 compares objectives. It runs only if --stage or --stop-stage names it.
    """
    from snowfall_like.recipes.librispeech import librispeech_stages

    path = LIBRISPEECH_CONFIGS.get(config, Path(config))
    if not path.is_file():
        raise InputError(f"there is no config {config!r}; {suggest(config, LIBRISPEECH_CONFIGS)}")
    out = out or (egs or Path()) / "out" / path.stem
    overrides += _as_settings({"unit": unit})
    recipe = Recipe.read(out, path, overrides, config in LIBRISPEECH_CONFIGS, device)
    last = _last_stage(recipe, path, stage, stop_stage)
    recipe.run(librispeech_stages(recipe, corpus, lm_text), stage, last)


@command.command()
@click.option("--train", type=SOURCE, metavar="SOURCE", required=True, help="Speech to train on.")
@click.option(
    "--valid",
    type=SOURCE,
    metavar="SOURCE",
    help="Speech to tune on.  [default: some speakers of --train]",
)
@click.option("--test", type=SOURCE, metavar="SOURCE", help="Speech to score.  [default: --valid]")
@click.option("--lexicon", type=SOURCE, metavar="FILE", help="[default: letters are the tokens]")
@click.option("--encoding", metavar="NAME", help="Of all the text files, such as latin-1 or gbk.")
@tier_option
@click.option("--lexicon-encoding", metavar="NAME", help="If the lexicon's is another.")
@click.option("--lm-text", type=SOURCE, metavar="FILE", help="[default: the training transcripts]")
@click.option("--arpa", type=SOURCE, metavar="FILE", help="A finished LM, in place of --lm-text.")
@click.option("--init", type=SOURCE, metavar="EXP", help="Adapt this trained or imported model.")
@click.option(
    "--pretrained",
    metavar="NAME",
    help="Start from this encoder: a Hugging Face name or folder, or a folder from `pretrain`.",
)
@click.option("--config", type=SOURCE, metavar="YAML", help="[default: a shipped one of custom/]")
@click.option("--out", type=FOLDER, help="[default: out/custom, or out beside run.sh]")
@_unit_option
@_egs_option
@_stage_options
def custom(
    config: Path | None,
    init: Path | None,
    pretrained: str | None,
    encoding: str | None,
    tier: tuple[str, ...],
    lexicon_encoding: str | None,
    out: Path | None,
    unit: str | None,
    egs: Path | None,
    stage: int,
    stop_stage: int | None,
    device: str | None,
    overrides: tuple[str, ...],
    **sources: Any,
) -> None:
    """From your own recordings to a WER: 1 prepare, 2 lang, 3 train, 4 decode, 5 score.

    A SOURCE is anything that `snowfall-like prepare` reads. With --init, or a --pretrained CTC
    model, the WER before training is printed too. Stage 6 compares objectives.
    """
    from snowfall_like.recipes.custom import choose_start, custom_stages

    out = out or (egs / "out" if egs else Path("out", "custom"))
    overrides += _as_settings({"unit": unit, "prepare.encoding": encoding, "lm_encoding": encoding})
    overrides += _as_settings({"lang.lexicon_encoding": lexicon_encoding or encoding})
    overrides += _as_settings({"prepare.tier": tier})
    own_tokens = bool(sources["lexicon"]) or any("recipe.lang.units=" in o for o in overrides)
    start = choose_start(init, pretrained, own_tokens, out)
    path = config or start.config
    recipe = Recipe.read(out, path, (*start.settings, *overrides), config is None, device)
    last = _last_stage(recipe, path, stage, stop_stage)
    recipe.run(custom_stages(recipe, start, **sources), stage, last)


@click.command()
@click.option("--out", type=FOLDER, default="out/demo", show_default=True, help="Folder to write.")
@_stage_options
def demo(
    out: Path, stage: int, stop_stage: int | None, device: str | None, overrides: tuple[str, ...]
) -> None:
    """Train a recogniser on generated speech, and print its WER on new voices and sentences.

    The stages are 0 generate, 1 prepare, 2 lang, 3 train, 4 decode and 5 score.
    """
    from snowfall_like.recipes.demo import CONFIG, demo_stages

    recipe = Recipe.read(out, CONFIG, overrides, shipped=True, device=device)
    recipe.run(demo_stages(recipe), stage, stop_stage)
