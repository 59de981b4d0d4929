"""`snowfall-like transcribe`."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from snowfall_like.base.errors import InputError
from snowfall_like.recognition import output_formats

if TYPE_CHECKING:
    import numpy as np

    from snowfall_like.recognition.recognizer import Recognizer

logger = logging.getLogger(__name__)

_PATH = click.Path(path_type=Path, readable=False)
_CHUNK_BYTES = 5120  # 160 ms


@click.command("transcribe")
@click.argument("exp", type=_PATH)
@click.argument("audio", type=_PATH, nargs=-1)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "ctm", "srt"]),
    default="text",
    show_default=True,
    help="text and json print one line a file; json and ctm have times and confidences.",
)
@click.option("--stream", is_flag=True, help="Read 16 kHz 16-bit mono PCM from standard input.")
@click.option("--words", type=_PATH, help="New words, one a line, each perhaps with its phones.")
@click.option("--boost", type=_PATH, help="Phrases to favour, one a line.")
@click.option("--rescore-lm", type=_PATH, help="A larger ARPA language model for rescoring.")
@click.option("--neural-lm", metavar="NAME", help="A Hugging Face causal LM: its name or folder.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="A setting, such as lm_scale=0.8."
)
def command(
    exp: Path,
    audio: tuple[Path, ...],
    form: str,
    stream: bool,
    settings: tuple[str, ...],
    **options: Any,
) -> None:
    """Turn AUDIO files into words with the model in EXP.

    A file that cannot be read is named and skipped, and the exit status is then 1.
    """
    if stream == bool(audio):
        raise click.UsageError("give either AUDIO files or --stream")
    if stream and form not in ("text", "json"):
        raise click.UsageError("--stream prints text or json")

    from snowfall_like.base.config import read_settings
    from snowfall_like.recognition.recognizer import Recognizer

    # `--set words=F` is then the same as `--words F`, and not a clash of keywords.
    recognizer = Recognizer.load(exp, **options | read_settings(None, settings))
    if stream:
        _stream(recognizer, form)
        return
    skipped = 0
    for path in audio:
        try:
            transcript = recognizer.transcribe(path, confidence=form in ("json", "ctm"))
        except InputError as error:
            # A fault of the model or the graph would come again with every file.
            if len(audio) == 1 or error.path != path:
                raise
            logger.warning("skipped %s", error)
            skipped += 1
            continue
        name = click.format_filename(path)
        match form:
            case "text":
                click.echo(transcript.text)
            case "json":
                click.echo(output_formats.json_line(transcript, file=name), nl=False)
            case "ctm":
                click.echo(output_formats.ctm(transcript, Path(name).stem), nl=False)
            case "srt":
                click.echo(output_formats.srt(transcript), nl=False)
    if skipped == len(audio):
        raise InputError(f"none of the {skipped} files could be read; see the warnings above")
    if skipped:
        logger.warning("%d of %d files were skipped", skipped, len(audio))
        sys.exit(1)


def _stream(recognizer: "Recognizer", form: str) -> None:
    for final, transcript in recognizer.stream(_standard_input(), confidence=form == "json"):
        if form == "json":
            click.echo(output_formats.json_line(transcript, final=final), nl=False)
        else:
            click.echo(f"{'final' if final else 'partial'}: {transcript.text}")


def _standard_input() -> Iterator["np.ndarray"]:
    import numpy as np

    # A buffered read returns less than it was asked for only at the end of the input.
    while chunk := sys.stdin.buffer.read(_CHUNK_BYTES):
        yield np.frombuffer(chunk, "<i2", count=len(chunk) // 2)
