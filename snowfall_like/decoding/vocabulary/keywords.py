"""Keywords in speech.

They are boosted phrases in the model's own graph, so all other speech competes with them as words
of the LM. A loop of tokens would be a weaker rival: it cannot tell INTEREST from INTERESTING.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.vocabulary.word_lists import Lines, NewWords, Vocabulary, read_phrases
from snowfall_like.lang.normalise import normalise_text


class Hit(NamedTuple):
    keyword: str  # as the user wrote it
    start: float
    end: float
    score: float  # the lowest confidence of its words


class Keywords:
    """Those of `lines`, read as a decoder with this `vocabulary` reads them as its boost."""

    def __init__(self, lines: Lines, vocabulary: Vocabulary) -> None:
        self._by_length: defaultdict[int, dict[tuple[str, ...], str]] = defaultdict(dict)
        self._fold, read = vocabulary.lang.lexicon.fold, NewWords(vocabulary).read
        self._turkic = vocabulary.lang.lexicon.turkic
        for phrase in read_phrases(lines):
            if words := read(phrase.text):
                self._by_length[len(words)].setdefault((*map(self._fold, words),), phrase.text)
        self._words = {word for keys in self._by_length.values() for key in keys for word in key}

    def hits(self, transcript: Transcript) -> Iterator[Hit]:
        """In order of their starts. `transcript` has confidences."""
        parts = [(part, word) for word in transcript.words for part in self._parts(word.word)]
        said = tuple(part for part, _ in parts)
        for first in range(len(said)):
            for length, written in self._by_length.items():
                if keyword := written.get(said[first : first + length]):
                    words = [word for _, word in parts[first : first + length]]
                    score = min(word.confidence or 0.0 for word in words)
                    yield Hit(keyword, words[0].start, words[-1].end, score)

    def _parts(self, word: str) -> list[str]:
        """A model may write punctuation too, as in `bird,` and `drawing-room`."""
        is_listed = self._fold(word) in self._words
        return [
            *map(self._fold, [word] if is_listed else normalise_text(word, self._turkic).split())
        ]
