"""Options that several commands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)

encoding_option = click.option(
    "--encoding",
    default="utf-8",
    show_default=True,
    help="Of all the text files that have no byte order mark, such as latin-1 or gbk.",
)
keep_text_option = click.option(
    "--keep-text", is_flag=True, help="Keep the text's letter case and punctuation."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
unit_option = click.option(
    "--unit",
    type=click.Choice(["word", "char"]),
    default="word",
    show_default=True,
    help="Count errors in words, or in characters without the spaces.",
)
