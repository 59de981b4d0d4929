"""Keywords in speech.

They are boosted phrases in the model's own graph, so all other speech competes with them as words
of the LM. A loop of tokens would be a weaker rival: it cannot tell INTEREST from INTERESTING.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from snowfall_like.base.textio import StrPath
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.vocabulary.adapt import read_phrases


class Hit(NamedTuple):
    keyword: str  # as the user wrote it
    start: float
    end: float
    score: float  # the lowest confidence of its words


class Keywords:
    def __init__(self, path: StrPath, encoding: str | None = None) -> None:
        self._by_length: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for words, *_ in read_phrases(path, encoding):
            self._by_length[len(words)].setdefault(" ".join(words).casefold(), " ".join(words))

    def hits(self, transcript: Transcript) -> Iterator[Hit]:
        """In order of their starts. `transcript` has confidences, and had `path` as its boost."""
        for first in range(len(transcript.words)):
            for length, written in self._by_length.items():
                words = transcript.words[first : first + length]
                if keyword := written.get(" ".join(word.word for word in words).casefold()):
                    score = min(word.confidence or 0.0 for word in words)
                    yield Hit(keyword, words[0].start, words[-1].end, score)
