"""`snowfall-like score`."""

import json
from pathlib import Path

import click


@click.command()
@click.argument("ref", type=click.Path(path_type=Path))
@click.argument("hyp", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--alignments",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Also write each utterance's aligned words to this file.",
)
def command(ref: Path, hyp: Path, as_json: bool, alignments: Path | None) -> None:
    """Word error rate of HYP against REF. Each line of both is an id and then its words."""
    from snowfall_like.base.errors import InputError
    from snowfall_like.scoring.wer import pooled, read_pairs, write_alignments

    pairs = read_pairs(ref, hyp)
    if alignments:
        if alignments.resolve() in (ref.resolve(), hyp.resolve()):
            raise InputError("--alignments would overwrite an input; choose a new file", alignments)
        write_alignments(alignments, pairs)
    total = pooled(pairs)
    click.echo(json.dumps(total.as_dict()) if as_json else total.kaldi_line())
