"""The WER of a corpus's utterances when they are joined, in order, into one recording."""

from pathlib import Path

import click
import numpy as np

from snowfall_like import Recognizer
from snowfall_like.base.console import console
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.scoring.wer import score_utterance

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("exp", type=_FOLDER)
@click.argument("source", type=_FOLDER)
def main(exp: Path, source: Path) -> None:
    """Transcribe the corpus SOURCE as one recording, with the model in EXP."""
    blocks: list[np.ndarray] = []
    words: list[str] = []
    for utterance in read_source(source, LeftOut(), "utf-8"):
        for segment in utterance.segments:
            blocks += utterance.blocks(segment)
            words += normalise_text(segment.text or "").split()
    heard = Recognizer.load(exp).transcribe(np.concatenate(blocks), confidence=False)
    click.echo(score_utterance(words, heard.text.split()).kaldi_line())


if __name__ == "__main__":
    with console():
        main(prog_name="local/measure_joined.py")
