"""Align a file's intervals, or every utterance of a prepared set or of any other corpus."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE, load_audio
from snowfall_like.data.front_end import Waveform
from snowfall_like.data.prepared import SUMMARY_FILE, PreparedSet
from snowfall_like.data.sources import read_source
from snowfall_like.data.transcripts.cue import Cue
from snowfall_like.data.utterance import LeftOut, Segment, Utterance
from snowfall_like.decoding.boundaries import FILTERBANK, bands
from snowfall_like.decoding.transcript import Passage, Transcript, Word
from snowfall_like.decoding.word_times import Heard
from snowfall_like.recognition.model_scores import Scored, model_scores
from snowfall_like.recognition.recognizer import Recognizer

logger = logging.getLogger(__name__)

Job = tuple[str, Callable[[], Transcript]]


def align_intervals(recognizer: Recognizer, audio: Path, cues: list[Cue]) -> tuple[Transcript, int]:
    """Each cue within its own times, and how many were skipped because they did not fit.

    So speakers may overlap, and speech that nobody has transcribed does no harm.
    """
    samples, skipped = load_audio(audio), 0
    seconds = len(samples) / SAMPLE_RATE
    words: list[Word] = []
    unspoken: list[Passage] = []
    untranscribed: list[Passage] = []
    for line, cue in enumerate(cues):
        start, end = cue.start or 0.0, seconds if cue.end is None else cue.end
        part = samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
        try:
            found = recognizer.align(part, cue.text)
        except InputError as error:
            if (skipped := skipped + 1) == len(cues):
                raise
            logger.warning("skipped the interval at %g s: %s", start, error)
            unspoken.append(Passage(cue.text, start, end))
            continue
        for word in found.words:
            phones = tuple(_later(phone, start) for phone in word.phones)
            words.append(
                replace(_later(word, start), phones=phones, line=line, speaker=cue.speaker)
            )
        unspoken += (_later(passage, start) for passage in found.unspoken)
        untranscribed += (_later(passage, start) for passage in found.untranscribed)
    return Transcript(tuple(words), seconds, True, tuple(unspoken), tuple(untranscribed)), skipped


def _later(timed: Any, seconds: float) -> Any:
    return replace(timed, start=round(timed.start + seconds, 3), end=round(timed.end + seconds, 3))


def alignment_jobs(
    recognizer: Recognizer, source: Path, encoding: str, tiers: tuple[str, ...]
) -> Iterator[Job]:
    """Each utterance's id, and a call that aligns it or raises InputError.

    Times count from the utterance's own start, also where it is a segment of a longer recording.
    """
    if not (source / SUMMARY_FILE).is_file():
        for utterance in read_source(source, LeftOut(), encoding, tiers):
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


def utterance_ids(source: Path, encoding: str, tiers: tuple[str, ...]) -> Iterator[str]:
    """Those of `alignment_jobs`, without the work."""
    if (source / SUMMARY_FILE).is_file():
        return (name for name, _, _ in PreparedSet(source).supervisions(perturbed=False))
    left_out = LeftOut()
    left_out.is_quiet = True
    corpus = read_source(source, left_out, encoding, tiers)
    return (segment.id for found in corpus for segment in found.segments)


def _align_segment(recognizer: Recognizer, utterance: Utterance, segment: Segment) -> Transcript:
    if segment.text is None:
        raise InputError("has no transcript; add one")
    return recognizer._align_samples(utterance.blocks(segment), segment.text)
