"""What a recipe prints at its end."""

import logging
from dataclasses import replace
from pathlib import Path

from snowfall_like.scoring.run_results import (
    Decoding,
    read_decoding,
    read_run_curves,
    read_tuning,
    read_vocabulary,
)
from snowfall_like.scoring.verdict import failure

logger = logging.getLogger(__name__)

NOTHING_LEARNT = 3  # the exit status


def print_result(out: Path, folder: Path, name: str, is_headline: bool) -> None:
    """Print the line of the set `name`, which was decoded into `folder` of the recipe's `out`.

    The headline leaves out what the decoder was tuned on, and fails if the model is no better
    than a guess.
    """
    whole = shown = read_decoding(folder, name)
    tuning, vocabulary = read_tuning(out), read_vocabulary(out)
    if tuning and whole.includes(tuning):
        shown = replace(whole, name=f"{name}, tuning part included")
        if is_headline and (rest := whole.without(tuning)):
            logger.info("%s", _line(shown, vocabulary))
            shown = rest
    print(_line(shown, vocabulary))
    if is_headline and (problem := failure(whole, read_run_curves(out), vocabulary)):
        print(problem)
        raise SystemExit(NOTHING_LEARNT)


def _line(decoding: Decoding, vocabulary: set[str]) -> str:
    notes = "; ".join([decoding.name, *decoding.remarks(vocabulary)])
    tokens = " (tokens, not words)" if decoding.unit == "token" else ""
    return f"{decoding.total.kaldi_line(decoding.unit)}{tokens} {notes}"
