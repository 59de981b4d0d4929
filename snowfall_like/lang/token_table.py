"""The token table of someone else's CTC model, and words spelt with it.

icefall's closing `#0`, `#1`, ... are dropped. Columns of the scores beyond the table count as
blank; a `Decoder` needs the table as `tokens=` for that. A list with no blank whose ids begin at 1
has it in column 0. In a script without spaces, a model may mark no boundaries, those of words, or
those of all characters, and each gives the same words.
"""

import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.letters import is_turkic, lower, taken_apart, upper, without_accents
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.lang.letter_case import usual_case
from snowfall_like.lang.lexicon import BLANK, BLANK_NAMES, Lexicon, is_real_word
from snowfall_like.lang.lexicon_file import DISAMBIGUATION_SYMBOL
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lang.open_vocabulary import SPELT
from snowfall_like.lang.spelling import (
    WORD_START,
    Splitter,
    is_cased,
    is_noise,
    is_spelled,
    is_unspaced,
    spell,
    splitter,
)
from snowfall_like.lang.tokenizer import Encode, our_names, read_tokenizer
from snowfall_like.lm.tags import is_tag

logger = logging.getLogger(__name__)

# Each in order of precedence: a table may have both <blk> and <pad>.
_BLANKS = (*BLANK_NAMES, "<b>", "<pad>", "[pad]", "<eps>", "")  # the last is pyctcdecode's
_SEPARATORS = ("<space>", "|", "<sp>")
_ENOUGH_FRAMES = 20  # to tell the blank's column by how often it wins

_Row = tuple[int, str, int | None]  # column, symbol, line


@dataclass(frozen=True)
class TokenTable:
    """`tokens`, blank first, the column of each in the model's output, and their tokenizer."""

    tokens: list[str]
    columns: list[int]
    encode: Encode | None = field(default=None, compare=False)

    @classmethod
    def in_order(cls, tokens: list[str]) -> "TokenTable":
        return cls(tokens, list(range(len(tokens))))

    def arranged(self, log_probs: np.ndarray) -> np.ndarray:
        """The model's (..., frames, columns) as (..., frames, tokens), in the order of `tokens`.

        Columns past the table's end count as blank. They are padding or sentence marks, which never
        win, or the true blank of a model whose list has a <pad> that it does not use.
        """
        width, listed = log_probs.shape[-1], len(self.tokens)
        if width < listed:
            raise InputError(
                f"the scores have {width} columns, and the tokens with the blank are {listed}; "
                f"give this model's own list as --tokens, with its blank named {BLANK}"
            )
        arranged = log_probs[..., self.columns]
        # fairseq's blank is its <s>, in column 0, though a converted model names <pad> for it.
        first = [0] if self.tokens[self.columns.index(0)] == "<s>" else []
        if blanks := [*first, *range(listed, width)]:
            rest = np.logaddexp.reduce(log_probs[..., blanks], axis=-1)
            arranged[..., 0] = np.logaddexp(arranged[..., 0], rest)
        if self.columns[0]:
            self._check_blank(log_probs)
        return arranged

    def _check_blank(self, log_probs: np.ndarray) -> None:
        """A list that leaves out a blank in column 0 would shift every token by one."""
        # Padding has the same score in every column.
        frames = log_probs[log_probs.max(-1) > log_probs.min(-1)]
        winners = frames.argmax(-1)
        never_blank = len(winners) >= _ENOUGH_FRAMES and winners.max() < self.columns[0]
        if self.columns[0] == len(self.tokens) - 1 and never_blank and (winners == 0).mean() > 0.5:
            raise InputError(
                "the last column is taken as the blank, but the scores show that it is the first; "
                f"put {BLANK} at the head of the list that is given as --tokens"
            )

    @property
    def separator(self) -> int:
        """The token that stands between words, or 0 if words begin with a mark or have none."""
        if any(token.startswith(WORD_START) and len(token) > 1 for token in self.tokens):
            return 0
        return _find((*_SEPARATORS, WORD_START), self.tokens) or 0

    @property
    def marks_words(self) -> bool:
        return bool(self.separator) or any(token.startswith(WORD_START) for token in self.tokens)

    @property
    def guesses_pieces(self) -> bool:
        """Whether the model may cut a word in another way than `spellings` does."""
        return not self.encode and bool(self._split.pieces)

    def spelling(self, word: str) -> list[str]:
        """`word` as the tokenizer cuts it, and then the separator. Empty if there is no way."""
        return next(iter(self.spellings(word)), [])

    def nearest_spellings(
        self, word: str, turkic: bool = False, keep_case: bool = False
    ) -> list[list[str]]:
        """`spellings`, if need be without the accents and punctuation that the tokens lack."""
        if (found := self.spellings(word, turkic, keep_case)) or is_tag(word):
            return found
        plain = "".join(map(self._nearest, word))
        return self.spellings(plain, turkic, keep_case) if plain not in ("", word) else []

    def _nearest(self, letter: str) -> str:
        if {letter, letter.swapcase()} & self._letters:
            return letter
        if (mark := normalise_text(f"a{letter}a")[1:-1]) in ("", " ", "'"):
            return mark if mark == "'" and mark in self._letters else ""
        bare = without_accents(letter.lower())
        return bare.upper() if letter.isupper() else bare

    def spellings(
        self, word: str, turkic: bool = False, keep_case: bool = False
    ) -> list[list[str]]:
        """`spelling`, and the others that models give to a script without spaces."""
        prefix, ending = self._marks
        cases = dict.fromkeys([lower(word, turkic), word, upper(word, turkic)])
        if keep_case and self._letters.issuperset(word):
            cases = dict.fromkeys([word])
        if not (word.isascii() or any(map(self._letters.issuperset, cases))):
            cases = dict.fromkeys(parts for case in cases for parts in taken_apart(case))
        options = [
            (self._encoded(case) if self.encode else self._split(prefix + case))
            for case in cases
            if self._letters.issuperset(case)
        ]
        found = [min(filter(None, options), key=len, default=[])]
        if is_unspaced(word):
            # Such a model learned its own places for boundaries: none, or after each character.
            found += map(self._split, [word, prefix + (prefix or "".join(ending)).join(word)])
        return [[*pieces, *ending] for pieces in dict.fromkeys(map(tuple, found)) if pieces]

    def _encoded(self, word: str) -> list[str]:
        pieces = self.encode(word) if self.encode else []
        is_whole = all(piece in self._split.ranks and not is_noise(piece) for piece in pieces)
        return pieces if is_whole else []

    @cached_property
    def _split(self) -> Splitter:
        return splitter(tuple(self.tokens))

    @cached_property
    def _letters(self) -> set[str]:
        return set("".join(self.tokens[1:]))

    @cached_property
    def _marks(self) -> tuple[str, list[str]]:
        """What stands before a word's letters, and the tokens after them."""
        if self.separator:
            return "", [self.tokens[self.separator]]
        return WORD_START if self.marks_words else "", []

    def keeps_case_of(self, words: Sequence[str]) -> bool:
        """Capitals are meant only where both the tokens and the words have small letters too."""
        return is_cased(self.tokens) and usual_case(words) == "mixed"

    def spell(self, words: Iterable[str]) -> Lexicon:
        """A lexicon of those of `words` that the tokens can spell."""
        turkic = is_turkic(words := list(filter(is_real_word, words)))
        keep_case = self.keeps_case_of(words)
        spellings = {word: self.nearest_spellings(word, turkic, keep_case) for word in words}
        lost = [word for word, found in spellings.items() if not found]
        if 2 * len(lost) >= len(spellings):
            raise InputError(
                f"the tokens spell only {len(spellings) - len(lost):,} of {len(spellings):,} "
                "words; if they are phones, give their lexicon with `lang --lexicon`"
            )
        if lost:
            logger.warning(
                "%d words cannot be spelt with these tokens and are left out, such as %s",
                *(len(lost), " ".join(lost[:5])),
            )
        entries = [(word, pieces) for word, found in spellings.items() for pieces in found]
        return Lexicon.from_entries(entries, self.tokens)


def spelling_table(lexicon: Lexicon, step: int = 1) -> TokenTable | None:
    """The table of `lexicon`'s tokens, if that is what spelt its words, or every `step`th."""
    table = TokenTable.in_order(lexicon.tokens)

    def is_spelling(word: str, tokens: list[str]) -> bool:
        ways = (table.nearest_spellings(word, lexicon.turkic, keep) for keep in (False, True))
        return any(tokens in found for found in ways)

    spelt = all(
        is_spelling(word, [lexicon.tokens[token] for token in variant.tokens])
        for word in lexicon.words[::step]
        if word not in (lexicon.unknown, SPELT)
        for variant in lexicon.pronunciations(word)
    )
    return table if spelt else None


def with_spelt_words(lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
    """`lexicon` with those of `words` that it lacks, if its table can spell them."""
    missing = {
        lexicon.fold(word): word for word in words if word not in lexicon and is_real_word(word)
    }
    table = spelling_table(lexicon) if missing else None
    if not missing or not (table or is_spelled(lexicon.tokens)):
        return lexicon
    turkic, entries = lexicon.turkic or is_turkic(missing.values()), list[tuple[str, list[str]]]()
    keep_case = bool(table and table.keeps_case_of(lexicon.words))
    for word in missing.values():
        if table:
            entries += [(word, way) for way in table.nearest_spellings(word, turkic, keep_case)]
        elif not is_tag(word):
            with suppress(InputError):  # it has a letter that the tokens lack
                entries.append((word, spell(word, lexicon.tokens, turkic)))
    return lexicon.extended(entries)


def token_table(
    tokens: Any,
    blank: int | None = None,
    *,
    language: str | None = None,
    like: Sequence[str] = (),
    encoding: str | None = None,
) -> TokenTable:
    """From a tokenizer, a {token: id} mapping or a list, or a file of these or of `TOKEN [ID]`.

    `blank` is its column, negative from the end. By default it is found by its name, and a list
    without one has it after the last token, as in NeMo. Of tables nested by language, as in MMS,
    `language` is taken, or else the only one, or the one with the tokens `like`.
    """
    if isinstance(tokens, TokenTable):
        return tokens
    path = tokens if isinstance(tokens, str | PathLike) else None
    content: Any = tokens
    if tokenizer := read_tokenizer(tokens):
        content, pad, encode = tokenizer
        blank = pad if blank is None and _find(_BLANKS, [*content]) is None else blank
        table = _table(_rows(content, path), blank, path)
        return replace(table, encode=encode) if table.guesses_pieces else table
    if path is not None:
        lines = list(read_lines(path, encoding=encoding, keep_blank=True, compose=False))
        text = "\n".join(line for _, line in lines).strip()
        is_json = text.startswith(("{", "[")) and text[1:].lstrip().startswith('"')
        try:
            content = json.loads(text) if is_json else None
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not valid JSON ({error}); mend it", path) from None
    if isinstance(content, Mapping) and all(isinstance(x, Mapping) for x in content.values()):
        content = _one_language(content, language, like, path)
    elif language:
        raise InputError("has one table only; leave out --language", path)
    return _table(_text_rows(lines, path) if content is None else _rows(content, path), blank, path)


def _table(rows: list[_Row], blank: int | None, path: StrPath | None) -> TokenTable:
    rows.sort(key=lambda row: row[0])
    # icefall's tables end with the graph's disambiguation symbols, which no model puts out.
    while rows and DISAMBIGUATION_SYMBOL.fullmatch(rows[-1][1]):
        rows.pop()
    if not 2 <= len(rows) <= limits.MAX_TOKENS:
        message = f"has {len(rows):,} tokens; give a table of 2 to {limits.MAX_TOKENS:,}"
        raise InputError(message, path)
    symbols = ["<space>" if symbol.isspace() else symbol for _, symbol, _ in rows]
    named = _find(_BLANKS, symbols)
    if named is None and rows[0][0] == 1:  # numbered from 1, to leave 0 for the blank
        rows, symbols, named = [(0, BLANK, None), *rows], [BLANK, *symbols], 0
    for expected, (column, symbol, line) in enumerate(rows):
        if column != expected:
            message = f"{symbol!r} has the id {column} where {expected} is due"
            raise InputError(f"{message}; number the tokens from 0, each once", path, line)
    if blank is None:
        blank = len(symbols) if named is None else named
        if named is None:
            logger.info("the tokens have no %s, so the blank is the column after them", BLANK)
    elif not -len(symbols) <= blank <= len(symbols):
        raise InputError(f"the blank cannot be column {blank} of {len(symbols)} tokens", path)
    blank += len(symbols) if blank < 0 else 0
    columns = [blank, *(column for column in range(len(symbols)) if column != blank)]
    names = our_names(symbols)
    tokens = [BLANK, *(_storable(names[symbols[column]], column) for column in columns[1:])]
    repeated, count = Counter(tokens).most_common(1)[0]
    if count > 1:
        raise InputError(f"has the token {repeated!r} twice; give each column its own name", path)
    return TokenTable(tokens, columns)


def _one_language(
    tables: Mapping[str, Any], language: str | None, like: Sequence[str], path: StrPath | None
) -> Mapping[str, Any]:
    if language:
        if language not in tables:
            raise InputError(f"has no --language {language}; {suggest(language, tables)}", path)
        return tables[language]
    for table in tables.values():
        sized = len(table) == len(like)
        if len(tables) == 1 or (sized and _table(_rows(table, path), None, path).tokens == [*like]):
            return table
    message = f"has tables for {len(tables):,} languages ({', '.join([*tables][:5])}, ...)"
    raise InputError(f"{message}; choose one with `snowfall-like lang --language`", path)


def _rows(content: Mapping[str, Any] | Sequence[str], path: StrPath | None) -> list[_Row]:
    ids = content.values() if isinstance(content, Mapping) else range(len(content))
    rows: list[_Row] = [(column, symbol, None) for column, symbol in zip(ids, content, strict=True)]
    if not all(isinstance(column, int) and isinstance(symbol, str) for column, symbol, _ in rows):
        raise InputError('must map tokens to ids, as in {"<pad>": 0, "A": 1}', path)
    return rows


def _text_rows(lines: list[tuple[int, str]], path: StrPath | None) -> list[_Row]:
    filled = [(number, line.split()) for number, line in lines if line.strip()]
    numbered = any(len(fields) == 2 for _, fields in filled) and not any(
        len(fields) == 2 and fields[1].startswith("-") for _, fields in filled
    )
    rows: list[_Row] = []
    if not numbered:
        # One token a line, which may be a space, or sentencepiece's `PIECE LOG_PROBABILITY`.
        for number, line in lines:
            fields = line.split()
            if len(fields) > 2:
                raise InputError("expected `TOKEN ID` or one token; mend the line", path, number)
            if line:
                rows.append((len(rows), fields[0] if fields else " ", number))
        return rows
    for number, fields in filled:
        if len(fields) > 2 or not fields[-1].isdecimal() or len(fields[-1]) > 9:
            raise InputError("expected `TOKEN ID`; mend the line", path, number)
        rows.append((int(fields[-1]), fields[0] if len(fields) == 2 else " ", number))
    return rows


def _find(names: Iterable[str], symbols: list[str]) -> int | None:
    lowered = [symbol.lower() for symbol in symbols]
    return next((lowered.index(name) for name in names if name in lowered), None)


def _storable(symbol: str, column: int) -> str:
    """Words are matched with composed accents, and tokens.txt needs one printable field."""
    if symbol.split() != [symbol] or not symbol.isprintable():
        return f"<unused{column}>"
    return unicodedata.normalize("NFC", symbol)
