"""`snowfall-like export`."""

from pathlib import Path

import click


@click.command("export")
@click.argument("exp", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The folder to write.")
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
