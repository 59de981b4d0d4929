"""The sentences that a language model is trained or measured on, by the rules of `prepare`."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import fold, is_turkic, lower
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lm.ngram_model import SENTENCE_END, SENTENCE_START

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
        lines = read_lines(path, encoding=encoding, expected="a text with a sentence on each line")
        head = list(islice(lines, _LINES_FOR_CASE))
        if rules is None:
            rules = _Rules(vocabulary, keep_text, (line for _, line in head))
        empty, changed, example = True, 0, ""
        for number, line in chain(head, lines):
            written = _without_marks(line, path, number)
            try:
                words = list(map(rules.__getitem__, written))
            except KeyError:
                words = rules.apply(written)
                if rules.fold(" ".join(words)) != rules.fold(" ".join(written)):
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
    if rules is not None and rules.recased:
        message = "%d words of the text were matched to the %s in another letter case, such as %r"
        logger.info(message, len(rules.recased), source, min(rules.recased))


def split_sentences(texts: Iterable[str], vocabulary: Iterable[str]) -> Iterator[list[str]]:
    """`read_sentences` for sentences in memory."""
    texts = list(texts)
    rules = _Rules(vocabulary, False, texts[:_LINES_FOR_CASE])
    return (rules.apply(_without_marks(text)) for text in texts)


class _Rules(dict[str, str]):
    """What a word becomes whatever stands beside it. Only a line with another needs `apply`."""

    def __init__(self, vocabulary: Iterable[str], keep_text: bool, head: Iterable[str]) -> None:
        self._known = set(vocabulary)
        super().__init__({word: word for word in self._known})
        words = [word for line in head for word in line.split() if word[0] not in "<["]
        self._turkic = is_turkic(words) or is_turkic(sorted(self._known))
        self._folded = {self.fold(word): word for word in sorted(self._known, reverse=True)}
        self._keep_text = keep_text
        self._lower = "".join(words).islower()
        self.recased: set[str] = set()

    def fold(self, word: str) -> str:
        return fold(word, self._turkic)

    def __missing__(self, word: str) -> str:
        # An apostrophe at a word's edge may be half of a pair of quotation marks.
        new = self.apply([word]) if self._keep_text or word == word.strip("'") else []
        if [self.fold(part) for part in new] != [self.fold(word)]:
            raise KeyError(word)
        if new[0] in self._known:
            self.recased.add(word)
        return self.setdefault(word, new[0])

    def apply(self, written: list[str]) -> list[str]:
        words = []
        for stays, run in groupby(written, self._stays):
            text = " ".join(run)
            if not stays:
                text = normalise_text(text, self._turkic)
                text = lower(text, self._turkic) if self._lower else text
            words += text.split()
        # A vocabulary may tell "us" from "US".
        own = {self.fold(word): word for word in written if word in self._known}
        return [own.get(self.fold(w)) or self._folded.get(self.fold(w), w) for w in words]

    def _stays(self, word: str) -> bool:
        return self._keep_text or (word in self._known and not word.replace("'", "").isalnum())


def _without_marks(line: str, path: StrPath | None = None, number: int | None = None) -> list[str]:
    words = line.split()
    if "<" in line or "#" in line:
        words = [word for word in words if word.lower() not in (SENTENCE_START, SENTENCE_END)]
        for word in ("#0", "<eps>"):
            if word in words:
                message = f"{word!r} is a symbol that the graphs reserve; remove it"
                raise InputError(message, path, number)
    return words
