"""The text of a user's lexicon, in CMUdict's, Kaldi's or the Montreal Forced Aligner's form."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from snowfall_like.errors import InputError
from snowfall_like.textio import StrPath, read_lines

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DECIMAL = re.compile(r"[-+]?((\d+[.,]\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+)", re.I | re.A)
_INTEGER = re.compile(r"[-+]?\d+", re.A)
DISAMBIGUATION_SYMBOL = re.compile(r"#\d+")


class Entry(NamedTuple):
    word: str
    tokens: list[str]
    probability: float = 1.0
    line: int | None = None


def parse_entries(
    lines: Iterable[tuple[int, str]], path: StrPath, known_tokens: Collection[str] = ()
) -> list[Entry]:
    """One entry a line of `WORD [PROBABILITY] TOKEN...`. Its tokens may be none."""
    rows = [(number, fields) for number, line in lines if (fields := _fields(line))]
    # Some phone sets have digits as phones. They show by standing where no probability can.
    phones = {token for _, fields in rows if fields[0] != "#" for token in fields[2:]}
    numbered_phones = any(_INTEGER.fullmatch(token) for token in (*phones, *known_tokens))
    if numbered_phones and not known_tokens:
        numbered_phones = not all(fields[1:2] and _is_probability(fields[1]) for _, fields in rows)
    phones.update(fields[1] for _, fields in rows if fields[0] != "#" and fields[1:])
    phones.update(known_tokens)

    entries = []
    for number, (word, *tokens) in rows:
        if word == "#" and not (tokens and phones.issuperset(tokens)):
            continue
        probability = 1.0
        if tokens and not tokens[0].isalpha() and _is_number(word, tokens[0], numbered_phones):
            probability = float(tokens.pop(0).replace(",", "."))
            # Silence probabilities may follow, as in Kaldi's lexiconp_silprob.txt.
            while tokens and _is_number(word, tokens[0], numbered_phones):
                del tokens[0]
            if not 0.0 < probability <= 1.0:
                message = f"the probability of {word!r} is {probability:g}"
                raise InputError(f"{message}; give one above 0 and up to 1", path, number)
        if word.endswith(")"):
            word = _VARIANT.sub("", word)
        entries.append(Entry(word, tokens, probability, number))
    return entries


def read_words(path: StrPath) -> list[str]:
    """The first field of each line of a word list, a symbol table or a lexicon."""
    firsts = (fields[0] for _, line in read_lines(path) if (fields := _fields(line)))
    words = [_VARIANT.sub("", word) for word in firsts]
    words = [w for w in words if w != "<eps>" and not DISAMBIGUATION_SYMBOL.fullmatch(w)]
    if not words:
        raise InputError("the file has no words; give one a line", path)
    return words


def _fields(line: str) -> list[str]:
    fields = line.split()
    if not fields or fields[0].startswith(";;;"):
        return []
    if "#" in line:
        for index, field in enumerate(fields[1:], 1):
            if field.startswith("#") and not DISAMBIGUATION_SYMBOL.fullmatch(field):
                return fields[:index]
    return fields


def _is_probability(field: str) -> bool:
    return field == "1" or bool(_DECIMAL.fullmatch(field))


def _is_number(word: str, field: str, numbered_phones: bool) -> bool:
    if _INTEGER.fullmatch(field):
        # A lexicon of letters spells 1ST as 1 S T.
        return not numbered_phones and not word.startswith(field)
    return bool(_DECIMAL.fullmatch(field))
