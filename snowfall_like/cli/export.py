"""`snowfall-like import`, `export` and `graph`: models from and for other programs."""

from pathlib import Path
from typing import Any

import click

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import check_outputs, marked, write_result
from snowfall_like.cli.options import FILE, PATH, encoding_option


@click.command("import")
@click.argument("name")
@click.option("--out", type=PATH, metavar="EXP", required=True, help="The model folder to write.")
@click.option("--arpa", type=PATH, help="A language model.  [default: greedy decoding]")
@click.option("--lm-text", type=PATH, multiple=True, help="Or text to train one on.")
@click.option("--lexicon", type=PATH, help="The words' tokens, if those are phones.")
@click.option("--language", help="Which adapter and tokens, of a model such as MMS.")
@click.option("--revision", help="A branch, tag or commit on the hub, as in NAME@REVISION.")
@encoding_option
def import_(name: str, out: Path, revision: str | None, **options: Any) -> None:
    """Turn the Hugging Face CTC model NAME, a hub name or a folder, into a model folder.

    No code from the model's repository is run.
    """
    from snowfall_like.recognition.importing import import_model

    if revision and Path(name).exists():
        raise InputError("is a folder, and has no revisions; leave out --revision", name)
    name += f"@{revision}" if revision else ""
    click.echo(f"{out}: {import_model(name, out, **options)}")


@click.command()
@click.argument("exp", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["onnx", "transformers"]),
    default="onnx",
    show_default=True,
)
@click.option("--int8", is_flag=True, help="Quantise the ONNX model's matrix products.")
@click.option(
    "--beam",
    default=16.0,
    show_default=True,
    help="Make sherpa-onnx search with this beam, by scaling the output and the graph by 16/BEAM.",
)
def command(exp: Path, out: Path, form: str, int8: bool, beam: float) -> None:
    """Write the model in EXP as ONNX with its graph as OpenFst, or as a folder of transformers."""
    from snowfall_like.recognition.export import sherpa
    from snowfall_like.recognition.export.transformers_folder import export_transformers

    if form == "transformers":
        if int8 or beam != sherpa.SHERPA_BEAM:
            raise InputError("--int8 and --beam are for --format onnx; leave them out")
        click.echo(f"{out}: {export_transformers(exp, out)} with its processor")
        return
    difference = sherpa.export(exp, out, beam, int8)
    others = (name for name in (sherpa.GRAPH, sherpa.TOKENS, sherpa.WORDS) if (out / name).exists())
    check = f"within {difference:.1e} of torch{' before quantising' * int8}"
    click.echo(f"{out}: model.onnx ({check}), {', '.join(others)}")


@click.command()
@click.argument("exp", type=PATH)
@click.argument("words", nargs=-1, required=True)
@click.option("--out", required=True, type=FILE, help="The SVG file.")
def graph(exp: Path, words: tuple[str, ...], out: Path) -> None:
    """Draw the numerator graph of WORDS with the lexicon and the learned bigram of EXP."""
    if out.suffix.lower() != ".svg":
        raise InputError("the drawing is SVG; give a name that ends in .svg as --out", out)

    from snowfall_like.lang.drawing import numerator_svg
    from snowfall_like.recognition.model_folder import Experiment

    check_outputs([out], marked(r"<svg .*\s*<title>Numerator graph of "))
    experiment = Experiment.load(exp)
    lexicon, bigram = experiment.lexicon, experiment.bigram
    write_result(out, numerator_svg(" ".join(words).split(), lexicon, bigram, experiment.topology))
    click.echo(out)
