"""`snowfall-like report`."""

from pathlib import Path

import click

from snowfall_like.cli.options import FILE, PATH


@click.command()
@click.argument("folder", metavar="OUT", type=PATH)
@click.option("--out", "page", type=FILE, help="The HTML file.  [default: OUT/report.html]")
@click.option(
    "--unit",
    type=click.Choice(["word", "char"]),
    help="Count errors in words or in characters.  [default: as each decoding did]",
)
def command(folder: Path, page: Path | None, unit: str | None) -> None:
    """Write one HTML page about the run in OUT, and print its path.

    It shows training curves, WER by speaker, the commonest confusions and the worst utterances.
    """
    from snowfall_like.base.storage import write_text
    from snowfall_like.scoring.report import render_report

    page = page or folder / "report.html"
    write_text(page, render_report(folder, unit=unit))
    click.echo(page)
