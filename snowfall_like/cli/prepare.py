"""`snowfall-like prepare`."""

from pathlib import Path
from typing import Any

import click

from snowfall_like.cli.options import (
    FILE,
    PATH,
    encoding_option,
    keep_text_option,
    load_recognizer,
    options_of,
    tier_option,
)
from snowfall_like.recipes.preparation import PrepareOptions, prepare_set


@click.command()
@click.argument("source", type=PATH)
@click.option("--out", required=True, type=PATH, help="Folder to write.")
@options_of(PrepareOptions)
@keep_text_option
@click.option(
    "--allow-untranscribed", is_flag=True, help="Keep audio without a transcript, to pre-train on."
)
@click.option("--utterances", type=FILE, help="Keep only the ids that begin this file's lines.")
@click.option(
    "--align-with",
    type=PATH,
    metavar="EXP",
    help="Cut long recordings with this model, and keep the stretches that match their text.",
)
@click.option(
    "--set", "aligning", multiple=True, metavar="KEY=VALUE", help="A setting for --align-with."
)
@tier_option
@encoding_option
@click.option("--jobs", type=click.IntRange(min=1), help="Threads.  [default: one a core]")
def command(
    source: Path,
    out: Path,
    jobs: int | None,
    allow_untranscribed: bool,
    utterances: Path | None,
    align_with: Path | None,
    aligning: tuple[str, ...],
    **settings: Any,
) -> None:
    """Turn a corpus into cuts and features, and print a summary.

    SOURCE is a LibriSpeech tree, a Kaldi data folder, lhotse manifests or shards, a CSV, TSV,
    JSON Lines or Parquet table, Sphinx's lists, or a folder of audio with a transcript beside
    each file: plain text, subtitles, a TextGrid or an ELAN file.

    The exit status is 1 if the set was written but some audio could not be read.
    """
    if aligning and not align_with:
        raise click.UsageError("--set is for --align-with")

    from snowfall_like.data.utterance import UNREADABLE

    cutter = None
    if align_with:
        from snowfall_like.recognition.cut_corpus import Cutter

        cutter = Cutter(load_recognizer(align_with, [*aligning, "loose=true"]))
    arguments = source, out, PrepareOptions(**settings), allow_untranscribed
    summary = prepare_set(*arguments, jobs=jobs, only=utterances, cut=cutter)
    click.echo(f"{summary}\n{cutter}" if cutter else summary)
    if UNREADABLE in summary.left_out:
        raise SystemExit(1)
