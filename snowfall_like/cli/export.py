"""`snowfall-like export` and `graph`, which write a model out for other programs."""

from pathlib import Path

import click

from snowfall_like.base.errors import InputError
from snowfall_like.cli.options import FILE, PATH


@click.command()
@click.argument("exp", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
@click.option(
    "--beam",
    default=16.0,
    show_default=True,
    help="Make sherpa-onnx search with this beam, by scaling the output and the graph by 16/BEAM.",
)
def command(exp: Path, out: Path, beam: float) -> None:
    """Write the model in EXP as ONNX and its graph as OpenFst, for sherpa-onnx."""
    from snowfall_like.export.sherpa import export

    difference = export(exp, out, beam)
    click.echo(
        f"{out}: model.onnx (within {difference:.1e} of torch), HLG.fst, tokens.txt, words.txt"
    )


@click.command()
@click.argument("exp", type=PATH)
@click.argument("words", nargs=-1, required=True)
@click.option("--out", required=True, type=FILE, help="The SVG file.")
def graph(exp: Path, words: tuple[str, ...], out: Path) -> None:
    """Draw the numerator graph of WORDS with the lexicon and the learned bigram of EXP."""
    if out.suffix.lower() != ".svg":
        raise InputError("the drawing is SVG; give a name that ends in .svg as --out", out)

    from snowfall_like.base.storage import write_text
    from snowfall_like.experiment.model_folder import Experiment
    from snowfall_like.graphs.drawing import numerator_svg

    experiment = Experiment.load(exp)
    lexicon, bigram = experiment.lexicon, experiment.bigram
    write_text(out, numerator_svg(" ".join(words).split(), lexicon, bigram, experiment.topology))
    click.echo(out)
