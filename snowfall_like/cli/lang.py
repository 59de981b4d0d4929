"""`snowfall-like lang`."""

import logging
from pathlib import Path
from typing import Any

import click

logger = logging.getLogger(__name__)
_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--out", required=True, type=_PATH, help="The lang folder to write.")
@click.option("--lexicon", type=_PATH, help="Lines of `WORD PHONE...`.  [default: CMUdict]")
@click.option("--arpa", type=_PATH, help="The language model.")
@click.option("--lm-text", type=_PATH, multiple=True, help="Or text to train one on.")
@click.option(
    "--transcripts",
    type=_PATH,
    help="A prepared training set: its words join the lexicon where they can be spelt or guessed, "
    "and its text trains the LM if there is no other.",
)
@click.option(
    "--units",
    type=click.Choice(["phones", "letters", "bpe"]),
    help="The kind of token.  [default: phones]",
)
@click.option("--bpe-size", type=int, help="Tokens of --units bpe.  [default: 500]")
@click.option("--stress", is_flag=True, help="Keep CMUdict's stress marks.")
@click.option("--g2p", is_flag=True, help="Guess the pronunciations that the lexicon lacks.")
@click.option("--tokens", type=_PATH, help="Another CTC model's token table, to decode its output.")
@click.option(
    "--topology",
    type=click.Choice(["standard", "modified"]),
    help="`modified` needs no blank between equal tokens.  [default: standard]",
)
@click.option("--order", type=int, help="Of an LM trained here.  [default: 3]")
@click.option("--max-ngrams", type=int, help="Of an LM trained here.  [default: 3000000]")
def command(out: Path, **options: Any) -> None:
    """Build tokens, words, L, G and the decoding graph HLG."""
    from snowfall_like.experiment.lang_sources import LangSources, make_lang

    given = {name: value for name, value in options.items() if value is not None}
    summary = make_lang(out, LangSources(**given)).summary
    sizes = "{tokens:,} tokens, {words:,} words, an HLG of {states:,} states and {arcs:,} arcs"
    logger.info("wrote %s: %s", out, sizes.format(**summary))
