"""Counting the n-grams of a text.

The text is held as 8 bytes a word and is sorted in pieces, so memory follows the number of
distinct n-grams, which grows more slowly than the text.
"""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.lm.ngram_model import SENTENCE_END, SENTENCE_START, UNKNOWN
from snowfall_like.lm.tags import is_tag, one_case

logger = logging.getLogger(__name__)

UNKNOWN_ID, START_ID, END_ID = range(3)
_MARKS = [UNKNOWN, SENTENCE_START, SENTENCE_END]
_WORDS_AT_ONCE = 1 << 23
_MAX_WORDS = 2**31 - 1  # counts and indices are int32
_MANY_UNKNOWN = 0.2


class Counts(NamedTuple):
    """The distinct n-grams of one order."""

    keys: np.ndarray  # as in `Level`
    counts: np.ndarray
    suffixes: np.ndarray  # index of the last n-1 words in the order below


def encode_text(
    sentences: Iterable[Sequence[str]],
    vocabulary: Iterable[str] | None,
    min_count: int,
    added: Iterable[str] = (),
) -> tuple[list[str], np.ndarray]:
    """The model's words, and the text as their ids with <s> and </s> around each sentence."""
    ids: defaultdict[str, int] = defaultdict(count(len(_MARKS)).__next__)
    ids.update({mark: index for index, mark in enumerate(_MARKS)})
    stream = array("i")
    for sentence in sentences:
        stream.fromlist([START_ID, *map(ids.__getitem__, sentence), END_ID])
        if len(stream) > _MAX_WORDS:
            raise InputError(f"the text is over the limit of {_MAX_WORDS:,} words; use a part")
    if len(ids) == len(_MARKS):
        raise InputError("the text has no words; give one sentence a line")
    text = np.frombuffer(stream, np.int32)

    seen = list(ids)
    frequencies = dict(zip(seen, _frequencies(text, len(seen)).tolist(), strict=True))
    # With a vocabulary, words that the text lacks are kept too: they get the uniform share.
    candidates = frequencies if vocabulary is None else set(vocabulary)
    kept = [
        word
        for word in candidates
        if word.lower() not in _MARKS and (min_count <= 1 or frequencies.get(word, 0) >= min_count)
    ]
    if not any(word in frequencies for word in kept):
        message = "no word of the text is in the vocabulary and frequent enough"
        raise InputError(f"{message}; give another vocabulary or a lower minimum count")
    said = len(text) - frequencies[SENTENCE_START] - frequencies[SENTENCE_END]
    unknown = 1 - sum(frequencies.get(word, 0) for word in kept) / said
    if vocabulary is not None and unknown > _MANY_UNKNOWN:
        logger.warning("%.0f%% of the text's words are not in the vocabulary", 100 * unknown)
    words = _MARKS + sorted([*kept, *_new_words(added, kept, seen)])
    final = {word: index for index, word in enumerate(words)}
    renumbered = np.array([final.get(word, UNKNOWN_ID) for word in seen], np.int32)
    for piece in _pieces(len(text)):
        text[piece] = renumbered[text[piece]]
    return words, text


def _new_words(added: Iterable[str], kept: list[str], seen: list[str]) -> Iterable[str]:
    """Those of `added` that `kept` lacks in any letter case, written as the text would."""
    new = {word.casefold(): word for word in added if not is_tag(word)}
    for word in kept if new else ():
        new.pop(word.casefold(), None)
    case = one_case(seen if new else ())
    written = {word.casefold(): word for word in seen if word.casefold() in new}
    return {written.get(folded) or case(word) for folded, word in new.items()}


def count_ngrams(text: np.ndarray, size: int, order: int) -> list[Counts]:
    """Counts up to `order`, or as far as sentences are long, for a text of ids below `size`."""
    unigrams = _frequencies(text, size).astype(np.int32)
    levels = [Counts(np.arange(size, dtype=np.int64), unigrams, np.zeros(size, np.int32))]
    # The index of the n-gram that starts at each position, or -1.
    index = text.copy()
    for n in range(2, order + 1):
        last_words = text[n - 1 :]
        index = index[: len(last_words)]
        index[last_words == START_ID] = -1
        keys, counts = np.zeros(0, np.int64), np.zeros(0, np.int32)
        for piece in _pieces(len(index)):
            found = _keys(index[piece], last_words[piece], size)
            keys, counts = _merged(keys, counts, *np.unique(found, return_counts=True))
        if not len(keys):
            break
        if n < order:
            for piece in _pieces(len(index)):
                found = _keys(index[piece], last_words[piece], size)
                index[piece][index[piece] >= 0] = _positions(keys, found)
        below = levels[-1]
        suffixes = np.empty(len(keys), np.int32)
        for piece in _pieces(len(keys)):
            contexts, words = np.divmod(keys[piece], size)
            suffixes[piece] = _positions(below.keys, _keys(below.suffixes[contexts], words, size))
        levels.append(Counts(keys, counts, suffixes))
    return levels


def _pieces(length: int) -> Iterator[slice]:
    return (slice(first, first + _WORDS_AT_ONCE) for first in range(0, length, _WORDS_AT_ONCE))


def _frequencies(text: np.ndarray, size: int) -> np.ndarray:
    total = np.zeros(size, np.int64)
    for piece in _pieces(len(text)):
        total += np.bincount(text[piece], minlength=size)
    return total


def _keys(contexts: np.ndarray, words: np.ndarray, size: int) -> np.ndarray:
    return (contexts.astype(np.int64) * size + words)[contexts >= 0]


def _positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    # Searching in order stays in the cache, which more than pays for the sort.
    ascending = np.argsort(wanted)
    positions = np.empty(len(wanted), np.int32)
    positions[ascending] = keys.searchsorted(wanted[ascending])
    return positions


def _merged(
    keys: np.ndarray, counts: np.ndarray, more_keys: np.ndarray, more_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if not len(keys):
        return more_keys, more_counts.astype(np.int32)
    places = keys.searchsorted(more_keys)
    known = keys[np.minimum(places, len(keys) - 1)] == more_keys
    counts[places[known]] += more_counts[known].astype(np.int32)
    places = places[~known]
    return np.insert(keys, places, more_keys[~known]), np.insert(
        counts, places, more_counts[~known]
    )
