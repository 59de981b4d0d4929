"""Cutting long recordings with loose texts into the utterances in which the two match."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
from tqdm import tqdm

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import join_words
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.transcripts import SUBTITLE_SUFFIXES, split_name
from snowfall_like.data.utterance import UNREADABLE, LeftOut, Segment, Utterance
from snowfall_like.decoding.transcript import Passage, Transcript
from snowfall_like.recognition.recognizer import Recognizer

_LONGEST_SECONDS, _SHORTEST_SECONDS = 15.0, 1.0
_MARGIN_SECONDS = 0.25  # of the pause on each side of an utterance
_PAUSE_SECONDS = 1.0  # a longer one always ends it

_FATES = _KEPT, _UNTRANSCRIBED, _SHORT, _PAUSES, _NO_MATCH = (
    "kept",
    "speech without matching text",
    "matches too short to keep",
    "pauses",
    "text does not match the audio",
)


class Cutter:
    """The `cut` of `prepare`, from a recognizer with `loose` set. Printed, it counts the hours."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._seconds = dict.fromkeys(_FATES, 0.0)

    def __call__(self, corpus: Iterator[Utterance], left_out: LeftOut) -> Iterator[Utterance]:
        for whole, voices in tqdm(
            _recordings(corpus), desc="align", unit=" recordings", disable=None
        ):
            if whole.audio.commands:
                message = "--align-with runs no shell commands; name the audio file itself"
                raise InputError(message, *whole.origin)
            if untranscribed := [each for each in whole.segments if each.text is None]:
                yield whole._replace(segments=untranscribed)
            for segment in (each for each in whole.segments if each.text is not None):
                for number, (kept, voice) in enumerate(self._cut(whole, segment, voices, left_out)):
                    name, start = f"{segment.id}-{number:05d}", whole.start + segment.start
                    times = round(start + kept.start, 3), round(kept.end - kept.start, 3)
                    yield Utterance.whole(
                        name, voice or segment.speaker, kept.text, whole.audio, whole.origin, *times
                    )

    def __str__(self) -> str:
        total = sum(self._seconds.values())
        shares = (f"  {k}: {s / 3600:.3f} ({s / total:.1%})" for k, s in self._seconds.items() if s)
        return "\n".join([f"hours aligned: {total / 3600:.3f}", *shares])

    def _cut(
        self, whole: Utterance, segment: Segment, voices: list[str], left_out: LeftOut
    ) -> list[tuple[Passage, str | None]]:
        """The stretches to keep, and who of `voices`, the speakers of the lines, says each."""
        seconds, where = 0.0, f"{whole.origin}: {segment.id}"

        def samples() -> Iterator[np.ndarray]:
            nonlocal seconds
            for block in whole.blocks(segment):
                seconds += len(block) / SAMPLE_RATE
                yield block

        try:
            transcript = self._recognizer._align_samples(samples(), segment.text or "")
        except InputError as error:
            left_out.add(UNREADABLE if error.path else _NO_MATCH, f"{where}: {error}")
            self._seconds[_NO_MATCH] += 0 if error.path else seconds
            return []
        if voices:
            words = (replace(word, speaker=voices[word.line or 0]) for word in transcript.words)
            transcript = replace(transcript, words=tuple(words))
        kept, starts = [], [word.start for word in transcript.words]
        for stretch in stretches(transcript):
            length = stretch.end - stretch.start
            fate = _SHORT if length < _SHORTEST_SECONDS else _KEPT
            self._seconds[fate if stretch.text else _UNTRANSCRIBED] += length
            seconds -= length
            if stretch.text and fate == _KEPT:
                kept.append((stretch, transcript.words[bisect_left(starts, stretch.start)].speaker))
        self._seconds[_PAUSES] += max(seconds, 0)
        if not kept:
            left_out.add(_SHORT, where)
        return kept


def _recordings(corpus: Iterator[Utterance]) -> Iterator[tuple[Utterance, list[str]]]:
    """With a subtitle file's cues joined again, as their times may be off, and their voices."""

    def subtitle_file(utterance: Utterance) -> str | None:
        _, suffix = split_name(utterance.origin.path) or ("", "")
        return utterance.origin.path if suffix in SUBTITLE_SUFFIXES else None

    for path, group in groupby(corpus, subtitle_file):
        if path is None:
            yield from ((utterance, []) for utterance in group)
            continue
        utterances = list(group)
        cues, first = [each.segments[0] for each in utterances], utterances[0]
        name, text = first.id.rpartition("-")[0], "\n".join(cue.text or "" for cue in cues)
        whole = Utterance.whole(name, None, text, first.audio, first.origin._replace(line=None))
        yield whole, [cue.speaker for cue in cues]


def stretches(transcript: Transcript) -> Iterator[Passage]:
    """All of its speech, cut at each mismatch, turn and long pause, and to fit the limit."""
    words = (Passage(word.word, word.start, word.end) for word in transcript.as_written().words)
    sounds = sorted([*words, *transcript.untranscribed], key=lambda sound: sound.start)
    middles = [0.0, *((a.end + b.start) / 2 for a, b in pairwise(sounds)), transcript.duration]
    # Unspoken words may be ones that the model missed, so they too end a stretch.
    resumed = {passage.end for passage in transcript.unspoken}
    resumed |= {b.start for a, b in pairwise(transcript.words) if a.speaker != b.speaker}
    pauses = [
        b.start - a.end if a.text and b.text and b.start not in resumed else math.inf
        for a, b in pairwise(sounds)
    ] + [math.inf]
    first = 0
    while first < len(sounds):
        start = max(sounds[first].start - _MARGIN_SECONDS, middles[first])
        last, best = first, 0.0
        for place in range(first, len(sounds)):
            if sounds[place].end + _MARGIN_SECONDS - start > _LONGEST_SECONDS:
                break
            if pauses[place] > _PAUSE_SECONDS:
                last = place
                break
            # Of like pauses the later one is better, as it leaves no scrap.
            if (worth := pauses[place] * (place - first)) >= best:
                last, best = place, worth
        end = min(sounds[last].end + _MARGIN_SECONDS, middles[last + 1])
        yield Passage(join_words(sound.text for sound in sounds[first : last + 1]), start, end)
        first = last + 1
