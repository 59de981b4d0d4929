"""`snowfall-like export`."""

from pathlib import Path

import click


@click.command("export")
@click.argument("exp", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The folder to write.")
def command(exp: Path, out: Path) -> None:
    """Write the model in EXP as ONNX and its graph as OpenFst, for sherpa-onnx."""
    from snowfall_like.export.sherpa import export

    difference = export(exp, out)
    click.echo(
        f"{out}: model.onnx (within {difference:.1e} of torch), HLG.fst, tokens.txt, words.txt"
    )
