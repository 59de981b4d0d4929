"""The n-gram lines of an ARPA file, as arrays."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.lang.ngram_model import LOG_ZERO

if TYPE_CHECKING:
    from snowfall_like.lang.arpa_scan import Scanner

# Below this many rows in a section, loading the compiled scanner costs more than it saves.
SCANNER_ROWS = 200_000
# IRSTLM rounds some certain events to a little over probability one.
_LOG_ONE = 0.01


class Rows(NamedTuple):
    ngrams: np.ndarray  # (M, order) word ids
    log_probs: np.ndarray
    backoffs: np.ndarray


class RowParser:
    """Numbers the words as it meets them among the unigrams."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self.ids: dict[str, int] = {}
        self._scanner: Scanner | None = None

    def parse(self, text: str, first_line: int, order: int, section_rows: int) -> Rows:
        rows = None
        if order > 1 and section_rows >= SCANNER_ROWS:
            from snowfall_like.lang.arpa_scan import Scanner

            self._scanner = self._scanner or Scanner(list(self.ids))
            rows = self._scanner.scan(text, order)
        ngrams, log_probs, backoffs = rows or self._parse_lines(text, first_line, order)
        return Rows(
            ngrams,
            log_probs.clip(LOG_ZERO, 0.0).astype(np.float32),
            backoffs.clip(LOG_ZERO, -LOG_ZERO).astype(np.float32),
        )

    def _parse_lines(self, text: str, first_line: int, order: int) -> Rows:
        ids = self.ids
        words: list[int] = []
        log_probs, backoffs = [], []
        for number, line in enumerate(text.split("\n"), first_line):
            fields = line.split()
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
                ids[fields[1]] = len(ids)
            try:
                words += [ids[word] for word in fields[1 : order + 1]]
            except KeyError as error:
                message = f"the word {error} is not among the 1-grams; add it there"
                raise InputError(message, self.path, number) from None
            log_probs.append(log_prob)
            backoffs.append(backoff)
        ngrams = np.array(words, np.int32).reshape(-1, order)
        return Rows(ngrams, np.array(log_probs), np.array(backoffs))
