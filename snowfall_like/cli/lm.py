"""`snowfall-like lm train` and `lm ppl`."""

import json
import logging
from pathlib import Path

import click

logger = logging.getLogger(__name__)
_FILE = click.Path(path_type=Path)


@click.group()
def command() -> None:
    """Train an n-gram language model, or measure its perplexity."""


@command.command()
@click.argument("text", nargs=-1, required=True, type=_FILE)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="The ARPA file to write; .gz, .xz or .bz2 compresses it.",
)
@click.option("--order", type=int, help="From 1 to 5.  [default: 3]")
@click.option("--vocabulary", type=_FILE, help="A word list or lexicon; other words become <unk>.")
@click.option("--min-count", type=int, help="Words seen less often become <unk>.  [default: 1]")
@click.option("--prune", type=float, help="Drop n-grams worth less relative entropy, e.g. 1e-7.")
@click.option("--max-ngrams", type=int, help="Keep only this many, the most valuable.")
def train(text: tuple[Path, ...], out: Path, vocabulary: Path | None, **options: float) -> None:
    """Estimate a modified Kneser-Ney model from TEXT files of one sentence a line."""
    from tqdm import tqdm

    from snowfall_like.base.errors import InputError
    from snowfall_like.lang.arpa import write_arpa
    from snowfall_like.lang.kneser_ney import train_ngram
    from snowfall_like.lang.lexicon_file import read_words
    from snowfall_like.lang.ngram_counts import read_sentences

    for source in (*text, *([vocabulary] if vocabulary else [])):
        if not source.exists():
            raise InputError("no such file; check the path", source)
        if out.exists() and out.samefile(source):
            raise InputError("--out would overwrite this input; choose another file", source)
    settings: dict = {name: value for name, value in options.items() if value is not None}
    words = read_words(vocabulary) if vocabulary else None
    sentences = tqdm(read_sentences(text), unit=" sentences", disable=None, leave=False)
    model = train_ngram(sentences, vocabulary=words, **settings)
    write_arpa(model, out)
    sizes = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(model.counts, 1))
    logger.info("wrote %s: %s", out, sizes)


@command.command()
@click.argument("arpa", type=_FILE)
@click.argument("text", type=_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def ppl(arpa: Path, text: Path, as_json: bool) -> None:
    """Perplexity of the ARPA model on a TEXT of one sentence a line."""
    from snowfall_like.lang.arpa import read_arpa
    from snowfall_like.lang.ngram_counts import read_sentences

    result = read_arpa(arpa).perplexity(read_sentences([text]))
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
