"""Tags: words in brackets that name a noise."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import filterfalse

from snowfall_like.base.letters import is_turkic, lower, upper

# Over five words in brackets are an aside that was spoken, and `a < b or c > d` holds no tag.
TAG = re.compile(r"(<[^<>\s]+(?:\s+[^<>\s]+){0,4}>|\[\s*[^][\s]+(?:\s+[^][\s]+){0,4}\s*\])")


def is_tag(word: str) -> bool:
    """Whether `word` names a noise, as [laughter] does, and so is not said as it is spelt."""
    return bool(TAG.fullmatch(word))


def one_case(words: Iterable[str]) -> Callable[[str], str]:
    """What brings a word into the letter case of `words`, if all but the tags have one."""
    said = list(filterfalse(is_tag, words))
    letters, turkic = "".join(said), is_turkic(said)
    cases = (partial(case, turkic=turkic) for case in (upper, lower))
    return next((case for case in cases if case(letters) == letters), str)
