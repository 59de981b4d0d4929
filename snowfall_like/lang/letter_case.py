"""The letter case of a lang's words, which spelt and listed words then get too."""

from collections.abc import Sequence
from typing import Literal

from snowfall_like.base.letters import lower
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lm.tags import is_tag

Case = Literal["upper", "lower", "mixed"]
_SAMPLE = 1000
_MOST_STRAYS = 0.02


def usual_case(words: Sequence[str]) -> Case:
    some = [word for word in words[:: len(words) // _SAMPLE + 1] if not is_tag(word)]
    for case in ("upper", "lower"):
        if sum(in_case(word, case) != word for word in some) <= _MOST_STRAYS * len(some):
            return case
    return "mixed"


def in_case(word: str, case: Case, turkic: bool = False) -> str:
    """Capitals are those of normalised transcripts, which leave ß and some others alone."""
    if case != "upper":
        return lower(word, turkic) if case == "lower" else word
    if word.isascii() and not turkic:
        return word.upper()
    return "".join(normalise_text(letter, turkic) or letter for letter in word)
