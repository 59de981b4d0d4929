"""The token table of someone else's CTC model, and words spelt with it."""

import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.lang.lexicon import BLANK, Lexicon, is_reserved_word
from snowfall_like.lang.lexicon_file import DISAMBIGUATION_SYMBOL

logger = logging.getLogger(__name__)

# Each in order of precedence: a table may have both <blk> and <pad>.
_BLANKS = ("<blk>", "<blank>", "<ctc_blank>", "<b>", "<pad>", "[pad]", "<eps>")
_SEPARATORS = ("<space>", "|", "<sp>")
_WORD_START = "▁"


@dataclass(frozen=True)
class TokenTable:
    """`log_probs[..., columns]` puts a model's output in the order of `tokens`, blank first."""

    tokens: list[str]
    columns: list[int]

    @property
    def separator(self) -> int:
        """The token that stands between words, or 0 if words begin with a mark or have none."""
        if any(token.startswith(_WORD_START) and len(token) > 1 for token in self.tokens):
            return 0
        return _find((*_SEPARATORS, _WORD_START), self.tokens) or 0

    def spelling(self, word: str) -> list[str]:
        """`word` in as few tokens as possible, and then the separator. Empty if there is no way."""
        ids, prefix, ending, longest = self._rules
        cases = dict.fromkeys([word.lower(), word, word.upper()])
        options = (_fewest_pieces(prefix + case, ids, longest) for case in cases)
        pieces = min(filter(None, options), key=len, default=None)
        return [*pieces, *ending] if pieces else []

    @cached_property
    def _rules(self) -> tuple[dict[str, int], str, list[str], int]:
        ids = {token: index for index, token in enumerate(self.tokens) if index}
        ending = [self.tokens[self.separator]] if self.separator else []
        marked = not ending and any(token.startswith(_WORD_START) for token in ids)
        return ids, _WORD_START if marked else "", ending, max(map(len, ids))

    def spell(self, words: Iterable[str]) -> Lexicon:
        """A lexicon of those of `words` that the tokens can spell."""
        entries, lost = [], []
        for word in words:
            if is_reserved_word(word) or word.lower() == "<unk>":
                continue
            if pieces := self.spelling(word):
                entries.append((word, pieces))
            else:
                lost.append(word)
        if len(lost) >= len(entries):
            raise InputError(
                f"the tokens spell only {len(entries):,} of {len(entries) + len(lost):,} words; "
                "if they are phones, give their lexicon with `lang --lexicon`"
            )
        if lost:
            logger.warning(
                "%d words cannot be spelt with these tokens and are left out, such as %s",
                *(len(lost), " ".join(lost[:5])),
            )
        return Lexicon.from_entries(entries, self.tokens)


def read_token_table(path: StrPath) -> TokenTable:
    """Read lines of `TOKEN ID`, one token a line, or a JSON object or list such as vocab.json."""
    lines = list(read_lines(path, keep_blank=True, compose=False))
    text = "\n".join(line for _, line in lines).strip()
    is_json = text.startswith(("{", "[")) and text[1:].lstrip().startswith('"')
    rows = _json_rows(text, path) if is_json else _text_rows(lines, path)
    rows.sort(key=lambda row: row[0])
    # icefall's tables end with the graph's disambiguation symbols, which no model puts out.
    while rows and DISAMBIGUATION_SYMBOL.fullmatch(rows[-1][1]):
        rows.pop()
    if not 2 <= len(rows) <= limits.MAX_TOKENS:
        message = f"has {len(rows):,} tokens; give a table of 2 to {limits.MAX_TOKENS:,}"
        raise InputError(message, path)
    for expected, (column, symbol, line) in enumerate(rows):
        if column != expected:
            message = f"{symbol!r} has the id {column} where {expected} is due"
            raise InputError(f"{message}; number the tokens from 0, each once", path, line)
    symbols = ["<space>" if symbol.isspace() else symbol for _, symbol, _ in rows]
    blank = _find(_BLANKS, symbols)
    if blank is None:
        message = f"has no blank; name the model's blank {BLANK}, adding it if it is left out"
        raise InputError(message, path)
    columns = [blank, *(column for column in range(len(symbols)) if column != blank)]
    tokens = [BLANK, *(_storable(symbols[column], column) for column in columns[1:])]
    repeated, count = Counter(tokens).most_common(1)[0]
    if count > 1:
        raise InputError(f"has the token {repeated!r} twice; give each column its own name", path)
    return TokenTable(tokens, columns)


def _json_rows(text: str, path: StrPath) -> list[tuple[int, str, int | None]]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON ({error}); mend it", path) from None
    pairs = (
        enumerate(content) if isinstance(content, list) else ((i, s) for s, i in content.items())
    )
    rows: list[tuple[int, str, int | None]] = [(column, symbol, None) for column, symbol in pairs]
    if not all(isinstance(column, int) and isinstance(symbol, str) for column, symbol, _ in rows):
        raise InputError('must map tokens to ids, as in {"<pad>": 0, "A": 1}', path)
    return rows


def _text_rows(lines: list[tuple[int, str]], path: StrPath) -> list[tuple[int, str, int | None]]:
    filled = [(number, line.split()) for number, line in lines if line.strip()]
    numbered = any(len(fields) == 2 for _, fields in filled) and not any(
        len(fields) == 2 and fields[1].startswith("-") for _, fields in filled
    )
    rows: list[tuple[int, str, int | None]] = []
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


def _fewest_pieces(text: str, ids: dict[str, int], longest: int) -> list[str]:
    """Ties go to the lower ids, which sentencepiece gives to the commoner pieces."""
    best: dict[int, tuple[int, int, list[str]]] = {0: (0, 0, [])}
    for end in range(1, len(text) + 1):
        options = [
            (best[start][0] + 1, best[start][1] + ids[piece], [*best[start][2], piece])
            for start in range(max(0, end - longest), end)
            if start in best and (piece := text[start:end]) in ids
        ]
        if options:
            best[end] = min(options)
    return best[len(text)][2] if len(text) in best else []
