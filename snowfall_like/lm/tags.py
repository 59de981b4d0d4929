"""Tags: words in brackets that name a noise."""

import re

# Over five words in brackets are an aside that was spoken, and `a < b or c > d` holds no tag.
TAG = re.compile(r"(<[^<>\s]+(?:\s+[^<>\s]+){0,4}>|\[\s*[^][\s]+(?:\s+[^][\s]+){0,4}\s*\])")


def is_tag(word: str) -> bool:
    """Whether `word` names a noise, as [laughter] does, and so is not said as it is spelt."""
    return bool(TAG.fullmatch(word))
