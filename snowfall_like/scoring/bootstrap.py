"""Whether two systems' word error rates differ: the paired bootstrap (Bisani and Ney)."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from snowfall_like.scoring.wer import Pairs, score_utterance

logger = logging.getLogger(__name__)

_RESAMPLES, _CONFIDENCE = 10_000, 0.95
_DRAWS_AT_ONCE = 1 << 21
_FEW_GROUPS = 10


class Comparison(NamedTuple):
    wer_a: float
    wer_b: float
    difference: float  # B minus A, in points: negative when B is better
    interval: tuple[float, float]  # of the difference
    significant: bool  # the interval excludes zero
    relative: float | None  # the difference in per cent of A's WER, unless that is zero
    probability_b_better: float
    words: int
    unit: str  # what was resampled: "utterance" or "speaker"
    groups: int  # how many of them there are


def compare(a: Pairs, b: Pairs, speakers: Mapping[str, str] | None = None) -> Comparison:
    """Resample utterances, or whole speakers if `speakers` is given, alike for both systems."""
    unit = "utterance" if speakers is None else "speaker"
    totals: dict[str, np.ndarray] = {}
    for name, pair in a.items():
        group = name if speakers is None else speakers[name]
        row = [len(pair[0]), score_utterance(*pair).errors, score_utterance(*b[name]).errors]
        totals[group] = totals.get(group, 0) + np.array(row)
    words, errors_a, errors_b = np.array(list(totals.values())).T
    if len(totals) < _FEW_GROUPS:
        logger.warning("with only %d %s(s) the interval is too narrow to trust", len(totals), unit)

    differences = _resampled_differences(words, errors_b - errors_a)
    tail = (1.0 - _CONFIDENCE) / 2
    low, high = np.quantile(differences, [tail, 1.0 - tail]).tolist()
    wer_a, wer_b = (100.0 * int(e.sum()) / max(int(words.sum()), 1) for e in (errors_a, errors_b))
    return Comparison(
        wer_a=wer_a,
        wer_b=wer_b,
        difference=wer_b - wer_a,
        interval=(low, high),
        significant=len(totals) > 1 and not low <= 0.0 <= high,
        relative=100.0 * (wer_b - wer_a) / wer_a if wer_a else None,
        probability_b_better=float((differences < 0).mean()),
        words=int(words.sum()),
        unit=unit,
        groups=len(totals),
    )


def _resampled_differences(words: np.ndarray, extra_errors: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(0)
    step = max(_DRAWS_AT_ONCE // len(words), 1)
    parts = []
    for done in range(0, _RESAMPLES, step):
        draws = random.integers(len(words), size=(min(step, _RESAMPLES - done), len(words)))
        parts.append(100.0 * extra_errors[draws].sum(1) / np.maximum(words[draws].sum(1), 1))
    return np.concatenate(parts)
