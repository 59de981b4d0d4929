"""The rules by which transcripts and LM text are normalised. docs/data.md has examples.

- Letters become capitals, except ß, µ and Georgian. Ligatures and full-width forms become plain.
  In Turkish and Azerbaijani the capital of i is İ.
- Punctuation becomes a space, except # % & @ ‰ § · ׳ ״. Symbols stay, and so do . , and : between
  digits. Apostrophes become ', and go where they pair up as quotation marks.
- Up to five words in <> or [] are one tag. Words in () or {} are ordinary words.
- Invisible characters go, except the zero-width joiner and non-joiner. A zero-width space separates
  words.
"""

import html
import re
import unicodedata
from typing import NamedTuple

from snowfall_like.base.letters import is_turkic
from snowfall_like.lm.tags import TAG

# TIMIT begins a transcript with its first and its last sample.
_SAMPLE_NUMBERS = re.compile(r"\s*0\s+[1-9]\d{3,}\s+(?=[^\d\s])")
# A terminal's colours, and a subtitle's place or style, as in {\an8}, or its number and times.
_CODE = re.compile(
    r"\x1b\[[0-9;]*[mK]|\{\\[^{}]*\}|(?<!\S)(?:\d+\s+)?\d+:\d\d:\d\d,\d+ --> [\d:,]+"
)
_FORMATTING = re.compile(r"<(/?)(b|i|u|em|strong|font|span|p|br)(?:\s[^<>]*)?/?>", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:[A-Za-z]{2,10}|#\d{1,7}|#x[\da-fA-F]{1,6});")
_INSIDE_NUMBER = re.compile(r"((?<=\d)[.,:](?=\d))")
_APOSTROPHES = "'’‘ʼ"
# Unicode calls these punctuation, but people say them or spell with them.
_SPOKEN = "#%&@‰§·׳״"
_JOINERS = "\u200c\u200d"


class _Replacements(dict[int, str]):
    """A `str.translate` table that works out each character when it is first met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        # Only ligatures, presentation forms and full-width forms. NFKC on everything would also
        # take apart Thai vowels and turn "2³" into "23".
        if 0xFB00 <= code <= 0xFFEF:
            character = unicodedata.normalize("NFKC", character)
        self[code] = "".join(map(_replace, character))
        return self[code]


_REPLACEMENTS = _Replacements()


class Written(NamedTuple):
    word: str
    written: str
    line: int  # from 0


def normalise_text(text: str, turkic: bool | None = None) -> str:
    """Upper-case words without punctuation, separated by single spaces.

    `turkic` is `is_turkic` of the corpus or the lexicon. One short text may not show it.
    """
    text = _plain(text)
    if turkic is None:
        turkic = not text.isascii() and is_turkic(text.split())
    return unicodedata.normalize("NFC", " ".join(_unquote(_words(text, turkic))))


def written_words(text: str, turkic: bool | None = None) -> list[Written]:
    """Each word of `normalise_text`, with what the text has there from one space to the next.

    Where that gives several words, the later ones get "". A lone dash or bracket joins a neighbour.
    """
    written: list[str] = []
    lines: list[int] = []
    head, line, waiting = -1, 0, ""
    for match in re.finditer(rf"\n|(?:{TAG.pattern}|[^\s\u200b])+", _plain(text)):
        piece = " ".join(match[0].split())
        if count := len(_unquote(_words(piece, False))):
            head = len(written)
            written += [waiting + piece] + [""] * (count - 1)
            lines += [line] * count
            waiting = ""
        elif piece and (
            waiting or lines[-1:] != [line] or unicodedata.category(piece[0]) in ("Ps", "Pi")
        ):
            waiting += f"{piece} "
        elif piece:
            written[head] += f" {piece}"
        line += match[0].count("\n")
    if waiting and written:
        written[head] += f" {waiting.rstrip()}"
    words = normalise_text(text, turkic).split()
    return [Written(*each) for each in zip(words, written, lines, strict=True)]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", _without_markup(without_sample_numbers(text)))


def _words(text: str, turkic: bool) -> list[str]:
    words = []
    for place, part in enumerate(TAG.split(text)):
        if place % 2:
            words.append(part[0] + "_".join(part[1:-1].split()) + part[-1])
        else:
            pieces = _INSIDE_NUMBER.split(part.replace("i", "İ") if turkic else part)
            pieces[::2] = [piece.translate(_REPLACEMENTS) for piece in pieces[::2]]
            words += "".join(pieces).split()
    return words


def without_sample_numbers(text: str) -> str:
    numbers = _SAMPLE_NUMBERS.match(text)
    return text[numbers.end() :] if numbers else text


def _without_markup(text: str) -> str:
    """Drop what subtitles, web pages and terminals leave in a text."""
    # A <b> that nothing closes may be a corpus's own tag, for a breath.
    closed = {name.lower() for slash, name in _FORMATTING.findall(text) if slash}
    gaps = {name: " " if name == "p" else "" for name in closed} | {"br": " "}
    text = _FORMATTING.sub(lambda tag: gaps.get(tag[2].lower(), tag[0]), _CODE.sub("", text))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _replace(character: str) -> str:
    if character in _APOSTROPHES:
        return "'"
    if character in _SPOKEN or character in _JOINERS:
        return character
    category = unicodedata.category(character)
    if category[0] == "P" or category == "Cc" or character in "\u200b`´":
        return " "
    if category == "Cf":
        return ""
    capital = character.upper()
    # ß has no one-letter capital, the micro sign's is Greek, and Georgian does not use its own.
    stays = len(capital) > 1 or character == "\u00b5" or "\u10d0" <= character <= "\u10ff"
    return character if stays else capital


def _unquote(words: list[str]) -> list[str]:
    """Drop apostrophes that pair up as quotation marks; those of 'TIS and DOGS' stay."""
    opened = None
    for place, word in enumerate(words):
        if word.startswith("'") and (opened is None or word.strip("'")):
            opened = place
        if word.endswith("'") and opened is not None and (opened < place or len(word) > 1):
            words[place] = word.rstrip("'")
            words[opened] = words[opened].lstrip("'")
            opened = None
    return [word for word in words if word.strip("'")]
