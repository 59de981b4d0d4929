"""From a path of tokens, one a frame, to the frames and times of its words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.search import BestPath
from snowfall_like.decoding.transcript import Phone, Word
from snowfall_like.graphs.lang_dir import Lang
from snowfall_like.lang.lexicon import Pronunciation

# The ways to say each word of a sentence.
Spellings = Sequence[Sequence[Pronunciation]]


class Span(NamedTuple):
    """A word in frames: where each of its tokens begins, and one past the last one's frames."""

    word: str
    tokens: tuple[int, ...]
    onsets: tuple[int, ...]
    end: int
    confidence: float | None = None

    @property
    def start(self) -> int:
        return self.onsets[0]

    def shifted(self, frames: int) -> "Span":
        onsets = tuple(onset + frames for onset in self.onsets)
        return self._replace(onsets=onsets, end=self.end + frames)


def path_spans(path: BestPath, lang: Lang) -> list[Span]:
    """Of a path through `lang`'s own graph."""
    words = [lang.words[word] for word in path.words]
    return word_spans(path, words, [*map(lang.pronunciations, words)], lang.separator)


def word_spans(
    path: BestPath, words: Sequence[str], spellings: Spellings, separator: int
) -> list[Span]:
    """Share the path's tokens among `words`, each of which has one of its `spellings`.

    The graph marks where a word ends but not where it begins, so the lexicon has to say. Tokens
    that are left over at the end belong to a word that is still being spoken.
    """
    onsets = np.flatnonzero(path.onsets & (path.tokens != separator)).tolist()
    tokens = tuple(path.tokens[onsets].tolist())
    # For each word: the places in `tokens` where it can end, and where it then began.
    reached: list[dict[int, int]] = [{0: 0}]
    for options in spellings[: len(words)]:
        bare = [tuple(token for token in option if token != separator) for option, _ in options]
        reached.append(
            {
                place + len(option): place
                for place in reached[-1]
                for option in bare
                if option and tokens[place : place + len(option)] == option
            }
        )
    stops = np.append(np.flatnonzero(path.onsets | (path.tokens == 0)), len(path.tokens))
    spans, after = [], max(reached[-1])
    for word, beginnings in zip(reversed(words), reversed(reached), strict=False):
        first = beginnings[after]
        end = int(stops[np.searchsorted(stops, onsets[after - 1], side="right")])
        spans.append(Span(word, tokens[first:after], tuple(onsets[first:after]), end))
        after = first
    return spans[::-1]


def onset_time(frame: int, frame_seconds: float, config: DecodeConfig) -> float:
    """When the sound of a token that begins on `frame` began."""
    lag = min(config.onset_lag_seconds, frame * frame_seconds / 2)
    return round(frame * frame_seconds - lag, 3)


def timed_words(
    spans: Sequence[Span],
    token_names: Sequence[str],
    frame_seconds: float,
    limit: float,
    config: DecodeConfig,
) -> tuple[Word, ...]:
    """Words that do not overlap and end by `limit` seconds. A word's phones fill it."""

    def seconds(frame: int) -> float:
        return onset_time(frame, frame_seconds, config)

    words = []
    for index, span in enumerate(spans):
        following = seconds(spans[index + 1].start) if index + 1 < len(spans) else limit
        end = round(min(seconds(span.end) + config.hold_seconds, following), 3)
        times = [*map(seconds, span.onsets), end]
        phones = tuple(
            Phone(token_names[token], *times[place : place + 2])
            for place, token in enumerate(span.tokens)
        )
        words.append(Word(span.word, times[0], end, span.confidence, phones))
    return tuple(words)
