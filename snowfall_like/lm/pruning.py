"""A smaller copy of a finished n-gram model. `kneser_ney` prunes better, but needs the counts."""

import numpy as np

from snowfall_like.lm.ngram_model import Level, NgramModel

_TINY = 1e-9


def pruned(model: NgramModel, wanted: np.ndarray, max_ngrams: int) -> NgramModel:
    """All unigrams, and the `max_ngrams` longer n-grams that matter most among the `wanted` words.

    `wanted` is a mask over the model's words. What a dropped n-gram had goes to the back-off.
    """
    size, worth = len(model.words), _worth(model, wanted)
    joined = np.concatenate([np.zeros(0), *worth])
    # A context is worth no less than what extends it, and comes first among equals.
    best = np.argsort(-joined, kind="stable")[:max_ngrams]
    chosen = np.zeros(len(joined), bool)
    chosen[best[joined[best] > 0]] = True
    masks = np.split(chosen, np.cumsum(model.counts[1:]))

    unigrams = model.levels[0]
    levels, places = [unigrams._replace(backoffs=np.zeros(size, np.float32))], np.arange(size)
    for order, (level, keep) in enumerate(zip(model.levels[1:], masks, strict=False), 2):
        if not keep.any():
            break
        contexts, words = np.divmod(level.keys[keep], size)
        contexts, log_probs = places[contexts], level.log_probs[keep]
        lower = NgramModel(model.words, levels).log_probs(model.ngrams(order, keep)[:, 1:])
        left, left_below = (
            np.maximum(1 - np.bincount(contexts, 10.0**each, len(levels[-1].keys)), _TINY)
            for each in (log_probs.astype(np.float64), lower)
        )
        levels[-1].backoffs[:] = np.log10(left / left_below)
        levels.append(Level(contexts * size + words, log_probs, np.zeros_like(log_probs)))
        places = np.cumsum(keep) - 1
    return NgramModel(model.words, levels)


def _worth(model: NgramModel, wanted: np.ndarray) -> list[np.ndarray]:
    """For each order from 2: how often an n-gram occurs, times how far backing off would miss."""
    size, joint = len(model.words), model.levels[0].log_probs.astype(np.float64)
    joint[model.start_id] = joint[model.end_id]
    allowed, worth = wanted.copy(), []
    allowed[[model.start_id, model.end_id]] = True
    for order, level in enumerate(model.levels[1:], 2):
        contexts, ngrams = level.keys // size, model.ngrams(order)
        joint = joint[contexts] + level.log_probs
        backed_off = model.levels[order - 2].backoffs[contexts] + model.log_probs(ngrams[:, 1:])
        worth.append(10.0**joint * np.abs(level.log_probs - backed_off) * allowed[ngrams].all(1))
    for n in range(len(worth) - 1, 0, -1):
        np.maximum.at(worth[n - 1], model.levels[n + 1].keys // size, worth[n])
    return worth
