"""Align every utterance of a prepared set, or of any corpus that `prepare` reads."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import audio_blocks
from snowfall_like.data.prepared import SUMMARY_FILE, PreparedSet
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut, Segment, Utterance
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.recognition.recognizer import Recognizer

Job = tuple[str, Callable[[], Transcript]]


def alignment_jobs(recognizer: Recognizer, source: Path) -> Iterator[Job]:
    """Each utterance's id, and a call that aligns it or raises InputError.

    Times count from the utterance's own start, also where it is a segment of a longer recording.
    """
    if not (source / SUMMARY_FILE).is_file():
        for utterance in read_source(source, LeftOut()):
            for segment in utterance.segments:
                yield segment.id, partial(_align_segment, recognizer, utterance, segment)
        return
    prepared = PreparedSet(source)
    for record in map(prepared.record, range(len(prepared))):
        labels = prepared.labels(record)
        if labels.speed == 1.0:
            features = prepared.features(record).astype(np.float32)
            for name, _, text, start, length in labels.supervisions:
                yield name, partial(recognizer._align_features, features[start:][:length], text)


def _align_segment(recognizer: Recognizer, utterance: Utterance, segment: Segment) -> Transcript:
    audio = utterance.audio
    if audio.is_command or audio.speed != 1:
        raise InputError("its audio is not a plain file; run `prepare`, and align that folder")
    if segment.text is None:
        raise InputError("has no transcript; add one")
    duration = segment.duration
    if duration is None and utterance.duration is not None:
        duration = utterance.duration - segment.start
    blocks = audio_blocks(audio.source, utterance.start + segment.start, duration, audio.channel)
    return recognizer._align_samples(blocks, segment.text)
