"""The text of a user's lexicon, in CMUdict's, Kaldi's or the Montreal Forced Aligner's form."""

import re
from collections.abc import Collection, Iterable
from itertools import dropwhile
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DECIMAL = re.compile(r"[-+]?((\d+[.,]\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+)", re.I | re.A)
_INTEGER = re.compile(r"[-+]?\d+", re.A)
_NUMBER = re.compile(f"{_DECIMAL.pattern}|{_INTEGER.pattern}", re.I | re.A)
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
    plain = [fields for _, fields in rows if fields[0] != "#"]
    # Some phone sets have digits as phones. They show by standing where no probability can.
    phones = {token for fields in plain for token in _after_silence(fields[2:])}
    phones.update(known_tokens)
    numbered_phones = any(map(_INTEGER.fullmatch, phones))
    has_column = "1" not in known_tokens and _has_probability_column(plain)
    phones.update(fields[1] for fields in plain if fields[1:])

    entries = []
    for number, (word, *tokens) in rows:
        if word == "#" and not (tokens and phones.issuperset(tokens)):
            continue
        probability = 1.0
        if tokens and (
            (has_column and tokens[0] == "1") or _is_number(word, tokens[0], numbered_phones)
        ):
            probability = float(tokens[0].replace(",", "."))
            tokens = _after_silence(tokens[1:])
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


def _has_probability_column(rows: list[list[str]]) -> bool:
    """Whether every line has one, so that a bare 1 is a probability whatever the phones are."""
    if not all(row[1:] and (row[1] == "1" or _DECIMAL.fullmatch(row[1])) for row in rows):
        return False
    return not all(row[0].startswith(row[1]) for row in rows)


def _after_silence(fields: list[str]) -> list[str]:
    """Without the three figures for silence that lexiconp_silprob.txt has before the phones."""
    if not fields or fields[0].isalpha():
        return fields
    if len(fields) > 3 and all(map(_NUMBER.fullmatch, fields[:3])):
        # The first is a probability under 1, so three whole numbers are phones.
        fields = fields if all(map(_INTEGER.fullmatch, fields[:3])) else fields[3:]
    return list(dropwhile(_DECIMAL.fullmatch, fields))


def _is_number(word: str, field: str, numbered_phones: bool) -> bool:
    if field.isalpha():
        return False
    if _INTEGER.fullmatch(field):
        # A lexicon of letters spells 1ST as 1 S T.
        return not numbered_phones and not word.startswith(field)
    return bool(_DECIMAL.fullmatch(field))
