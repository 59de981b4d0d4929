"""What differs between scripts: letter case, spaces between words, and how a letter is composed."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

# Chinese characters and kana, and the punctuation that goes with them.
HAN = "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WIDE = re.compile(f"[{HAN}\u3001-\u303f\u30fb\uff01-\uff0f\uff1a-\uff20\uff5b-\uff9f]")
_THAI_AND_ITS_LIKE = re.compile("[\u0e00-\u109f\u1780-\u17ff]{2}")
_JAMO = re.compile("[\u1100-\u11ff]")
_SYLLABLE = re.compile("([ㄱ-ㅎ])([ㅏ-ㅣ])([ㄱ-ㅎ](?![ㅏ-ㅣ]))?")
_UNDECOMPOSED = {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th", **dict(zip("øłđðıħ", "olddih"))}  # noqa: B905
_WORDS_JUDGED = 200_000


def is_turkic(words: Iterable[str]) -> bool:
    """Whether `words` have the Turkish and Azerbaijani pairs of letters, ı I and i İ.

    A capitalised word after the first is not counted, as a Turkish name may stand in any language.
    """
    some = enumerate(islice(words, _WORDS_JUDGED))
    text = " ".join(word for place, word in some if not (place and word.istitle()))
    own = sum(map(text.count, "ıİğĞ"))
    foreign = sum(map(text.count, ("w", "W", "th", "TH")))
    return 8 * own > text.count("i") + text.count("I") + 4 * foreign


def upper(text: str, turkic: bool) -> str:
    return (text.replace("i", "İ") if turkic else text).upper()


def lower(text: str, turkic: bool) -> str:
    # Python would give İ a second dot.
    return (text.replace("I", "ı") if turkic else text).replace("İ", "i").lower()


def fold(word: str, turkic: bool) -> str:
    """What `word` has in common with itself in another letter case."""
    if word.isascii() and not turkic:
        return word.lower()
    return unicodedata.normalize("NFC", lower(word, turkic).casefold())


def without_accents(word: str) -> str:
    """Lower-case `word` as a keyboard without its accents would have it."""
    parts = unicodedata.normalize("NFKD", word)
    bare = "".join(_UNDECOMPOSED.get(c, c) for c in parts if not unicodedata.combining(c))
    return unicodedata.normalize("NFC", bare)


def taken_apart(word: str) -> list[str]:
    """`word` with its accents as marks of their own, and its Korean syllables as jamo.

    Unicode has jamo twice: those that join into syllables, and those of a keyboard.
    """
    parts = unicodedata.normalize("NFD", word)
    return [parts, _JAMO.sub(lambda jamo: _jamo_as("LETTER", jamo[0]), parts)]


def put_together(text: str) -> str:
    """The inverse of `taken_apart`."""

    def joining(match: re.Match[str]) -> str:
        return "".join(
            map(_jamo_as, ("CHOSEONG", "JUNGSEONG", "JONGSEONG"), filter(None, match.groups()))
        )

    return text if text.isascii() else unicodedata.normalize("NFC", _SYLLABLE.sub(joining, text))


def join_words(words: Iterable[str]) -> str:
    """With a space between them, except in Chinese and Japanese, and between Thai letters."""
    words = list(words)
    if (spaced := " ".join(words)).isascii():
        return spaced
    parts: list[str] = []
    for word in words:
        last = parts[-1] if parts else ""
        is_joined = _WIDE.search(last[-1:] + word[:1]) or _THAI_AND_ITS_LIKE.fullmatch(last + word)
        parts += [" ", word] if parts and not is_joined else [word]
    return "".join(parts)


def _jamo_as(role: str, jamo: str) -> str:
    try:
        return unicodedata.lookup(f"HANGUL {role} {unicodedata.name(jamo).split(maxsplit=2)[2]}")
    except KeyError:  # not every consonant can begin or end a syllable
        return jamo
