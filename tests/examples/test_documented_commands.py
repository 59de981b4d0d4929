"""Every command line in the docs is parsed by the real commands, and its settings are checked."""

import re

import click
import pytest

from snowfall_like import InputError, Recognizer
from snowfall_like.base.config import build, read_settings
from snowfall_like.cli import main
from snowfall_like.recipes.demo import CONFIG
from snowfall_like.recipes.recipe_config import RecipeConfig
from snowfall_like.training.acoustic import TrainConfig
from snowfall_like.training.pretrain.config import read_pretrain_config
from snowfall_like.training.text_lm.task import TextLmConfig
from tests.examples.manual import cases, command_lines


def parse(words, is_whole):
    """The subcommand's name. The files that a line names need not exist."""
    command, names, words = main, [], list(words)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        names.append(words[0])
        _, command, words = command.resolve_command(click.Context(command), words)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(click.Path, "convert", lambda self, value, *_: value)
        try:
            command.make_context("snowfall-like", words)
        except click.exceptions.Exit:  # after --help
            pass
        except (click.MissingParameter, click.exceptions.NoArgsIsHelpError):
            if is_whole:
                raise
    return " ".join(names)


def read_recipe(settings):
    TrainConfig.read(CONFIG, settings)
    build(RecipeConfig, read_settings(CONFIG, settings)["recipe"])


@pytest.fixture
def check(cli, demo_run, tmp_path):
    def decode(settings):
        folders = demo_run / "exp", demo_run / "data/valid"
        run = cli("decode", *folders, "--out", tmp_path / "decode", *settings, status=None)
        if run.exit_code:
            raise InputError(run.stderr)

    readers = {
        "train": lambda settings: TrainConfig.read(None, settings),
        "pretrain": lambda settings: read_pretrain_config(None, settings),
        "lm train-neural": lambda settings: TextLmConfig.read(None, settings),
        "decode": decode,
        **dict.fromkeys(["demo", "recipe custom", "recipe librispeech"], read_recipe),
        **dict.fromkeys(
            ["transcribe", "align", "find"],
            lambda settings: Recognizer.load(demo_run / "exp", **read_settings(None, settings)),
        ),
    }

    def run(words, is_whole=True):
        name = parse(words, is_whole)
        if settings := [word for word in words if re.match(r"[a-z][\w.]*=", word)]:
            readers[name](settings)

    return run


@pytest.mark.parametrize("line", cases(command_lines))
def test_a_documented_command_is_accepted(check, line):
    check(*line)


@pytest.mark.parametrize(
    "line",
    [
        "snowfall-like lost",
        "snowfall-like score a b --lost  # a remark",
        "snowfall-like score a b c",
        "snowfall-like train \\\n  --train a",
        "cat a | snowfall-like transcribe exp a --format lost > b",
        "torchrun -m snowfall_like train ... optimizer.lost=1",
        "snowfall-like pretrain --out a lost=1",
        "snowfall-like lm train-neural a --out b lost=1",
        "snowfall-like decode a b --out c lost=1",
        "snowfall-like transcribe exp a --set lost=1",
        "egs/custom/run.sh --train a recipe.lost=1",
        "egs/demo/run.sh loss.risk=lost",
    ],
)
def test_a_line_that_would_fail_is_noticed(check, line):
    (found,) = command_lines(f"```sh\n{line}\n```")
    with pytest.raises((click.UsageError, InputError)):
        check(*found)
