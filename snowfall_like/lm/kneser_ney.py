"""Interpolated modified Kneser-Ney estimation, with pruning by relative entropy.

With a(hw) the adjusted count of the n-gram hw, D its discount and h' = h without its first word,

    P(w | h) = (a(hw) - D) / Σ a(h·) + γ(h) P(w | h'),      γ(h) = Σ D / Σ a(h·).

a is the number of distinct words seen before hw; at the top order and after <s> it is the plain
count. Unigrams are interpolated with the uniform distribution. γ is ARPA's back-off weight.

Pruning ranks each n-gram by the relative entropy that its removal alone would add (Stolcke), and
then estimates the model again: a removed n-gram gives its whole count to γ(h) and to a(h'w), as
in Siivola's revised Kneser pruning. Lower orders thus learn the job that they take over, and every
distribution sums to one by construction.

An order with too few rare n-grams to estimate its discounts uses 0.5, 1 and 1.5.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le, Lt

from snowfall_like.base.settings import PositiveInt, Settings
from snowfall_like.lm.ngram_counts import START_ID, Counts, count_ngrams, encode_text
from snowfall_like.lm.ngram_model import LOG_ZERO, Level, NgramModel

logger = logging.getLogger(__name__)

MAX_ORDER = 5
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
_TINY = 1e-12

_Estimate = tuple[np.ndarray, np.ndarray]  # P(w | h) of an order's n-grams; γ of its contexts


@dataclass(frozen=True)
class NgramConfig(Settings):
    order: Annotated[int, Ge(1), Le(MAX_ORDER)] = 3
    min_count: PositiveInt = 1  # rarer words become <unk>
    # Drop n-grams worth less relative entropy than this, in nats a word.
    prune: Annotated[float, Ge(0), Lt(1)] = 0.0
    max_ngrams: PositiveInt | None = None  # keep the most valuable; unigrams count, and stay


def train_ngram(
    sentences: Iterable[Sequence[str]],
    order: int = NgramConfig.order,
    *,
    vocabulary: Iterable[str] | None = None,
    min_count: int = NgramConfig.min_count,
    prune: float = NgramConfig.prune,
    max_ngrams: int | None = NgramConfig.max_ngrams,
    added: Iterable[str] = (),
) -> NgramModel:
    """Estimate a model; the settings are `NgramConfig`'s. Words outside `vocabulary` are <unk>.

    The `added` words are in the model whether or not the text has them.
    """
    config = NgramConfig(order, min_count, prune, max_ngrams)
    words, text = encode_text(sentences, vocabulary, config.min_count, added)
    levels = count_ngrams(text, len(words), config.order)
    del text
    return NgramModel(words, estimate_levels(levels, config.prune, config.max_ngrams))


def estimate_levels(
    levels: list[Counts], prune: float = 0.0, max_ngrams: int | None = None
) -> list[Level]:
    kept = [np.ones(len(level.keys), bool) for level in levels]
    adjusted = _adjusted_counts(levels, kept)
    discounts = [_discounts(counts, n) for n, counts in enumerate(adjusted, 1)]
    estimates = _estimate(levels, adjusted, discounts, kept)
    del adjusted
    if prune or (max_ngrams or np.inf) < sum(map(len, kept)):
        kept = _select(_worth(levels, estimates), prune, max_ngrams)
        del estimates
        estimates = _estimate(levels, _adjusted_counts(levels, kept), discounts, kept)
    return _model_levels(levels, estimates, kept)


def _adjusted_counts(levels: list[Counts], kept: list[np.ndarray]) -> list[np.ndarray]:
    adjusted = [levels[-1].counts.copy()]
    for n in range(len(levels) - 1, 0, -1):
        level = levels[n - 1]
        votes = np.where(kept[n], 1, adjusted[0])
        counts = np.bincount(levels[n].suffixes, votes, len(level.keys)).astype(np.int32)
        # Only an n-gram that begins with <s> has no word before it.
        adjusted.insert(0, np.where(counts > 0, counts, level.counts))
    adjusted[0][START_ID] = 0
    return adjusted


def _discounts(adjusted: np.ndarray, order: int) -> np.ndarray:
    """Chen and Goodman's discounts for counts of 0, 1, 2, and 3 or more."""
    seen = [np.count_nonzero(adjusted == count) for count in range(5)]
    if all(seen[1:]):
        y = seen[1] / (seen[1] + 2 * seen[2])
        discounts = [count - (count + 1) * y * seen[count + 1] / seen[count] for count in (1, 2, 3)]
        if min(discounts) > 0.0:
            return np.array([0.0, *discounts])
    logger.debug("too few rare %d-grams to estimate discounts; using fixed ones", order)
    return np.array([0.0, *_FALLBACK_DISCOUNTS])


def _estimate(
    levels: list[Counts],
    adjusted: list[np.ndarray],
    discounts: list[np.ndarray],
    kept: list[np.ndarray],
) -> list[_Estimate]:
    size = len(levels[0].keys)
    below = np.array([1.0 / (size - 1)])  # <s> is never predicted
    estimates = []
    for level, counts, discount, keep in zip(levels, adjusted, discounts, kept, strict=True):
        contexts = level.keys // size
        released = np.where(keep, discount[np.minimum(counts, 3)], counts)
        totals = np.bincount(contexts, counts, len(below))
        backoffs = np.bincount(contexts, released, len(below))
        backoffs[totals == 0] = totals[totals == 0] = 1.0
        probs = counts - released
        del released
        probs += backoffs[contexts] * below[level.suffixes]
        probs /= totals[contexts]
        below = probs.astype(np.float32)
        estimates.append((below, (backoffs / totals).astype(np.float32)))
    return estimates


def _worth(levels: list[Counts], estimates: list[_Estimate]) -> list[np.ndarray]:
    """The relative entropy that removing each n-gram adds; no less than any n-gram's it is in."""
    size = len(levels[0].keys)
    words = levels[0].counts.sum() - levels[0].counts[START_ID]
    worth = [np.zeros(len(level.keys), np.float32) for level in levels]
    worth[0][:] = np.inf
    for n in range(len(levels) - 1, 0, -1):
        level, (probs, backoffs) = levels[n], estimates[n]
        contexts = level.keys // size
        lower = estimates[n - 1][0][level.suffixes]
        unseen = np.maximum(1.0 - np.bincount(contexts, lower, len(backoffs)), _TINY)
        unseen = unseen.astype(np.float32)[contexts]
        old = backoffs[contexts]
        # How the log back-off weight moves when it has to cover this word as well.
        shift = np.log1p((probs / old - lower) / (unseen + lower))
        entropy = probs * (np.log(probs / (lower * old)) - shift) - old * unseen * shift
        del lower, unseen, old, shift
        # The text's own frequency of h: Kneser-Ney's lower orders are no estimate of it.
        entropy *= (levels[n - 1].counts / words).astype(np.float32)[contexts]
        np.fmax(worth[n], entropy, out=worth[n])
        np.maximum.at(worth[n - 1], contexts, worth[n])
        np.maximum.at(worth[n - 1], level.suffixes, worth[n])
    return worth


def _select(worth: list[np.ndarray], prune: float, max_ngrams: int | None) -> list[np.ndarray]:
    joined = np.concatenate(worth)
    keep = joined >= prune
    target = max(max_ngrams or len(joined), len(worth[0]))
    if np.count_nonzero(keep) > target:
        threshold = np.partition(joined, -target)[-target]
        keep = joined > threshold
        # Ties go to the lower orders, so that no n-gram outlives its context or suffix.
        keep[np.flatnonzero(joined == threshold)[: target - np.count_nonzero(keep)]] = True
    return np.split(keep, np.cumsum([len(level) for level in worth[:-1]], dtype=np.int64))


def _model_levels(
    levels: list[Counts], estimates: list[_Estimate], kept: list[np.ndarray]
) -> list[Level]:
    size = len(levels[0].keys)
    result = []
    for n, (level, keep) in enumerate(zip(levels, kept, strict=True)):
        if not keep.any():
            break
        keys = level.keys[keep]
        if n and not kept[n - 1].all():
            contexts, words = np.divmod(keys, size)
            keys = (np.cumsum(kept[n - 1]) - 1)[contexts] * size + words
        log_probs = np.minimum(np.log10(estimates[n][0][keep]), np.float32(0.0))
        is_top = n + 1 == len(levels)
        backoffs = np.zeros_like(log_probs) if is_top else np.log10(estimates[n + 1][1][keep])
        result.append(Level(keys, log_probs, backoffs))
    result[0].log_probs[START_ID] = LOG_ZERO
    return result
