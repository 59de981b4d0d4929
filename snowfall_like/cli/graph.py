"""`snowfall-like graph`."""

from pathlib import Path

import click

from snowfall_like.base.errors import InputError


@click.command()
@click.argument("exp", type=click.Path(path_type=Path))
@click.argument("words", nargs=-1, required=True)
@click.option(
    "--out", required=True, type=click.Path(path_type=Path, dir_okay=False), help="The SVG file."
)
def command(exp: Path, words: tuple[str, ...], out: Path) -> None:
    """Draw the numerator graph of WORDS with the lexicon and the learned bigram of EXP."""
    if out.suffix.lower() != ".svg":
        raise InputError("the drawing is SVG; give a name that ends in .svg as --out", out)

    from snowfall_like.base.storage import write_text
    from snowfall_like.experiment.model_folder import Experiment
    from snowfall_like.graphs.drawing import numerator_svg

    experiment = Experiment.load(exp)
    lexicon, bigram = experiment.lexicon, experiment.bigram.numpy()
    write_text(out, numerator_svg(" ".join(words).split(), lexicon, bigram, experiment.topology))
    click.echo(out)
