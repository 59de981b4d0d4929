"""Dividing a transcript into subtitles."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from snowfall_like.base.letters import join_words
from snowfall_like.decoding.transcript import Transcript, Word

Interval = tuple[float, float, str]
# Usual limits of a one-line subtitle, where a Chinese character counts twice.
_WIDTH, _SECONDS = 42, 6.0
_WIDEST_OWN_LINE = 3 * _WIDTH  # a wider line of the text is a paragraph, and no subtitle
# A pause that is worth a new one. After the end of a sentence a shorter one will do, which keeps
# "Mr." with his name.
_PAUSE_SECONDS, _SENTENCE_PAUSE_SECONDS = 0.7, 0.2
_SENTENCE_END, _SURE_END, _CLAUSE_END = (
    re.compile(rf"[{marks}]\W*$") for marks in (".?!…", "。？！", ",;:?!，、；：")
)
_PUNCTUATION_SECONDS = 0.3  # the pause that is as good a place to divide as a comma is


def cues(transcript: Transcript) -> list[Interval]:
    """An aligned text of several lines keeps them. Others are cut at pauses, and then to fit."""
    lines = [list(words) for _, words in groupby(transcript.words, lambda word: word.line)]
    parts: list[Sequence[Word]] = []
    for line in lines:
        if lines[1:] and _width(line) <= _WIDEST_OWN_LINE:
            parts.append(line)
        else:
            parts += (part for phrase in _phrases(line) for part in _fitted(phrase))
    return [(part[0].start, part[-1].end, join_words(w.word for w in part)) for part in parts]


def _phrases(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    first = 0
    for place in range(1, len(words)):
        last = words[place - 1]
        pause = _SENTENCE_PAUSE_SECONDS if _SENTENCE_END.search(last.word) else _PAUSE_SECONDS
        if words[place].start - last.end >= pause or _SURE_END.search(last.word):
            yield words[first:place]
            first = place
    yield words[first:]


def _fitted(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Halved at the best place near the middle, so that no word is left over alone."""
    if len(words) == 1 or (_width(words) <= _WIDTH and words[-1].end - words[0].start <= _SECONDS):
        yield words
        return

    def worth(place: int) -> float:
        last = words[place - 1]
        pause = (
            words[place].start
            - last.end
            + _PUNCTUATION_SECONDS * bool(_CLAUSE_END.search(last.word))
        )
        return pause - abs(place / len(words) - 0.5)

    place = max(range(1, len(words)), key=worth)
    yield from _fitted(words[:place])
    yield from _fitted(words[place:])


def _width(words: Sequence[Word]) -> int:
    text = join_words(word.word for word in words)
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)
