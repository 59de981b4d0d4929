"""Reading and writing n-gram models in the ARPA text format.

Other tools' files may have spaces for tabs, text around the model, rows in any order, no back-off
weights, an empty top order, any order up to 32, and `<S>` or `<UNK>` in capitals. Without `</s>`,
sentences end at no cost. A file is refused if it is cut short, has other counts than its header,
holds an n-gram twice, or uses a word that its unigrams lack.
"""

import logging
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path
from snowfall_like.base.textio import StrPath, read_blocks, reread_lines
from snowfall_like.lm.ngram_model import (
    LOG_ZERO,
    SENTENCE_END,
    SENTENCE_START,
    Level,
    NgramModel,
)

logger = logging.getLogger(__name__)

_MARKER = re.compile(r"^[^\S\n]*\\(data\\|end\\|\d{1,3}-grams:)[^\S\n]*\n", re.M | re.I)
_COUNT = re.compile(r"\s*ngram\s+(\d{1,3})\s*=\s*(\d{1,18})\s*", re.I)
_FIELD = re.compile(r"[^ \t]+")
_MAX_ORDER = 32
_ROWS_AT_ONCE = 1 << 16
# Below this many rows in a section, loading the compiled scanner costs more than it saves.
SCANNER_ROWS = 200_000
# IRSTLM rounds some certain events to a little over probability one.
_LOG_ONE = 0.01


class _Rows(NamedTuple):
    ngrams: np.ndarray  # (M, order) word ids
    log_probs: np.ndarray
    backoffs: np.ndarray


def read_arpa(path: StrPath, encoding: str | None = None) -> NgramModel:
    """Read an ARPA file, compressed or not. A log of zero, however written, becomes -99.

    Words get composed accents, and _ for a no-break space. Those that then agree are merged.
    """
    reader: _Reader | None = None
    number = 0
    for number, marker, text in _pieces(path, encoding):
        if reader is None:
            reader = _Reader(path) if marker == "data\\" else None
        elif marker == "end\\":
            return reader.finish(number)
        elif marker:
            reader.begin_section(marker, number)
        else:
            reader.add(text, number)
    if reader is None:
        message = "there is no \\data\\ line, so this is not an ARPA file"
        raise InputError(f"{message}; make one from text with `snowfall-like lm train`", path)
    message = "the file is cut short, with no \\end\\ line; copy or make it again"
    raise InputError(message, path, number + max(text.count("\n") - 1, 0))


def write_arpa(model: NgramModel, path: StrPath) -> None:
    """Write `model`, compressed if `path` ends in .gz, .xz or .bz2."""
    from xopen import xopen

    # Level 2 is several times as fast as the default, for a fifth more bytes.
    with atomic_path(path) as scratch, xopen(scratch, "wb", compresslevel=2, threads=0) as file:
        file.writelines(text.encode() for text in _arpa_text(model))


def _arpa_text(model: NgramModel) -> Iterator[str]:
    yield "\\data\\\n" + "".join(f"ngram {n}={c}\n" for n, c in enumerate(model.counts, 1))
    words = np.array(model.words, dtype=object)
    for order, level in enumerate(model.levels, 1):
        yield f"\n\\{order}-grams:\n"
        has_backoff = order < model.order
        layout = "%.7g\t" + " ".join(["%s"] * order) + "\t%.7g" * has_backoff + "\n"
        for first in range(0, len(level.keys), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            columns = [level.log_probs[rows], words[model.ngrams(order, rows)]]
            cells = np.column_stack(columns + [level.backoffs[rows]] * has_backoff)
            yield (layout * len(cells) % tuple(cells.ravel().tolist())).replace("\t0\n", "\n")
    yield "\n\\end\\\n"


def _pieces(path: StrPath, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    """(line number, marker, "") for each marker line and (line number, "", text) between them."""
    expected = "a language model in the ARPA format"
    for number, block in read_blocks(path, encoding=encoding, compose=False, expected=expected):
        parts = _MARKER.split(block) if "\\" in block else [block]
        for index, part in enumerate(parts):
            if index % 2:
                yield number, part.lower(), ""
                number += 1
            elif part:
                yield number, "", part
                number += part.count("\n") if len(parts) > 1 else 0


class _Reader:
    """Builds the levels one by one. Rows become keys at once, so their words are not kept."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self.declared: dict[int, int] = {}
        self.ids: dict[str, int] = {}  # by the word as the model spells it
        self.written: dict[str, int] = {}  # by the word as the file does
        self.merged: set[int] = set()
        self.scanner: Any = None
        self.model: NgramModel | None = None
        self.order = self.found = 0
        self.parts: list[Level] = []
        self.orphans: list[_Rows] = []

    def begin_section(self, marker: str, number: int) -> None:
        order = int(marker.partition("-")[0]) if marker[0].isdecimal() else 0
        if order <= self.order or order not in self.declared:
            message = f"\\{marker} is out of order or not in the header; mend the `ngram N=` lines"
            raise InputError(message, self.path, number)
        while self.order < order:
            self._next_section(number)

    def add(self, text: str, number: int) -> None:
        if self.order == 0:
            return self._add_counts(text, number)
        scanned = None
        if self.order > 1 and self.declared[self.order] >= SCANNER_ROWS:
            from snowfall_like.lm.arpa_scan import Scanner

            self.scanner = self.scanner or Scanner(self.written)
            scanned = self.scanner.scan(text, self.order)
        ngrams, log_probs, backoffs = scanned or self._parse(text, number)
        log_probs = log_probs.clip(LOG_ZERO, 0.0).astype(np.float32)
        backoffs = backoffs.clip(LOG_ZERO, -LOG_ZERO).astype(np.float32)
        self.found += len(ngrams)
        keys = ngrams[:, -1].astype(np.int64)
        if self.model is None:
            return self.parts.append(Level(keys, log_probs, backoffs))
        contexts = self.model.find(ngrams[:, :-1])
        keys += contexts * len(self.model.words)
        known = contexts >= 0
        self.parts.append(Level(keys[known], log_probs[known], backoffs[known]))
        if not known.all():
            self.orphans.append(_Rows(ngrams[~known], log_probs[~known], backoffs[~known]))

    def finish(self, number: int) -> NgramModel:
        while self.order <= max(self.declared, default=0):
            self._next_section(number)
        if self.model is None:
            message = "the header has no `ngram 1=COUNT` line; make the file again"
            raise InputError(message, self.path, number)
        levels = self.model.levels
        # An empty top order still means that the back-off weights below it apply.
        while not len(levels[-1].keys) and not levels[-2].backoffs.any():
            levels.pop()
        levels[-1].backoffs[:] = 0.0
        return self.model

    def _parse(self, text: str, first_line: int) -> _Rows:
        ids, order = self.written, self.order
        words: list[int] = []
        log_probs, backoffs = [], []
        for number, line in enumerate(text.split("\n"), first_line):
            fields = line.split() if line.isascii() else self._fields(line)
            if not fields:
                continue
            try:
                log_prob = float(fields[0])
                backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
            except ValueError:
                log_prob = backoff = math.nan
            if not (0 < len(fields) - order < 3 and log_prob <= _LOG_ONE and backoff < math.inf):
                message = (
                    f"expected a log10 probability of at most 0, {order} word(s) and perhaps a "
                    f"back-off weight, not {line[:80]!r}; mend the line, or copy the file again"
                )
                raise InputError(message, self.path, number)
            if order == 1:
                if fields[1] in ids:
                    message = f"the word {fields[1]!r} is listed twice; keep one"
                    raise InputError(message, self.path, number)
                if (word := _spelling(fields[1])) in self.ids:
                    self.merged.add(self.ids[word])
                ids[fields[1]] = self.ids.setdefault(word, len(self.ids))
            try:
                words += [ids.get(w) or self.ids[_spelling(w)] for w in fields[1 : order + 1]]
            except KeyError as error:
                message = f"the word {error} is not among the 1-grams; add it there"
                raise InputError(message, self.path, number) from None
            log_probs.append(log_prob)
            backoffs.append(backoff)
        ngrams = np.array(words, np.int32).reshape(-1, order)
        return _Rows(ngrams, np.array(log_probs), np.array(backoffs))

    def _fields(self, line: str) -> list[str]:
        """A no-break space is part of a word, unless only splitting there gives a sound row."""
        fields = _FIELD.findall(line)
        words = fields[1 : self.order + 1]
        known = self.order == 1 or all(_spelling(word) in self.ids for word in words)
        sound = known and len(words) == self.order and fields[0].isascii()
        return fields if sound else line.split()

    def _add_counts(self, text: str, first: int) -> None:
        for number, line in enumerate(text.split("\n"), first):
            if match := _COUNT.fullmatch(line):
                if not 1 <= int(match[1]) <= _MAX_ORDER:
                    message = f"the order must be from 1 to {_MAX_ORDER}; mend the line"
                    raise InputError(message, self.path, number)
                self.declared[int(match[1])] = int(match[2])
            elif line.strip():
                message = f"expected `ngram N=COUNT` or \\1-grams:, not {line[:60]!r}"
                raise InputError(f"{message}; mend the line", self.path, number)

    def _next_section(self, number: int) -> None:
        if self.order:
            declared = self.declared.get(self.order, 0)
            if self.found != declared:
                message = f"the header gives {declared} {self.order}-grams and the file has"
                raise InputError(f"{message} {self.found}; make it again", self.path, number)
            if self.order == 1 and not declared:
                raise InputError("the model has no words; make it again", self.path, number)
            self._close_level()
        self.order += 1
        self.found = 0

    def _words(self) -> list[str]:
        """The unigrams, with <s> and </s> in lower case, and added if the file lacks them."""
        ids = self.ids
        # A word list with probabilities is a model too; its sentences end for free.
        marks = {SENTENCE_START: LOG_ZERO, SENTENCE_END: 0.0}
        for mark, log_prob in marks.items():
            if mark not in ids and mark.upper() not in ids:
                self.parts.append(_level([len(ids)], [log_prob], [0.0]))
                ids[mark] = len(ids)
        respelled = {mark.upper(): mark for mark in marks if mark not in ids}
        return [respelled.get(word, word) for word in ids]

    def _close_level(self) -> None:
        if self.model is None:
            self.model = NgramModel(self._words(), [])
        level = Level(*map(np.concatenate, zip(_level([], [], []), *self.parts, strict=True)))
        self.parts = []
        if (level.keys[1:] < level.keys[:-1]).any():
            ascending = np.argsort(level.keys)
            level = Level(*(column[ascending] for column in level))
        self.model.levels.append(level)
        if self.orphans:
            _insert(self.model, _Rows(*map(np.concatenate, zip(*self.orphans, strict=True))))
            self.orphans = []
        keys = self.model.levels[-1].keys
        repeated = np.flatnonzero(keys[1:] == keys[:-1])
        ngrams = self.model.ngrams(self.order, repeated)
        respelled = np.isin(ngrams, list(self.merged))
        if len(faulty := ngrams[~respelled.any(1)]):
            words = [self.model.words[i] for i in faulty[0]]
            lines = (n for n, x in reread_lines(self.path) if x.split()[1:][: self.order] == words)
            message = f"the n-gram {' '.join(words)!r} is listed twice; keep one"
            raise InputError(message, self.path, next(islice(lines, 1, None), None))
        if len(repeated):
            self.model.levels[-1] = _merge(self.model.levels[-1], repeated, respelled)
        if self.order == 1 and self.merged:
            message = "%s: %d word(s) have two spellings, which are merged, such as %r"
            logger.info(message, self.path, len(self.merged), self.model.words[min(self.merged)])


def _spelling(word: str) -> str:
    return word if word.isascii() else "_".join(unicodedata.normalize("NFC", word).split()) or "_"


def _merge(level: Level, repeated: np.ndarray, respelled: np.ndarray) -> Level:
    """Join each row in `repeated` with the next. `respelled` marks their merged words.

    Two spellings of the predicted word share its probability, so they add up. Two spellings of a
    context each estimate the same thing, and the likelier row stands for both.
    """
    _, log_probs, backoffs = level
    for row, in_context in zip(repeated.tolist(), respelled[:, :-1].sum(1), strict=True):
        likelier = row + log_probs[row : row + 2].argmax()
        total = min(math.log10(sum(10.0 ** log_probs[row : row + 2].astype(float))), 0.0)
        backoffs[row + 1] = backoffs[likelier]
        log_probs[row + 1] = log_probs[likelier] if in_context else total
    return Level(*(np.delete(column, repeated) for column in level))


def _level(keys: list[int], log_probs: list[float], backoffs: list[float]) -> Level:
    return Level(np.array(keys, np.int64), *np.array([log_probs, backoffs], np.float32))


def _insert(model: NgramModel, rows: _Rows) -> None:
    """Add n-grams whose contexts some pruning tool removed, and those contexts.

    A restored context gets the probability that backing off gave it, so that no score changes.
    """
    order, size = rows.ngrams.shape[1], len(model.words)
    contexts = rows.ngrams[:, :-1]
    missing = contexts[model.find(contexts) < 0]
    if len(missing):
        missing = np.unique(missing, axis=0)
        log_probs = model.log_probs(missing).astype(np.float32)
        _insert(model, _Rows(missing, log_probs, np.zeros_like(log_probs)))
    old = model.levels[order - 1]
    new = Level(model.find(contexts) * size + rows.ngrams[:, -1], rows.log_probs, rows.backoffs)
    joined = Level(*map(np.concatenate, zip(old, new, strict=True)))
    ascending = np.argsort(joined.keys, kind="stable")
    model.levels[order - 1] = Level(*(column[ascending] for column in joined))
    if order < model.order:
        above = model.levels[order]
        context, word = np.divmod(above.keys, size)
        moved = np.flatnonzero(ascending < len(old.keys))
        model.levels[order] = above._replace(keys=moved[context] * size + word)
