"""`snowfall-like score`, `compare` and `report`."""

import json
from pathlib import Path

import click

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import check_outputs, marked, write_result
from snowfall_like.cli.options import FILE, PATH, UNIT, encoding_option, json_option, unit_option

_ids_option = click.option(
    "--ids/--no-ids", default=None, help="Whether lines begin with an id.  [default: as they look]"
)


@click.command()
@click.argument("ref", type=PATH)
@click.argument("hyp", type=PATH)
@_ids_option
@unit_option
@json_option
@click.option("--alignments", type=FILE, help="Also write each utterance's alignment to this file.")
@encoding_option
def command(
    ref: Path,
    hyp: Path,
    ids: bool | None,
    unit: str,
    as_json: bool,
    alignments: Path | None,
    encoding: str,
) -> None:
    """Error rate of HYP against REF: `ID WORDS`, plain lines, JSON Lines, trn, or CTM and STM."""
    from snowfall_like.scoring.sides import Form
    from snowfall_like.scoring.wer import pooled, read_pairs, write_alignments

    if alignments:
        is_ours = marked(r"\S+ ref( \S.*)?\n\S+ hyp.*\n\S+ op.*\n\S+ #csid ")
        check_outputs([alignments], is_ours, [ref, hyp], "move it, or choose another file")
    pairs = read_pairs(ref, hyp, unit, encoding, Form(ids, None))
    if alignments:
        write_alignments(alignments, pairs)
    total = pooled(pairs)
    click.echo(json.dumps(total.as_dict()) if as_json else total.kaldi_line(unit))


@click.command()
@click.argument("ref", type=PATH)
@click.argument("hyp_a", type=PATH)
@click.argument("hyp_b", type=PATH)
@click.option("--utt2spk", type=PATH, help="Resample speakers, by this file's `ID SPEAKER` lines.")
@_ids_option
@unit_option
@json_option
@encoding_option
def compare(
    ref: Path,
    hyp_a: Path,
    hyp_b: Path,
    utt2spk: Path | None,
    ids: bool | None,
    unit: str,
    as_json: bool,
    encoding: str,
) -> None:
    """Both error rates, their difference (B minus A) and its 95% interval by paired bootstrap."""
    from snowfall_like.scoring import bootstrap
    from snowfall_like.scoring.sides import Form
    from snowfall_like.scoring.transcripts import read_speakers
    from snowfall_like.scoring.wer import measure, read_pairs

    a, b = (read_pairs(ref, hyp, unit, encoding, Form(ids, None)) for hyp in (hyp_a, hyp_b))
    if len({sum(len(word) for said, _ in pairs.values() for word in said) for pairs in (a, b)}) > 1:
        # The references lost their punctuation for one system alone.
        a, b = (read_pairs(ref, hyp, unit, encoding, Form(ids, True)) for hyp in (hyp_a, hyp_b))
    if a.keys() != b.keys():
        raise InputError("only one of the hypotheses is a CTM; give both in one format", hyp_b)
    speakers = read_speakers(utt2spk, encoding) if utt2spk else None
    if speakers is not None and (missing := a.keys() - speakers.keys()):
        message = f"{len(missing)} id(s), such as {min(missing)!r}, have no speaker; add them"
        raise InputError(message, utt2spk)
    result = bootstrap.compare(a, b, speakers)
    if as_json:
        click.echo(json.dumps(result._asdict()))
        return
    low, high = result.interval
    relative = "" if result.relative is None else f" ({result.relative:+.1f}% relative)"
    better = "B" if result.difference < 0 else "A"
    click.echo(f"A      %{measure(unit)} {result.wer_a:.2f}  {hyp_a}")
    click.echo(f"B      %{measure(unit)} {result.wer_b:.2f}  {hyp_b}")
    click.echo(
        f"B - A  {result.difference:+.2f}{relative}, 95% interval [{low:+.2f}, {high:+.2f}] "
        f"over {result.groups} {result.unit}s"
    )
    click.echo(f"{better} is better." if result.significant else "The difference may be chance.")


@click.command()
@click.argument("folder", metavar="OUT", type=PATH)
@click.option("--out", "page", type=FILE, help="The HTML file.  [default: OUT/report.html]")
@click.option("--unit", type=UNIT, help="To count errors in.  [default: as each decoding did]")
def report(folder: Path, page: Path | None, unit: str | None) -> None:
    """Write one HTML page about the run in OUT, and print its path.

    It shows training curves, WER by speaker, the commonest confusions and the worst utterances.
    """
    from snowfall_like.scoring.report import render_report

    page = page or folder / "report.html"
    check_outputs([page], marked("(?s)<!doctype html>.*: snowfall-like report</title>"))
    write_result(page, render_report(folder, unit=unit))
    click.echo(page)
