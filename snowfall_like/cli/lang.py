"""`snowfall-like lang`."""

import logging
from pathlib import Path
from typing import Any

import click

from snowfall_like.cli.options import PATH, encoding_option, keep_text_option

logger = logging.getLogger(__name__)


@click.command()
@click.option("--out", required=True, type=PATH, help="The lang folder to write.")
@click.option("--lexicon", type=PATH, help="Lines of `WORD PHONE...`.  [default: CMUdict]")
@click.option("--arpa", type=PATH, help="The language model.")
@click.option("--lm-text", type=PATH, multiple=True, help="Or text to train one on.")
@click.option(
    "--transcripts",
    type=PATH,
    help="A prepared training set: its words join the lexicon where they can be spelt or guessed, "
    "and its text trains the LM if there is no other.",
)
@click.option(
    "--units",
    type=click.Choice(["phones", "letters", "bpe"]),
    help="The kind of token.  [default: phones]",
)
@click.option("--bpe-size", type=int, help="Tokens of --units bpe.  [default: 500]")
@click.option(
    "--stress/--no-stress",
    default=None,
    help="Keep or drop the 0, 1 and 2 after vowels.  [default: a --lexicon keeps them]",
)
@click.option("--g2p", is_flag=True, help="Guess the pronunciations that the lexicon lacks.")
@click.option("--tokens", type=PATH, help="Another CTC model's token table, to decode its output.")
@click.option(
    "--like",
    type=PATH,
    metavar="EXP",
    help="Keep this model's tokens, topology and lexicon, and spell or guess the words it lacks.",
)
@click.option("--language", help="Which table of --tokens, if it has one for each language.")
@click.option("--open-vocabulary", is_flag=True, help="Let letters or pieces spell unknown words.")
@click.option(
    "--topology",
    type=click.Choice(["standard", "modified"]),
    help="`modified` needs no blank between equal tokens.  [default: standard]",
)
@click.option("--order", type=int, help="Of an LM trained here.  [default: 3]")
@click.option("--max-ngrams", type=int, help="Of an LM trained here.  [default: 3000000]")
@keep_text_option
@encoding_option
@click.option("--lexicon-encoding", help="If the lexicon's is another.  [default: --encoding]")
def command(out: Path, **options: Any) -> None:
    """Build tokens, words, L, G and the decoding graph HLG."""
    from snowfall_like.recognition.lang_sources import LangSources, make_lang

    given = {name: value for name, value in options.items() if value is not None}
    summary = make_lang(out, LangSources(**given)).summary
    sizes = "{tokens:,} tokens, {words:,} words, an HLG of {states:,} states and {arcs:,} arcs"
    logger.info("wrote %s: %s", out, sizes.format(**summary))
