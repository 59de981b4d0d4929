"""The sentences that a language model is trained or measured on, by the rules of `prepare`."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.lang.ngram_model import SENTENCE_END, SENTENCE_START
from snowfall_like.lang.normalise import normalise_text

logger = logging.getLogger(__name__)

_LINES_FOR_CASE = 10_000


def read_sentences(
    paths: Iterable[StrPath],
    vocabulary: Iterable[str] = (),
    *,
    keep_text: bool = False,
    encoding: str | None = None,
    source: str = "vocabulary",
) -> Iterator[list[str]]:
    """The words of each line, without the <s> and </s> that some corpora put around them.

    A word that `vocabulary` has as written stays so, and one that it has in another letter case
    takes that case. Text that begins all in lower case is not put in capitals.
    """
    rules = None
    for path in paths:
        lines = read_lines(path, encoding=encoding)
        head = list(islice(lines, _LINES_FOR_CASE))
        rules = rules or _Rules(vocabulary, keep_text, (line for _, line in head))
        empty, changed, example = True, 0, ""
        for number, line in chain(head, lines):
            written = _without_marks(line, path, number)
            try:
                words = list(map(rules.settled.__getitem__, written))
            except KeyError:
                words = rules.apply(written)
                if " ".join(words).casefold() != " ".join(written).casefold():
                    changed += 1
                    example = example or f"line {number} is read as {' '.join(words)[:60]!r}"
            empty = empty and not words
            if words or not written:
                yield words
        if empty:
            raise InputError("the file has no words; give one sentence a line", path)
        if changed:
            message = "%s: %s line(s) had punctuation or markup, which is removed as in `prepare`: "
            logger.warning(message + "%s; --keep-text keeps it", path, f"{changed:,}", example)
    if rules and rules.recased:
        message = "%d words of the text were matched to the %s in another letter case, such as %r"
        logger.info(message, len(rules.recased), source, min(rules.recased))


class _Rules:
    def __init__(self, vocabulary: Iterable[str], keep_text: bool, head: Iterable[str]) -> None:
        self._known = set(vocabulary)
        self._folded = {word.casefold(): word for word in sorted(self._known, reverse=True)}
        self._keep_text = keep_text
        self._lower = "".join(
            w for line in head for w in line.split() if w[0] not in "<["
        ).islower()
        self.recased: set[str] = set()
        # What a word becomes whatever stands beside it. Most lines need no more than this.
        self.settled = {word: word for word in self._known}

    def apply(self, written: list[str]) -> list[str]:
        words = written
        if not self._keep_text:
            words = []
            for stays, run in groupby(written, self._stays):
                text = " ".join(run)
                text = text if stays else normalise_text(text)
                words += (text.lower() if self._lower and not stays else text).split()
        words = [w if w in self._known else self._folded.get(w.casefold(), w) for w in words]
        for place, (old, new) in enumerate(zip(written, words, strict=False)):
            if old.casefold() != new.casefold():
                continue
            if old in self._known:  # which may tell "us" from "US"
                words[place] = old
            elif old == old.strip("'"):  # else it may be half of a pair of quotation marks
                self.settled[old] = new
                self.recased.update([old] * (new in self._known))
        return words

    def _stays(self, word: str) -> bool:
        return word in self._known and not word.replace("'", "").isalnum()


def _without_marks(line: str, path: StrPath, number: int) -> list[str]:
    words = line.split()
    if "<" in line or "#" in line:
        words = [word for word in words if word.lower() not in (SENTENCE_START, SENTENCE_END)]
        for word in ("#0", "<eps>"):
            if word in words:
                message = f"{word!r} is a symbol that the graphs reserve; remove it"
                raise InputError(message, path, number)
    return words
