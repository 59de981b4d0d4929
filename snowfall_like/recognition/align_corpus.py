"""Align every utterance of a prepared set, or of any corpus that `prepare` reads."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Waveform
from snowfall_like.data.prepared import SUMMARY_FILE, PreparedSet
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut, Segment, Utterance
from snowfall_like.decoding.boundaries import FILTERBANK, bands
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.word_times import Heard
from snowfall_like.recognition.model_scores import Scored, model_scores
from snowfall_like.recognition.recognizer import Recognizer

Job = tuple[str, Callable[[], Transcript]]


def alignment_jobs(recognizer: Recognizer, source: Path, encoding: str) -> Iterator[Job]:
    """Each utterance's id, and a call that aligns it or raises InputError.

    Times count from the utterance's own start, also where it is a segment of a longer recording.
    """
    if not (source / SUMMARY_FILE).is_file():
        for utterance in read_source(source, LeftOut(), encoding):
            for segment in utterance.segments:
                yield segment.id, partial(_align_segment, recognizer, utterance, segment)
        return
    for scored in model_scores(recognizer.scorer, PreparedSet(source)):
        yield scored.id, partial(_align_scored, recognizer, scored)


def _align_scored(recognizer: Recognizer, scored: Scored) -> Transcript:
    front_end, frames = recognizer.scorer.front_end, scored.features
    assert frames is not None
    if front_end == Waveform():
        front_end, frames = FILTERBANK, FILTERBANK(frames[:, 0])
    heard = Heard(scored.seconds, bands(frames) if front_end == FILTERBANK else None)
    return recognizer.decoder.align_blocks([scored.log_probs], scored.text, lambda: heard)


def utterance_ids(source: Path, encoding: str) -> Iterator[str]:
    """Those of `alignment_jobs`, without the work."""
    if (source / SUMMARY_FILE).is_file():
        return (name for name, _, _ in PreparedSet(source).supervisions(perturbed=False))
    left_out = LeftOut()
    left_out.is_quiet = True
    return (s.id for found in read_source(source, left_out, encoding) for s in found.segments)


def _align_segment(recognizer: Recognizer, utterance: Utterance, segment: Segment) -> Transcript:
    if segment.text is None:
        raise InputError("has no transcript; add one")
    return recognizer._align_samples(utterance.blocks(segment), segment.text)
