"""`snowfall-like transcribe` and `find`."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from snowfall_like.base.errors import InputError
from snowfall_like.cli.options import INPUT, load_recognizer, recognizer_options, together
from snowfall_like.recognition import output_formats

if TYPE_CHECKING:
    from snowfall_like.decoding.transcript import Transcript
    from snowfall_like.recognition.recognizer import Recognizer

logger = logging.getLogger(__name__)

_rescoring_options = together(
    click.option("--method", metavar="NAME", help="As for `decode`.  [default: the model's own]"),
    click.option("--lang", type=INPUT, help="Decode with this lang folder, not the model's own."),
    click.option("--rescore-lm", type=INPUT, help="A larger ARPA model for rescoring."),
    click.option("--neural-lm", metavar="NAME", help="From `lm train-neural`, or Hugging Face."),
)


@click.command("transcribe")
@click.argument("exp", type=INPUT)
@click.argument("audio", type=INPUT, nargs=-1)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", *output_formats.FORMATS], case_sensitive=False),
    default="text",
    show_default=True,
    help="text and json print one line a file; json and ctm have times and confidences.",
)
@click.option("--out", type=INPUT, help="Write one file a recording in this folder.")
@click.option("--stream", is_flag=True, help="Read a WAV, or 16 kHz 16-bit mono PCM, from stdin.")
@click.option("--boost", type=INPUT, help="Phrases to favour, one a line.")
@click.option("--grammar", type=INPUT, help="The only phrases to recognise: one a line, or JSGF.")
@_rescoring_options
@recognizer_options
def command(
    exp: Path, audio: tuple[Path, ...], form: str, out: Path | None, stream: bool, **options: Any
) -> None:
    """Turn AUDIO files into words with EXP, a model folder or a hub name. - is standard input.

    A file that cannot be read is named and skipped, and the exit status is then 1.
    """
    if stream == bool(audio):
        raise click.UsageError("give either AUDIO files or --stream")
    if stream and form not in ("text", "json"):
        raise click.UsageError("--stream prints text or json")
    if stream and out:
        raise click.UsageError("--stream prints its lines; leave out --out")
    if audio[1:] and form not in ("text", "json", "ctm") and out is None:
        raise click.UsageError(f"--format {form} holds one recording; give --out for several")
    distinct = output_formats.distinct_names(audio)
    names = {path: click.format_filename(name) for path, name in distinct.items()}
    if out:
        output_formats.check_writable(out, names.values(), form, [*audio, *options.values()])
    recognizer = load_recognizer(exp, **options)
    if stream:
        _stream(recognizer, form)
        return
    for path, transcript in _transcripts(recognizer, audio, form in ("json", "ctm")):
        name = names[path]
        content = output_formats.render(
            form, transcript, name, audio=path, file=click.format_filename(path)
        )
        if out is None:
            click.echo(content, nl=False)
        else:
            output_formats.write(out, name, form, content)


@click.command("find", context_settings={"show_default": True})
@click.argument("exp", type=INPUT)
@click.argument("audio", type=INPUT, nargs=-1, required=True)
@click.option("--keywords", type=INPUT, required=True, help="Words or phrases, one a line.")
@click.option(
    "--threshold", type=click.FloatRange(0, 1), default=0.5, help="The lowest score to print."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a hit.")
@_rescoring_options
@recognizer_options
def find(
    exp: Path,
    audio: tuple[Path, ...],
    keywords: Path,
    threshold: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Find keywords in AUDIO files with EXP, a model folder or a hub name.

    Each hit is a line of FILE, START, END, SCORE and KEYWORD, with tabs between them. A file that
    cannot be read is named and skipped, and the exit status is then 1.
    """
    from snowfall_like.decoding.vocabulary.keywords import Keywords
    from snowfall_like.decoding.vocabulary.word_lists import Vocabulary, list_lines

    lines = list_lines(keywords, "boost", options["encoding"])
    recognizer = load_recognizer(exp, boost=keywords, **options)
    wanted = Keywords(lines, Vocabulary(recognizer.decoder.lang))
    for path, transcript in _transcripts(recognizer, audio, True):
        name = click.format_filename(path)
        for hit in (hit for hit in wanted.hits(transcript) if hit.score >= threshold):
            if as_json:
                head = {"format_version": output_formats.FORMAT_VERSION, "file": name}
                click.echo(json.dumps(head | hit._asdict(), ensure_ascii=False))
            else:
                click.echo(
                    f"{name}\t{hit.start:.2f}\t{hit.end:.2f}\t{hit.score:.3f}\t{hit.keyword}"
                )


def _transcripts(
    recognizer: "Recognizer", audio: Sequence[Path], confidence: bool
) -> Iterator[tuple[Path, "Transcript"]]:
    """Each file and its words. If any file was skipped, the program exits after the last."""
    skipped = 0
    for path in audio:
        try:
            yield path, recognizer.transcribe(path, confidence=confidence)
        except InputError as error:
            # A fault of the model or the graph would come again with every file.
            if len(audio) == 1 or error.path != path:
                raise
            logger.warning("skipped %s", error)
            skipped += 1
    if skipped == len(audio):
        raise InputError(f"none of the {skipped} files could be read; see the warnings above")
    if skipped:
        logger.warning("%d of %d files were skipped", skipped, len(audio))
        sys.exit(1)


def _stream(recognizer: "Recognizer", form: str) -> None:
    from snowfall_like.data.audio import live_blocks

    for final, transcript in recognizer.stream(
        live_blocks(sys.stdin.buffer), confidence=form == "json"
    ):
        if form == "json":
            click.echo(output_formats.json_line(transcript, final=final), nl=False)
        else:
            click.echo(f"{'final' if final else 'partial'}: {transcript.text}")
