"""`snowfall-like lm train`, `lm train-neural` and `lm ppl`."""

import json
import logging
from pathlib import Path
from typing import Any

import click

from snowfall_like.cli.options import (
    FILE,
    PATH,
    encoding_option,
    json_option,
    keep_text_option,
    options_of,
)
from snowfall_like.recognition.lang_options import LmOptions

logger = logging.getLogger(__name__)


@click.group()
def command() -> None:
    """Train a language model, or measure an n-gram model's perplexity."""


@command.command()
@click.argument("text", nargs=-1, required=True, type=PATH)
@click.option(
    "--out",
    required=True,
    type=FILE,
    help="The ARPA file to write; .gz, .xz or .bz2 compresses it.",
)
@options_of(LmOptions)
@click.option("--vocabulary", type=PATH, help="A word list or lexicon; other words become <unk>.")
@keep_text_option
@encoding_option
def train(
    text: tuple[Path, ...],
    out: Path,
    vocabulary: Path | None,
    keep_text: bool,
    encoding: str,
    **options: Any,
) -> None:
    """Estimate a modified Kneser-Ney model from TEXT files of one sentence a line."""
    from snowfall_like.recognition.lang_sources import make_lm

    make_lm(text, out, LmOptions(**options), vocabulary, keep_text, encoding)


@command.command("train-neural")
@click.argument("arguments", nargs=-1, required=True, metavar="TEXT... [KEY=VALUE]...")
@click.option("--out", required=True, type=PATH, help="The folder to give as --neural-lm.")
@click.option("--config", type=PATH, metavar="YAML", help="Settings; see docs/language.md.")
@keep_text_option
@encoding_option
def train_neural(
    arguments: tuple[str, ...], out: Path, config: Path | None, keep_text: bool, encoding: str
) -> None:
    """Train a small neural LM for rescoring. Run it again to resume."""
    from snowfall_like.lang.lm_text import read_sentences
    from snowfall_like.training.text_lm.task import TextLmConfig, train_text_lm

    settings = [word for word in arguments if "=" in word and not Path(word).exists()]
    if not (text := [Path(word) for word in arguments if word not in settings]):
        raise click.UsageError("give a TEXT file of one sentence a line")
    sentences = read_sentences(text, keep_text=keep_text, encoding=encoding)
    train_text_lm(TextLmConfig.read(config, settings), sentences, out)


@command.command()
@click.argument("arpa", type=PATH)
@click.argument("text", type=PATH)
@json_option
@keep_text_option
@encoding_option
def ppl(arpa: Path, text: Path, as_json: bool, keep_text: bool, encoding: str) -> None:
    """Perplexity of the ARPA model on a TEXT of one sentence a line."""
    from snowfall_like.lang.lm_text import read_sentences
    from snowfall_like.lm.arpa import read_arpa

    model = read_arpa(arpa, encoding)
    result = model.perplexity(
        read_sentences([text], model.words, keep_text=keep_text, encoding=encoding, source="model")
    )
    if 2 * result.oov > result.words:
        logger.warning("most words of %s are not in the model, so the figures say little", text)
    if as_json:
        click.echo(json.dumps(result._asdict()))
    else:
        click.echo(
            f"perplexity {result.perplexity:.2f} ({result.perplexity_without_oov:.2f} without "
            f"OOVs), logprob {result.logprob:.2f}, {result.sentences} sentences, "
            f"{result.words} words, {result.oov} OOVs"
        )
