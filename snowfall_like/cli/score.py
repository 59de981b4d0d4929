"""`snowfall-like score`."""

import json
from pathlib import Path

import click

from snowfall_like.cli.options import FILE, PATH, encoding_option, json_option, unit_option


@click.command()
@click.argument("ref", type=PATH)
@click.argument("hyp", type=PATH)
@unit_option
@json_option
@click.option("--alignments", type=FILE, help="Also write each utterance's alignment to this file.")
@encoding_option
def command(
    ref: Path, hyp: Path, unit: str, as_json: bool, alignments: Path | None, encoding: str
) -> None:
    """Error rate of HYP against REF: Kaldi's `ID WORDS`, sclite's trn, or a CTM against an STM."""
    from snowfall_like.base.errors import InputError
    from snowfall_like.scoring.wer import pooled, read_pairs, write_alignments

    pairs = read_pairs(ref, hyp, unit, encoding)
    if alignments:
        if alignments.resolve() in (ref.resolve(), hyp.resolve()):
            raise InputError("--alignments would overwrite an input; choose a new file", alignments)
        write_alignments(alignments, pairs)
    total = pooled(pairs)
    click.echo(json.dumps(total.as_dict()) if as_json else total.kaldi_line(unit))
