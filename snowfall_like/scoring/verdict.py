"""Whether a model has learnt anything, and if not, the likely cause.

No error rate can tell. With two words, a guess of the right length has 50%, which a real model may
have on a hard corpus. But a model that does not listen is no nearer to an utterance's own reference
than to another one of the same length.
"""

import math
from collections.abc import Collection
from itertools import groupby
from statistics import fmean
from zlib import crc32

from rapidfuzz.distance import Levenshtein

from snowfall_like.scoring.run_results import Curves, Decoding
from snowfall_like.scoring.wer import Pairs

# A guess has a `relative_distance` of about 1, and a model with 60% WER one of about 0.5.
MAX_RELATIVE_DISTANCE = 0.8
_NEIGHBOURS = 4  # on each side
_FEW_UPDATES = 1000
_LEAST_KEPT_PERCENT = 50
_MOST_PERCENT_OUTSIDE = 50
_OVERFITTED = 3.0  # the validation loss over the training loss


def relative_distance(pairs: Pairs) -> float:
    """The hypotheses' distance from their own references over that from others, in characters.

    The others are the different references that are nearest in length. If there are none, the
    reference read backwards takes their place.
    """
    texts = [("".join(ref), "".join(hyp)) for ref, hyp in pairs.values() if ref]
    # Not in alphabetical order, where neighbours would begin alike.
    texts.sort(key=lambda pair: (len(pair[0]), crc32(pair[0].encode())))
    groups = [(ref, [hyp for _, hyp in own]) for ref, own in groupby(texts, lambda pair: pair[0])]
    own, other = 0, 0.0
    for place, (ref, hyps) in enumerate(groups):
        near = groups[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS + 1]
        others = [text for text, _ in near if text != ref] or [ref[::-1]]
        for hyp in hyps:
            own += Levenshtein.distance(ref, hyp)
            other += fmean(Levenshtein.distance(text, hyp) for text in others)
    return own / max(other, 1.0)


def failure(decoding: Decoding, curves: Curves, vocabulary: Collection[str]) -> str | None:
    """One line that says why the result is worthless, or None if it is not."""
    if relative_distance(decoding.pairs) <= MAX_RELATIVE_DISTANCE:
        return None
    return (
        "The model has learnt nothing: its output fits other utterances' transcripts about as well "
        f"as their own. Likely cause: {_cause(curves, decoding.percent_outside(vocabulary))}."
    )


def _cause(curves: Curves, percent_outside: float | None) -> str:
    def last(figure: str, split: str) -> tuple[float, float]:
        return max(curves.get(figure, {}).get(split) or [(0, math.nan)])

    (steps, _), (_, kept) = last("minutes", "train"), last("kept", "train")
    loss = "ctc" if curves.get("ctc", {}).get("valid") else "mmi"  # a boosted MMI may be negative
    if kept < _LEAST_KEPT_PERCENT:
        return (
            f"training dropped {100 - kept:.0f}% of the speech, whose transcripts have more tokens "
            "than it has frames; try model.options.subsampling=2"
        )
    if 0 < steps < _FEW_UPDATES:
        return (
            f"training made only {steps:,.0f} updates; raise training.steps, and check that the "
            "transcripts belong to the audio"
        )
    if last(loss, "valid")[1] > _OVERFITTED * last(loss, "train")[1] > 0:
        return "it has learnt its training set by heart; give more speech, or use --pretrained"
    if percent_outside and percent_outside > _MOST_PERCENT_OUTSIDE:
        return f"the LM lacks {percent_outside:.0f}% of the words; give --lm-text that has them"
    return (
        "the transcripts do not belong to the audio; if they do, lower optimizer.lr or train for "
        "longer"
    )
