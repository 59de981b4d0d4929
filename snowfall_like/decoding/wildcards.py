"""Aligning a word whose tokens are not known, such as 1904: it takes what the network hears there.

Two more columns of scores stand for "the token that the network hears", one for the odd ones and
one for the even ones. A path through them therefore takes an arc for each token heard, and a chain
of arcs bounds how much speech the word can be. Where the network hears nothing, they are as
unlikely as its best token. The unknown word's own token is of no use: models hardly ever emit it.

Two wildcards in a row share the speech by their lengths, as each token costs a little more than the
last. They part at a pause if there is one: a token after it is cheaper in a third column, which
only a word's first arc reads.
"""

from collections.abc import Sequence

import numpy as np

from snowfall_like.decoding.frame_scores import LOG_ZERO
from snowfall_like.decoding.search import BestPath
from snowfall_like.decoding.text_words import TextWord
from snowfall_like.decoding.word_times import Span
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lm.tags import is_tag

# Source, destination, token, score and word. State n is the boundary after the first n words.
Arc = tuple[int, int, int, float, int]
_HELD_SECONDS = 0.2  # a token that lasts longer counts again
_OWN_TOKENS_BONUS = 3.0  # for a word that has tokens, and is a wildcard too
_MOST_ARCS = 200
_LAST_TOKEN_COST, _PAUSE_COST, _PARTING_SECONDS = 0.1, 2.0, 0.2
COLUMNS = 3
# `TextWord.letters` is generous, so these are less than a letter's usual time.
_LETTER_SECONDS, _LEAST_SECONDS = 0.045, 1.2
_PAUSE_SHARE, _LEAST_PAUSE_SECONDS = 0.2, 0.4
_STRAY_TOKENS = 3
# A word this long was not said if the tokens heard have less text: three letters, or one Chinese
# character. A token or two may be its neighbours'.
_AUDIBLE_LETTERS, _LEAST_BYTES = 24, 3


def heard_columns(scores: np.ndarray, separator: int, frame_seconds: float) -> np.ndarray:
    """(T, COLUMNS) from (T, V)."""
    best, frames = scores.argmax(axis=1), np.arange(len(scores))
    is_speech = (best != 0) & (best != separator)
    begun = np.maximum.accumulate(np.where(np.diff(best, prepend=0) != 0, frames, 0))
    counts = np.cumsum(
        is_speech & ((frames - begun) % max(round(_HELD_SECONDS / frame_seconds), 1) == 0)
    )
    sounds = np.ones(scores.shape[1], bool)
    sounds[[0, separator]] = False
    heard = scores.max(axis=1, where=sounds, initial=LOG_ZERO)[:, None].repeat(COLUMNS, axis=1)
    heard[is_speech, counts[is_speech] % 2] = LOG_ZERO
    last_speech = np.maximum.accumulate(np.where(is_speech, frames, 0))
    resumes = is_speech & ((begun - last_speech[begun - 1]) * frame_seconds > _PARTING_SECONDS)
    heard[~resumes, 2] = LOG_ZERO
    heard[resumes & (frames == begun), :2] -= _PAUSE_COST
    return heard


def wildcard_arcs(words: Sequence[TextWord], lang: Lang, token_cost: float = 0.0) -> list[Arc]:
    """A chain for each of `words` that has `letters`. Its states follow those of the boundaries."""
    arcs: list[Arc] = []
    column, free = len(lang.tokens), len(words) + 1
    for number, word in enumerate(words, 1):
        size = min(word.letters, _MOST_ARCS)
        chain = [number - 1, *range(free, free + size - 1)] if size else []
        free += len(chain[1:])
        fewest = 0 if is_tag(word.word) else min(len(word.word) // 2, size - 1)
        for place, state in enumerate(chain):
            score = -token_cost - _LAST_TOKEN_COST * place / size
            for label in range(column, column + COLUMNS - bool(place)):
                if place + 1 < size:
                    arcs.append((state, chain[place + 1], label, score, 0))
                if place + 1 >= fewest:
                    arcs.append(
                        (state, number, label, score - _OWN_TOKENS_BONUS * word.known, number)
                    )
        arcs += [(state, state, lang.separator, 0.0, 0) for state in chain[1:] if lang.separator]
    return arcs


def could_be(
    word: TextWord, span: Span, log_probs: np.ndarray, lang: Lang, frame_seconds: float
) -> Span | None:
    """`span` without stray tokens beyond a pause, or None if `word` cannot be what is heard."""
    if is_tag(word.word):
        return span
    best = log_probs[max(span.start - 1, 0) : span.end].argmax(axis=1)
    is_quiet, begins = np.isin(best, [0, lang.separator]), np.diff(best, prepend=best[0]) != 0
    begins[0] = span.start == 0
    heard = "".join(lang.tokens[token] for token in best[begins & ~is_quiet])
    if word.letters >= _AUDIBLE_LETTERS and is_quiet.any() and len(heard.encode()) < _LEAST_BYTES:
        return None
    longest = max(_LETTER_SECONDS * word.letters, _LEAST_SECONDS) / frame_seconds
    pause = max(_PAUSE_SHARE * longest, _LEAST_PAUSE_SECONDS / frame_seconds)
    runs = np.split(span.onsets, np.flatnonzero(np.diff(span.onsets) > pause) + 1)
    run = max(runs, key=len).tolist()
    end = span.end if run[-1] == span.onsets[-1] else run[-1] + 1
    if len(span.onsets) - len(run) > _STRAY_TOKENS or end - run[0] > longest:
        return None
    return span._replace(onsets=tuple(run), end=end)


def as_one_token(path: BestPath, place: int, span: Span, kept: Span, token: int) -> None:
    """Make word number `place` of `path`, which lies in `span`, one `token` that fills `kept`."""
    path.tokens[span.start : span.end], path.onsets[span.start : span.end] = 0, False
    path.tokens[kept.start : kept.end], path.onsets[kept.start] = token, True
    path.word_frames[place] = kept.start
