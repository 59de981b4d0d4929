"""From a path of tokens, one a frame, to the frames and times of its words."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from snowfall_like.decoding.boundaries import around_pauses, between_spikes
from snowfall_like.decoding.decode_config import AlignConfig
from snowfall_like.decoding.search import BestPath
from snowfall_like.decoding.transcript import Phone, Word
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.open_vocabulary import SPELT, spelt_word
from snowfall_like.lang.spelling import WORD_START

_SHORTEST_SECONDS = 0.005


class Heard(NamedTuple):
    """What is known of the audio: its length, and perhaps its `boundaries.bands`."""

    seconds: float
    sound: np.ndarray | None = None


class Span(NamedTuple):
    """A word in frames: where each of its tokens begins, and one past the last one's frames."""

    word: str
    tokens: tuple[int, ...]
    onsets: tuple[int, ...]
    end: int
    confidence: float | None = None
    written: str | None = None
    line: int | None = None
    # From `with_posteriors`: each token's first and end frame, counted from `start`, and its score.
    spikes: tuple[tuple[float, float], ...] = ()
    scores: tuple[float | None, ...] = ()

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
    named = zip(word_texts(path, words, lang), bounds, bounds[1:], ends, strict=False)
    return [
        Span(text, tokens[first:after], onsets[first:after], end)
        for text, first, after, end in named
    ]


def word_texts(path: BestPath, words: Sequence[str], lang: Lang) -> list[str]:
    """`words`, with the text of each that the path spells out."""
    names = list(words)
    for place in (place for place, word in enumerate(words) if word == SPELT):
        first = path.word_frames[place - 1] + 1 if place else 0
        frames = slice(first, path.word_frames[place] + 1)
        tokens = path.tokens[frames][path.onsets[frames]].tolist()
        names[place] = spelt_word(
            [lang.tokens[t] for t in tokens if t != lang.separator], lang.case, lang.lexicon.turkic
        )
    return names


def onset_times(frames: ArrayLike, frame_seconds: float, config: AlignConfig) -> np.ndarray:
    """When the sound of a token that begins on each of `frames` began."""
    seconds = np.multiply(frames, frame_seconds)
    return (seconds - np.minimum(config.onset_lag_seconds, seconds / 2)).round(3)


def with_posteriors(
    spans: Sequence[Span], path: BestPath, log_probs: np.ndarray, scored: bool = False
) -> list[Span]:
    """Move each token towards the neighbouring frame that holds some of its probability.

    If `scored`, a token also gets its share of all but the blank's probability, on the best of its
    frames. One that (T, V) `log_probs` has no column for fits any sound, and gets neither.
    """
    spans = with_spikes(spans, path, spike_shifts(log_probs, path.tokens, path.onsets))
    if not scored:
        return spans
    firsts, ends = _token_frames(spans, path)

    def score(first: int, end: int) -> float | None:
        if (token := path.tokens[first]) >= log_probs.shape[1]:
            return None
        rivals = np.logaddexp.reduce(log_probs[first:end, 1:], axis=1)
        return float(np.exp((log_probs[first:end, token] - rivals).max()))

    scores = map(score, firsts, ends)
    return [span._replace(scores=tuple(islice(scores, len(span.onsets)))) for span in spans]


def with_spikes(spans: Sequence[Span], path: BestPath, shifts: np.ndarray) -> list[Span]:
    """`with_posteriors` with no scores, from the path's `spike_shifts`."""
    firsts, ends = _token_frames(spans, path)
    starts = np.repeat([span.start for span in spans], [len(span.onsets) for span in spans])
    spikes = map(tuple, (np.stack([firsts, ends], 1) + (shifts[firsts] - starts)[:, None]).tolist())
    return [span._replace(spikes=tuple(islice(spikes, len(span.onsets)))) for span in spans]


@njit(cache=True, nogil=True, fastmath=True)
def spike_shifts(log_probs: np.ndarray, tokens: np.ndarray, onsets: np.ndarray) -> np.ndarray:
    """How far a token that begins on each frame moves, from -1 to 1."""
    shifts, end = np.zeros(len(tokens)), len(tokens)
    for first in range(len(tokens) - 1, -1, -1):
        if onsets[first] and tokens[first] < log_probs.shape[1]:
            moment, total = 0.0, 1e-6
            for side, frame in enumerate((first - 1, first, end)):
                if 0 <= frame < len(log_probs):
                    top = log_probs[frame, 0]
                    for token in range(log_probs.shape[1]):
                        top = max(top, log_probs[frame, token])
                    share = np.exp(log_probs[frame, tokens[first]] - top)
                    moment, total = moment + (side - 1) * share, total + share
            shifts[first] = moment / total
        if onsets[first] or not tokens[first]:
            end = first
    return shifts


def _token_frames(spans: Sequence[Span], path: BestPath) -> tuple[np.ndarray, np.ndarray]:
    """The first frame of each token of `spans`, and one past its last."""
    firsts = np.array([onset for span in spans for onset in span.onsets], int)
    stops = np.flatnonzero(np.append(path.onsets | (path.tokens == 0), True))
    return firsts, stops[stops.searchsorted(firsts, "right")]


def timed_words(
    spans: Sequence[Span],
    token_names: Sequence[str],
    frame_seconds: float,
    heard: Heard,
    config: AlignConfig,
) -> tuple[Word, ...]:
    """Words that do not overlap and lie within the audio. A word's phones fill it."""
    if not spans:
        return ()
    spans = [_sounding(span, token_names) for span in spans]
    frames = np.array([(s.start + a, s.start + b) for s in spans for a, b in _spikes(s)])
    lasts = np.cumsum([len(span.onsets) for span in spans]) - 1
    firsts = np.append(0, lasts[:-1] + 1)
    starts = onset_times(frames[:, 0], frame_seconds, config)
    ends = onset_times(frames[lasts, 1], frame_seconds, config) + config.hold_seconds
    ends = np.minimum(ends, np.append(starts[firsts[1:]], heard.seconds))
    if heard.sound is not None and len(heard.sound):
        spikes = frames * frame_seconds
        joins = between_spikes(spikes, heard.sound, config.onset_lag_seconds)
        gaps = np.append(0, spikes[lasts, 1]), np.append(spikes[firsts, 0], heard.seconds)
        rough = np.append(0, ends), np.append(starts[firsts], heard.seconds)
        edges = around_pauses(np.stack(gaps, 1), np.stack(rough, 1), joins[lasts[:-1]], heard.sound)
        starts[1:], starts[firsts], ends = joins, edges[:-1, 1], edges[1:, 0]

    # Each word's phones' starts, and then its end. Every phone keeps a little time.
    times = np.insert(starts, lasts + 1, ends)
    least = _SHORTEST_SECONDS * np.insert(np.arange(len(starts)), lasts + 1, lasts + 1)
    latest = max(heard.seconds - least[-1], 0)
    times = np.maximum.accumulate((times - least).clip(0, latest)) + least
    words, seconds = [], iter(np.minimum(times, heard.seconds).round(3).tolist())
    for span in spans:
        own = list(islice(seconds, len(span.tokens) + 1))
        names = [token_names[token] for token in span.tokens]
        phones = tuple(map(Phone, names, own, own[1:], span.scores or [None] * len(names)))
        place = span.written, span.line
        words.append(Word(span.word, own[0], own[-1], span.confidence, phones, *place))
    return tuple(words)


def _spikes(span: Span) -> Iterable[tuple[float, float]]:
    return span.spikes or pairwise(frame - span.start for frame in (*span.onsets, span.end))


def _sounding(span: Span, token_names: Sequence[str]) -> Span:
    """Without a bare mark of the word's start, which a network may put anywhere before the word."""
    if len(span.tokens) < 2 or token_names[span.tokens[0]] != WORD_START:
        return span
    later = span.onsets[1] - span.start
    return span._replace(
        tokens=span.tokens[1:],
        onsets=span.onsets[1:],
        spikes=tuple((first - later, end - later) for first, end in span.spikes[1:]),
        scores=span.scores[1:],
    )
