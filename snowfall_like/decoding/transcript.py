"""What recognition and alignment return. Times are seconds from the start of the audio."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from snowfall_like.base.letters import join_words

# None from a `Decoder` that was given no `frame_seconds`.
Seconds = float | Any


@dataclass(frozen=True)
class Phone:
    phone: str
    start: Seconds
    end: Seconds
    # From alignment: the network's probability of this phone against all others, from 0 to 1.
    score: float | None = None


@dataclass(frozen=True)
class Word:
    word: str
    start: Seconds
    end: Seconds
    confidence: float | None = None  # from 0 to 1; None where it was not computed
    phones: tuple[Phone, ...] = ()
    # From alignment, the word as the text has it. Of "well-known," WELL has all, and KNOWN "".
    written: str | None = None
    line: int | None = None  # of the aligned text, from 0
    speaker: str | None = None  # from the tiers of an aligned file


@dataclass(frozen=True)
class Passage:
    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Transcript:
    """The words of one utterance, with times and a `duration` in seconds.

    `text` is the words with spaces between them, except in Chinese and Japanese. Each of `words`
    has its `word`, `start`, `end`, `confidence` and `phones`. Each phone has its `phone`, `start`,
    `end` and, after alignment, `score`.
    `complete` is false if the search reached no final state. After loose alignment,
    `unspoken` and `untranscribed` list the passages that did not match.
    """

    words: tuple[Word, ...]
    duration: Seconds
    complete: bool = True  # false if the search reached no final state, or has not ended yet
    # From loose alignment: text that was not found, with the times between its neighbours,
    unspoken: tuple[Passage, ...] = ()
    untranscribed: tuple[Passage, ...] = ()  # and speech for which no text was found

    @classmethod
    def _timed_later(
        cls,
        names: Iterable[str],
        words: Callable[[], tuple[Word, ...]],
        duration: Seconds,
        complete: bool,
    ) -> "Transcript":
        """`words` is called when they are first read, as their times cost more than the search."""
        self = object.__new__(cls)
        vars(self).update(text=join_words(names), _time=words, duration=duration, complete=complete)
        return self

    if not TYPE_CHECKING:  # or any attribute would pass

        def __getattr__(self, name: str) -> Any:
            if name != "words":
                raise AttributeError(f"a Transcript has no {name!r}")
            return vars(self).setdefault(name, self._time())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def text(self) -> str:
        return join_words(word.word for word in self.words)

    def as_written(self) -> "Transcript":
        """A copy whose words have the aligned text's own spelling, case and punctuation."""
        words: list[Word] = []
        for word in self.words:
            if word.written == "":
                words[-1] = replace(words[-1], end=word.end, phones=words[-1].phones + word.phones)
            else:
                words.append(replace(word, word=word.written or word.word))
        return replace(self, words=tuple(words))

    def __str__(self) -> str:
        return self.text


def is_shown(word: str) -> bool:
    """Noises and the unknown word are never written."""
    return word.upper() not in ("", "<UNK>")
