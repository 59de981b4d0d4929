"""The text of a user's lexicon, as CMUdict, Kaldi, HTK or the Montreal Forced Aligner has it.

- A pronunciation that is repeated counts once, with its highest probability.
- Three more numbers after the probability are silence figures, and are ignored.
- `;;;` begins a comment line. So does `#` alone or `##`, unless all that follows is phones. After
  the word, a field that begins with `#` begins a comment.
- `the cat` before a tab, or with a no-break space, is the one word `the_cat`.
- HTK's `CAT [CAT] k ae t` is `CAT k ae t`, and its entries for `<s>` and `</s>` are left out.
- Digits may be phones, as in `1ST 1 S T`. In such a lexicon a bare `1` is a probability only if
  every line has one, silence figures follow it, or tabs set it apart.
"""

import logging
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import dropwhile
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines

logger = logging.getLogger(__name__)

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
    lines = read_lines(path, encoding=encoding, expected="a lexicon, with lines of `WORD PHONE...`")
    return parse_entries(lines, path, known_tokens)


def parse_entries(
    lines: Iterable[tuple[int, str]], path: StrPath, known_tokens: Collection[str]
) -> list[Entry]:
    """`read_entries`, from numbered `lines`. `path` is for messages."""
    rows = _without_outputs(_rows(lines), known_tokens)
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
    rows = _rows(read_lines(path, encoding=encoding, expected="a word on each line"))
    firsts = (fields[0] for _, fields in rows if fields[0] != "##")
    words = [_VARIANT.sub("", word) for word in firsts]
    words = [w for w in words if w != "<eps>" and not DISAMBIGUATION_SYMBOL.fullmatch(w)]
    if not words:
        raise InputError("the file has no words; give one a line", path)
    return words


def _rows(numbered: Iterable[tuple[int, str]]) -> list[tuple[int, list[str]]]:
    """The number and the fields of each line, without comments."""
    lines = [
        (number, _NOTE.sub("", line.strip()) if "#" in line else line.strip())
        for number, line in numbered
        if not line.lstrip().startswith(";;;")
    ]
    tabs = _Tabs([line for _, line in lines])
    return [(number, tabs.fields(line)) for number, line in lines]


class _Tabs:
    """In many files a tab ends the word, or its figures. In others it is just a space.

    Likewise a no-break space is inside the word, unless it is the file's usual separator.
    """

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._joins_word = 2 * sum(map(_has_joined_word, lines)) < len(lines)
        tabbed = [line for line in lines if "\t" in line]
        self._ends_word = 2 * sum(" " not in x.partition("\t")[0] for x in tabbed) > len(lines)
        self._ends_figures = any(" " in line.rpartition("\t")[2] for line in tabbed)

    @cached_property
    def _phones(self) -> set[str]:
        """What stands after a line's last tab, or after the word of a line with none."""
        tails = (x.rpartition("\t")[2] if "\t" in x else x.partition(" ")[2] for x in self._lines)
        return {phone for tail in tails for phone in tail.split()}

    def fields(self, line: str) -> list[str]:
        """With a phrase joined by _, and figures that could pass for phones made plain."""
        ends_word = self._ends_word and "\t" in line
        if "\t" not in line:
            if not (self._joins_word and _has_joined_word(line)):
                return line.split()
            line = line.replace(" ", "\t", 1)
        head, *middle, tail = line.split("\t")
        word, *rest = head.split()
        second = "".join(rest[:1])
        is_figure = _DECIMAL.fullmatch(second) or (second == "1" and not ends_word)
        is_phrase = rest and not is_figure and not second.startswith("[")
        if is_phrase and not _may_be_comment(word) and (ends_word or {*rest} - self._phones):
            word, rest = "_".join([word, *rest]), []
        figures = " ".join(middle).split()
        if self._ends_figures and len(figures) in (1, 4) and all(map(_NUMBER.fullmatch, figures)):
            figures = ["1.0" if figures[0] == "1" else figures[0]]
        return [word, *rest, *figures, *tail.split()]


def _has_joined_word(line: str) -> bool:
    return not line.isascii() and " " in line and len(line.partition(" ")[0].split()) > 1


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
