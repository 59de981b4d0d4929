"""`snowfall-like report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="OUT", type=click.Path(path_type=Path))
@click.option(
    "--out",
    "page",
    type=click.Path(path_type=Path, dir_okay=False),
    help="The HTML file to write.  [default: OUT/report.html]",
)
def command(folder: Path, page: Path | None) -> None:
    """Write one HTML page about the run in OUT, and print its path.

    It shows training curves, WER by speaker, the commonest confusions and the worst utterances.
    """
    from snowfall_like.base.storage import write_text
    from snowfall_like.scoring.report import render_report

    page = page or folder / "report.html"
    write_text(page, render_report(folder))
    click.echo(page)
