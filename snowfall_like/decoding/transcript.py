"""What recognition and alignment return. Times are seconds from the start of the audio."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Phone:
    phone: str
    start: float
    end: float


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    confidence: float | None = None  # from 0 to 1; None where it was not computed
    phones: tuple[Phone, ...] = ()


@dataclass(frozen=True)
class Transcript:
    words: tuple[Word, ...]
    duration: float
    complete: bool = True  # false if the search reached no final state, or has not ended yet

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def __str__(self) -> str:
        return self.text
