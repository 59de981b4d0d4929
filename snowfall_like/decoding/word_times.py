"""From a path of tokens, one a frame, to the frames and times of its words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from snowfall_like.decoding.decode_config import AlignConfig
from snowfall_like.decoding.search import BestPath
from snowfall_like.decoding.transcript import Phone, Word
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.open_vocabulary import SPELT, spelt_word


class Span(NamedTuple):
    """A word in frames: where each of its tokens begins, and one past the last one's frames."""

    word: str
    tokens: tuple[int, ...]
    onsets: tuple[int, ...]
    end: int
    confidence: float | None = None
    written: str | None = None

    @property
    def start(self) -> int:
        return self.onsets[0]

    def shifted(self, frames: int) -> "Span":
        onsets = tuple(onset + frames for onset in self.onsets)
        return self._replace(onsets=onsets, end=self.end + frames)


def word_spans(path: BestPath, words: Sequence[str], lang: Lang) -> list[Span]:
    """Share the path's tokens among `words`, the names of its first words.

    A word's label is on its last token, so it has the tokens since the label before. Those after
    the last label belong to a word that is still being spoken.
    """
    begins = path.onsets & (path.tokens != lang.separator)
    begins[path.word_frames] = True
    frames = np.flatnonzero(begins)
    onsets, tokens = tuple(frames.tolist()), tuple(path.tokens[frames].tolist())
    bounds = [0, *frames.searchsorted(path.word_frames, "right").tolist()]
    stops = np.flatnonzero(np.append(path.onsets | (path.tokens == 0), True))
    ends = stops[stops.searchsorted(path.word_frames, "right")].tolist()
    spans = []
    for word, first, after, end in zip(words, bounds, bounds[1:], ends, strict=False):
        own = tokens[first:after]
        text = spelt_word([lang.tokens[t] for t in own], lang.words) if word == SPELT else word
        spans.append(Span(text, own, onsets[first:after], end))
    return spans


def onset_times(frames: ArrayLike, frame_seconds: float, config: AlignConfig) -> np.ndarray:
    """When the sound of a token that begins on each of `frames` began."""
    seconds = np.multiply(frames, frame_seconds)
    return (seconds - np.minimum(config.onset_lag_seconds, seconds / 2)).round(3)


def timed_words(
    spans: Sequence[Span],
    token_names: Sequence[str],
    frame_seconds: float,
    limit: float,
    config: AlignConfig,
) -> tuple[Word, ...]:
    """Words that do not overlap and end by `limit` seconds. A word's phones fill it."""
    # Each word's onsets, and then its end.
    frames = [frame for span in spans for frame in (*span.onsets, span.end)]
    times = np.append(onset_times(frames, frame_seconds, config), limit)
    ends = np.cumsum([len(span.onsets) + 1 for span in spans], dtype=int) - 1
    times[ends] = np.minimum(times[ends] + config.hold_seconds, times[ends + 1]).round(3)
    words, seconds, first = [], times.tolist(), 0
    for span, end in zip(spans, ends.tolist(), strict=True):
        names = [token_names[token] for token in span.tokens]
        phones = tuple(map(Phone, names, seconds[first:end], seconds[first + 1 : end + 1]))
        edges = seconds[first], seconds[end]
        words.append(Word(span.word, *edges, span.confidence, phones, span.written))
        first = end + 1
    return tuple(words)
