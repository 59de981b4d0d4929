"""Which tiers of a TextGrid or an ELAN file hold the transcript.

Tiers that take turns are speakers. Two that cover the same speech are an error, unless they have
different participants or the same words. These are never the transcript unless they are asked for:

- tiers of reference numbers, and those named as phones, glosses, notes and the like;
- in ELAN, a tier that depends on a transcript, or a dependent one named as a translation.

A tier with an interval for each word, as from the Montreal Forced Aligner, is joined at its pauses.
Intervals that only mark a pause, a noise or speech that was not understood are left out.
"""

import logging
import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations, pairwise
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import join_words
from snowfall_like.base.textio import StrPath
from snowfall_like.data.transcripts.cue import Cue, is_speech, without_remarks
from snowfall_like.lang.normalise import normalise_text

logger = logging.getLogger(__name__)


def _named(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W\d_])(?:{words})(?![^\W\d_])", re.IGNORECASE)


_NO_SPEECH = _named(
    r"phones?|phonem\w*|phn|^mau$|kan-mau|syll\w*|tones|morph\w*|gloss\w*|pos|ref|segnum"
    r"|notes?|comment\w*|remarks?|gestur\w*|gaze|noises?|events?|untranscribed|title"
)
# Toolbox's markers are short enough to be a speaker's initials, so only a dependent tier has them.
_TRANSLATION = _named(r"transl\w*|tradu\w*|übersetzung")
_DERIVED = _named(r"ft\w?|f[en]|gls|g[en]|lit|mb|ps|ph|nt")
_TRANSCRIPT = _named(
    r"tx|txt|text|transcri\w*|orth\w*|ort-mau|utterances?|sentences?|phrases?|speech"
)
_GENERIC = _named(r"default|words?|tier ?\d*|segments?|intervals?")
_REFERENCE = re.compile(r"[\w.:/-]*\d[\w.:/-]*")
# Pauses and stand-ins of Festival and Praat. They are words too, except in a tier that begins so.
_STAND_INS = {"pau"}, {"silent", "sounding"}
_PAUSE_SECONDS, _LONGEST_SECONDS, _MARGIN_SECONDS = 0.5, 15.0, 0.2
_SAME_WORDS = 0.8


class Interval(NamedTuple):
    start: float
    end: float  # infinite where ELAN gives none
    text: str


class Tier(NamedTuple):
    name: str
    intervals: list[Interval]  # those with text, in the order of time
    participant: str | None = None
    parent: str | None = None
    kind: str = ""  # ELAN's linguistic type


class NoSuchTier(InputError):
    """--tier names nothing in this file."""


def is_asked_for(name: str, wanted: Sequence[str]) -> bool:
    return any(name == each or fnmatchcase(name.lower(), each.lower()) for each in wanted)


def spoken_cues(tiers: list[Tier], wanted: Sequence[str], path: StrPath | None) -> list[Cue]:
    """The intervals of the tiers that `wanted` names, or else of those that hold the transcript."""
    tiers = [tier._replace(intervals=_speech(tier.intervals)) for tier in tiers]
    chosen = [t for t in tiers if is_asked_for(t.name, wanted) or t.kind in wanted]
    if wanted and not chosen:
        message = f"has no tier {' or '.join(map(repr, wanted))}"
        raise NoSuchTier(f"{message}; its tiers are {_listed(tiers)}", path)
    cues = [
        Cue(text, _speaker(tier), start, end if end < math.inf else None)
        for tier in chosen or _transcripts(tiers, path)
        for start, end, text in (_joined(tier) if _holds_words(tier) else tier.intervals)
    ]
    return sorted(cues, key=lambda cue: cue.start or 0.0)


def _speech(intervals: list[Interval]) -> list[Interval]:
    unsaid = {x for marks in _STAND_INS for x in marks for i in intervals[:1] if i.text in marks}
    tidy = (each._replace(text=without_remarks(each.text)) for each in intervals)
    return [each for each in tidy if is_speech(each.text) and each.text not in unsaid]


def _transcripts(tiers: list[Tier], path: StrPath | None) -> list[Tier]:
    by_name = {tier.name: tier for tier in tiers}

    def could_be(tier: Tier) -> bool:
        name = tier.name.partition("@")[0]
        if not tier.intervals or _NO_SPEECH.search(name):
            return False
        is_numbered = all(_REFERENCE.fullmatch(each.text) for each in tier.intervals)
        if is_numbered and any(other.parent == tier.name for other in tiers):
            return False
        return not (tier.parent and (_TRANSLATION.search(name) or _DERIVED.search(name)))

    def is_derived(tier: Tier) -> bool:
        """Whether it depends on what could be the transcript, and has no better claim."""
        above = tier
        for _ in tiers:
            if above.parent not in by_name:
                break
            above = by_name[above.parent]
            if could_be(above):
                return bool(_TRANSCRIPT.search(above.name) or not _TRANSCRIPT.search(tier.name))
            if _TRANSCRIPT.search(above.name) and not above.intervals:
                return True
        return False

    found = [tier for tier in tiers if could_be(tier) and not is_derived(tier)]
    is_unclear = any(_TRANSLATION.search(tier.name) for tier in found)
    for pair in combinations(list(found), 2):
        coarse, fine = sorted(pair, key=lambda tier: len(tier.intervals))
        people = {coarse.participant, fine.participant}
        if (None in people or len(people) == 1) and _cover_the_same(coarse, fine):
            if not _have_the_same_words(coarse, fine):
                is_unclear = True
            found = [tier for tier in found if is_unclear or tier is not fine]
    filled = [tier for tier in tiers if tier.intervals]
    if is_unclear or (tiers and filled == tiers and not found):
        message = f"it is not clear which tier is the transcript: {_listed(filled)}"
        way_out = "name it with --tier, once for each speaker or as a pattern such as 'tx@*'"
        raise InputError(f"{message}; {way_out}", path)
    if found and (others := [tier.name for tier in filled if tier not in found]):
        _note_once(", ".join(tier.name for tier in found), ", ".join(others))
    return found


@cache
def _note_once(taken: str, others: str) -> None:
    logger.info("the transcript is read from %s and not from %s; see --tier", taken, others)


def _cover_the_same(one: Tier, other: Tier) -> bool:
    """Whether they share over half of the time of either. Speakers overlap far less than that."""
    ends, shared = [each.end for each in other.intervals], 0.0
    for start, end, _ in one.intervals:
        place = bisect_right(ends, start)
        while place < len(ends) and other.intervals[place].start < end:
            shared += min(end, ends[place]) - max(start, other.intervals[place].start)
            place += 1
    return 2 * shared >= min(sum(b - a for a, b, _ in t.intervals) for t in (one, other))


def _have_the_same_words(one: Tier, other: Tier) -> bool:
    texts = (" ".join(i.text for i in t.intervals) for t in (one, other))
    left, right = (Counter(normalise_text(text).split()) for text in texts)
    return (left & right).total() >= _SAME_WORDS * max(left.total(), right.total())


def _holds_words(tier: Tier) -> bool:
    """Whether its intervals are single words, and many follow each other with no pause."""
    intervals = tier.intervals
    are_words = all(" " not in text for _, _, text in intervals)
    are_short = 2 * sum(end - start < 1 for start, end, _ in intervals) > len(intervals)
    close = sum(after.start - before.end < 0.1 for before, after in pairwise(intervals))
    return are_words and are_short and 3 * close >= len(intervals)


def _joined(tier: Tier) -> list[Interval]:
    words = tier.intervals
    pauses = [after.start - before.end for before, after in pairwise(words)]
    margins = [_MARGIN_SECONDS, *(min(_MARGIN_SECONDS, pause / 2) for pause in pauses), 0.0]
    joined, runs = [], [(0, len(words) - 1)] if words else []
    while runs:
        first, last = runs.pop()
        # Of like pauses, the one nearest the middle.
        cut = max(
            range(first, last), key=lambda n: (pauses[n], -abs(2 * n - first - last)), default=None
        )
        is_long = words[last].end - words[first].start > _LONGEST_SECONDS
        if cut is not None and (is_long or pauses[cut] >= _PAUSE_SECONDS):
            runs += [(cut + 1, last), (first, cut)]
            continue
        start, end = words[first].start - margins[first], words[last].end + margins[last + 1]
        text = join_words(word.text for word in words[first : last + 1])
        joined.append(Interval(max(round(start, 3), 0.0), round(end, 3), text))
    return joined


def _speaker(tier: Tier) -> str | None:
    """From names such as `ann`, `tx@ann` and `ann - words`. `default` names nobody."""
    if tier.participant:
        return tier.participant
    name = _GENERIC.sub("", _TRANSCRIPT.sub("", tier.name.rpartition("@")[2]))
    return name.strip(" -_.") or None


def _listed(tiers: Sequence[Tier]) -> str:
    def shown(tier: Tier) -> str:
        return f"{tier.name!r}" + "".join(f' ("{i.text:.30}")' for i in tier.intervals[:1])

    return ", ".join(map(shown, tiers)) or "none"
