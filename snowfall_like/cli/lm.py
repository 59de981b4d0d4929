"""`snowfall-like lm train`, `lm train-neural` and `lm ppl`."""

import json
import logging
from pathlib import Path

import click

from snowfall_like.cli.options import FILE, PATH, encoding_option, json_option, keep_text_option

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
@click.option("--order", type=int, help="From 1 to 5.  [default: 3]")
@click.option("--vocabulary", type=PATH, help="A word list or lexicon; other words become <unk>.")
@click.option(
    "--add-words",
    metavar="FILE|cmudict",
    help="A word list or lexicon whose words the model gets too, even if the text lacks them.",
)
@click.option("--min-count", type=int, help="Words seen less often become <unk>.  [default: 1]")
@click.option("--prune", type=float, help="Drop n-grams worth less relative entropy, e.g. 1e-7.")
@click.option("--max-ngrams", type=int, help="Keep only this many, the most valuable.")
@keep_text_option
@encoding_option
def train(
    text: tuple[Path, ...],
    out: Path,
    vocabulary: Path | None,
    add_words: str | None,
    keep_text: bool,
    encoding: str,
    **options: float,
) -> None:
    """Estimate a modified Kneser-Ney model from TEXT files of one sentence a line."""
    from tqdm import tqdm

    from snowfall_like.base.errors import InputError
    from snowfall_like.lang.lexicon import Lexicon
    from snowfall_like.lang.lexicon_file import read_words
    from snowfall_like.lang.lm_text import read_sentences
    from snowfall_like.lang.normalise import normalise_text
    from snowfall_like.lm.arpa import write_arpa
    from snowfall_like.lm.kneser_ney import train_ngram

    listed = None if add_words is None or add_words.lower() == "cmudict" else Path(add_words)
    for source in (*text, *filter(None, (vocabulary, listed))):
        if not source.exists():
            raise InputError("no such file; check the path", source)
        if out.exists() and out.samefile(source):
            raise InputError("--out would overwrite this input; choose another file", source)
    settings: dict = {name: value for name, value in options.items() if value is not None}
    words = read_words(vocabulary, encoding) if vocabulary else None
    if listed:
        settings["added"] = read_words(listed, encoding)
    elif add_words:  # its entries such as A.M. and X-RAY are never words of a normalised text
        settings["added"] = [w for w in Lexicon.cmudict().words if normalise_text(w) == w]
    lines = read_sentences(text, words or (), keep_text=keep_text, encoding=encoding)
    sentences = tqdm(lines, unit=" sentences", disable=None, leave=False)
    model = train_ngram(sentences, vocabulary=words, **settings)
    write_arpa(model, out)
    sizes = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(model.counts, 1))
    logger.info("wrote %s: %s", out, sizes)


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
