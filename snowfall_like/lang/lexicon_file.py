"""The text of a user's lexicon, as CMUdict, Kaldi, HTK or the Montreal Forced Aligner has it."""

import logging
import re
from collections.abc import Collection
from itertools import dropwhile
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines

logger = logging.getLogger(__name__)

_FEW_LINES = 20
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DECIMAL = re.compile(r"[-+]?((\d+[.,]\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+)", re.I | re.A)
_INTEGER = re.compile(r"[-+]?\d+", re.A)
_NUMBER = re.compile(f"{_DECIMAL.pattern}|{_INTEGER.pattern}", re.I | re.A)
_NOTE = re.compile(r"\s#(?!\d+(\s|$)).*")  # but #1 is a disambiguation symbol
DISAMBIGUATION_SYMBOL = re.compile(r"#\d+")


class Entry(NamedTuple):
    word: str
    tokens: list[str]
    probability: float = 1.0
    line: int | None = None


def read_entries(
    path: StrPath, known_tokens: Collection[str] = (), encoding: str | None = None
) -> list[Entry]:
    """One entry a line of `WORD [PROBABILITY] TOKEN...`. Its tokens may be none."""
    rows = _without_outputs(_rows(path, encoding), known_tokens)
    plain = [fields for _, fields in rows if not _may_be_comment(fields[0])]
    # Some phone sets have digits as phones. They show by standing where no probability can.
    phones = {token for fields in plain for token in _after_silence(fields[2:])}
    phones.update(known_tokens)
    numbered_phones = any(map(_INTEGER.fullmatch, phones))
    has_column = "1" not in known_tokens and _has_probability_column(plain)
    phones.update(fields[1] for fields in plain if fields[1:])

    entries = []
    for number, (word, *tokens) in rows:
        if _may_be_comment(word) and not (tokens and phones.issuperset(tokens)):
            continue
        probability = 1.0
        # Only a probability can stand before the figures for silence.
        is_one = tokens[:1] == ["1"] and (has_column or _after_silence(tokens[1:]) != tokens[1:])
        if is_one or (tokens and _is_number(word, tokens[0], numbered_phones)):
            probability = float(tokens[0].replace(",", "."))
            tokens = _after_silence(tokens[1:])
            if not 0.0 < probability <= 1.0:
                message = f"the probability of {word!r} is {probability:g}"
                raise InputError(f"{message}; give one above 0 and up to 1", path, number)
        if word.endswith(")"):
            word = _VARIANT.sub("", word)
        entries.append(Entry(word, tokens, probability, number))
    return entries


def read_words(path: StrPath, encoding: str | None = None) -> list[str]:
    """The first field of each line of a word list, a symbol table or a lexicon."""
    words = [_VARIANT.sub("", fields[0]) for _, fields in _rows(path, encoding)]
    words = [w for w in words if w != "<eps>" and not DISAMBIGUATION_SYMBOL.fullmatch(w)]
    if not words:
        raise InputError("the file has no words; give one a line", path)
    return words


def _rows(path: StrPath, encoding: str | None) -> list[tuple[int, list[str]]]:
    """The fields of each line but comments, with what tabs tell about the word and the figures."""
    invalid: list[InputError] = []
    lines = read_lines(path, encoding=encoding, invalid=invalid)
    rows = [(number, columns) for number, line in lines if (columns := _columns(line))]
    # The published CMUdict has one line in Latin-1. Many mean that the encoding is another.
    if len(invalid) > min(_FEW_LINES, len(rows) // 2):
        raise invalid[0]
    for error in invalid:
        logger.warning("%s; the line is skipped", error)

    tabbed = [columns for _, columns in rows if columns[1:]]
    # In most files a tab ends the word, or the figures; in others it is just a space.
    ends_word = 2 * sum(len(columns[0]) == 1 for columns in tabbed) > len(rows)
    ends_figures = any(len(columns[-1]) > 1 for columns in tabbed)
    phones = (
        {p for _, columns in rows for p in columns[-1][len(columns) == 1 :]} if tabbed else set()
    )
    for columns in tabbed:
        first, *rest = columns[0]
        is_phrase = rest and not _NUMBER.fullmatch(rest[0]) and not rest[0].startswith("[")
        if is_phrase and not _may_be_comment(first) and (ends_word or not phones.issuperset(rest)):
            columns[0] = ["_".join(columns[0])]
        figures = [field for column in columns[1:-1] for field in column]
        if ends_figures and len(figures) in (1, 4) and all(map(_NUMBER.fullmatch, figures)):
            columns[1:-1] = [["1.0" if figures[0] == "1" else figures[0]]]
    return [(number, [field for column in columns for field in column]) for number, columns in rows]


def _columns(line: str) -> list[list[str]]:
    if line.lstrip().startswith(";;;"):
        return []
    text = _NOTE.sub("", line.strip()) if "#" in line else line
    return [fields for column in text.split("\t") if (fields := column.split())]


def _may_be_comment(word: str) -> bool:
    return word == "#" or word.startswith("##")


def _without_outputs(
    rows: list[tuple[int, list[str]]], known_tokens: Collection[str]
) -> list[tuple[int, list[str]]]:
    """Without HTK's [OUTPUT] after the word, and its entries for the ends of a sentence."""
    marked = [fields for _, fields in rows if fields[2:] and fields[1].startswith("[")]
    if not marked:
        return rows
    # Kaldi's lexicons have phones such as [noise], which show by ending a line.
    phones = {fields[-1] for _, fields in rows}.union(known_tokens)
    for fields in marked:
        end = next((i for i, field in enumerate(fields) if i and field.endswith("]")), 0)
        if fields[1] not in phones:
            del fields[1 : end + 1]
        if fields[0] in ("<s>", "</s>"):
            fields.clear()
    return [row for row in rows if row[1]]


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
