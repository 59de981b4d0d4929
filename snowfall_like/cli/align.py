"""`snowfall-like align`."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from snowfall_like.base.errors import InputError
from snowfall_like.cli.options import INPUT, load_recognizer, recognizer_options, tier_option
from snowfall_like.data.transcripts import Script, parse_script, read_script, split_name
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.recognition import output_formats

logger = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"\S*\w\.[A-Za-z]\w{1,7}|[.~]*/\S+|.*\.(?i:json|docx?|pdf|xml|[ct]sv)")


@click.command("align")
@click.argument("exp", type=INPUT)
@click.argument("source", type=INPUT, metavar="AUDIO|DIR")
@click.argument("text", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(output_formats.FORMATS, case_sensitive=False),
    default="ctm",
    show_default=True,
)
@click.option(
    "--loose",
    is_flag=True,
    default=None,
    help="The text may skip, add or get words wrong. JSON lists what does not match.",
)
@click.option("--phones", is_flag=True, help="A CTM of phones; JSON and tiers always have them.")
@click.option("--out", type=INPUT, help="Write one file an utterance in this folder.")
@click.option("--max-mismatch", type=float, help="How badly a transcript may fit, in nats a token.")
@tier_option
@recognizer_options
def command(
    exp: Path,
    source: Path,
    text: str | None,
    form: str,
    phones: bool,
    out: Path | None,
    tier: tuple[str, ...],
    **options: Any,
) -> None:
    """Find the times of words and phones with EXP, a model folder or a hub name.

    Give AUDIO and its TEXT, or a DIR: a prepared set or any corpus that `prepare` reads. TEXT is
    the words in quotes, or a file of plain text, subtitles, or TextGrid or ELAN tiers. A transcript
    that does not fit is named and skipped, with exit status 1.
    """
    if text is None and form not in ("ctm", "json") and out is None:
        raise click.UsageError(f"--format {form} holds one utterance; give --out for a corpus")
    if phones and form in ("srt", "vtt"):
        raise click.UsageError(f"--format {form} holds no phones; leave out --phones")
    encoding = options["encoding"]
    spoken = None if text is None else _script(text, source, encoding, tier)

    from tqdm import tqdm

    from snowfall_like.data.sources.fields import AUDIO_SUFFIXES
    from snowfall_like.recognition.align_corpus import (
        align_intervals,
        alignment_jobs,
        utterance_ids,
    )

    if spoken is None and source.is_file() and source.suffix.lower() in AUDIO_SUFFIXES:
        raise click.UsageError("give the TEXT of this audio file after it")
    stem = click.format_filename(output_formats.stem(source))
    if out and out.exists():
        names = utterance_ids(source, encoding, tier) if text is None else [stem]
        text_file = Path(text) if text and os.path.exists(text) else None
        output_formats.check_writable(out, names, form, [source, text_file, *options.values()])
    recognizer = load_recognizer(exp, **options)
    if spoken is not None:
        try:
            if spoken.is_tiered:
                transcript, skipped = align_intervals(recognizer, source, spoken.cues)
            else:
                transcript, skipped = recognizer.align(source, spoken.text), 0
        except InputError as error:
            raise error if error.path else InputError(str(error), source) from None
        _write(transcript, stem, form, phones, out, source)
        sys.exit(min(skipped, 1))
    aligned = skipped = 0
    jobs = alignment_jobs(recognizer, source, encoding, tier)
    for name, job in tqdm(jobs, unit=" utterances", disable=None):
        try:
            transcript = job()
        except InputError as error:
            logger.warning("skipped %s: %s", name, error)
            skipped += 1
        else:
            _write(transcript, name, form, phones, out)
            aligned += 1
    if not aligned:
        raise InputError("no utterance could be aligned; check the model and the corpus", source)
    if skipped:
        logger.warning("%d of %d utterances were skipped", skipped, skipped + aligned)
        sys.exit(1)


def _script(text: str, audio: Path, encoding: str, tiers: tuple[str, ...]) -> Script:
    # A mistyped file name must not be aligned as if it were the words.
    if not (os.path.exists(text) or split_name(text) or _FILE_NAME.fullmatch(text)):
        return parse_script(text)
    script = read_script(text, encoding, tiers, audio)
    if not script.cues:
        raise InputError("the transcript has no words; give the words that are spoken", text)
    return script


def _write(
    transcript: Transcript,
    name: str,
    form: str,
    phones: bool,
    out: Path | None,
    audio: Path | None = None,
) -> None:
    if transcript.unspoken or transcript.untranscribed:
        missed = sum(len(passage.text.split()) for passage in transcript.unspoken)
        seconds = sum(passage.end - passage.start for passage in transcript.untranscribed)
        logger.info(
            "%s: %d word(s) not found, and %.1f s of speech without text", name, missed, seconds
        )
    content = output_formats.render(form, transcript, name, phones, audio, aligned=True, id=name)
    if out is None:
        click.echo(content, nl=False)
    else:
        output_formats.write(out, name, form, content)
