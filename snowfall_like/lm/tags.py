"""Tags: words in brackets that name a noise."""

import re
from collections.abc import Callable, Iterable
from itertools import filterfalse

# Over five words in brackets are an aside that was spoken, and `a < b or c > d` holds no tag.
TAG = re.compile(r"(<[^<>\s]+(?:\s+[^<>\s]+){0,4}>|\[\s*[^][\s]+(?:\s+[^][\s]+){0,4}\s*\])")


def is_tag(word: str) -> bool:
    """Whether `word` names a noise, as [laughter] does, and so is not said as it is spelt."""
    return bool(TAG.fullmatch(word))


def one_case(words: Iterable[str]) -> Callable[[str], str]:
    """What brings a word into the letter case of `words`, if all but the tags have one."""
    letters = "".join(filterfalse(is_tag, words))
    return next((case for case in (str.upper, str.lower) if case(letters) == letters), str)
