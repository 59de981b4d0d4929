"""`snowfall-like lang`."""

import logging
from pathlib import Path
from typing import Any

import click

from snowfall_like.cli.options import PATH, encoding_option, keep_text_option, options_of
from snowfall_like.recognition.lang_options import LangSources

logger = logging.getLogger(__name__)


@click.command()
@click.option("--out", required=True, type=PATH, help="The lang folder to write.")
@options_of(LangSources)
@keep_text_option
@encoding_option
def command(out: Path, **options: Any) -> None:
    """Build tokens, words, L, G and the decoding graph HLG."""
    from snowfall_like.recognition.lang_sources import describe_lang, make_lang

    logger.info("%s", describe_lang(make_lang(out, LangSources(**options))))
