"""A back-off n-gram language model as sorted arrays: 16 bytes an n-gram."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import fold, is_turkic

SENTENCE_START, SENTENCE_END, UNKNOWN = "<s>", "</s>", "<unk>"
LOG_ZERO = -99.0  # ARPA's stand-in for the logarithm of zero
_NO_UNKNOWN = -100.0  # what KenLM gives a strange word when the model has no <unk>
_SENTENCES_AT_ONCE = 20_000


class Level(NamedTuple):
    """The n-grams of one order. Logarithms are to base 10."""

    # int64, ascending: (index of the first n-1 words in the level below) * len(words) + last word.
    # The unigrams' keys are the word ids.
    keys: np.ndarray
    log_probs: np.ndarray  # float32
    backoffs: np.ndarray  # float32; zeros in the top level


class Perplexity(NamedTuple):
    perplexity: float  # a word, counting each sentence's end and scoring strange words as <unk>
    perplexity_without_oov: float
    logprob: float
    words: int
    oov: int
    sentences: int


class NgramModel:
    """`words[i]` has id i, with <s> and </s> among them. `levels[n - 1]` holds the n-grams.

    The first n-1 words of every n-gram are an n-gram too; its last n-1 words need not be.
    """

    def __init__(self, words: list[str], levels: list[Level]) -> None:
        self.words = words
        self.levels = levels
        self._ids = {word: index for index, word in enumerate(words)}
        self.start_id, self.end_id = self._ids[SENTENCE_START], self._ids[SENTENCE_END]
        self.unknown_id = self._ids.get(UNKNOWN, self._ids.get(UNKNOWN.upper(), -1))

    @property
    def order(self) -> int:
        return len(self.levels)

    @property
    def counts(self) -> list[int]:
        return [len(level.keys) for level in self.levels]

    def __contains__(self, word: str) -> bool:
        return word in self._ids or fold(word, self._turkic) in self._folded

    def word_id(self, word: str) -> int:
        """The id of `word` in any letter case, else that of <unk>, else -1."""
        index = self._ids.get(word)
        if index is None:
            return self._folded.get(fold(word, self._turkic), self.unknown_id)
        return index

    def check_shares_words(self, words: Iterable[str]) -> None:
        """Refuse a lexicon or text that has no real word in common with the model."""
        marks = (-1, self.unknown_id, self.start_id, self.end_id)
        if all(self.word_id(word) in marks for word in words):
            sample = [word for index, word in enumerate(self.words[:8]) if index not in marks]
            message = f"the language model ({', '.join(sample)}, ...) shares no word with the"
            raise InputError(f"{message} lexicon; give the two for the same language and units")

    def score(self, words: Sequence[str]) -> float:
        """log10 of the probability of a sentence, its end included."""
        return float(self.scores(words).sum())

    def scores(self, words: Sequence[str]) -> np.ndarray:
        """log10 of the probability of each word of a sentence, and then of its end."""
        return self.log_probs(self._in_context([words]))

    def perplexity(self, sentences: Iterable[Sequence[str]]) -> Perplexity:
        """A model without <unk> has no probability for a strange word, which is then left out."""
        known = strange = 0.0
        tokens = oov = count = 0
        remaining = iter(sentences)
        while batch := list(islice(remaining, _SENTENCES_AT_ONCE)):
            ngrams = self._in_context(batch)
            log_probs, is_strange = self.log_probs(ngrams), ngrams[:, -1] == self.unknown_id
            known += float(log_probs[~is_strange].sum())
            strange += float(log_probs[is_strange].sum())
            tokens, oov, count = tokens + len(ngrams), oov + is_strange.sum(), count + len(batch)
        if not count:
            raise InputError("the text has no sentences; give one a line")
        without = _ten_to(-known / (tokens - oov))
        if self.unknown_id < 0:
            return Perplexity(without, without, known, tokens - count, int(oov), count)
        total = known + strange
        return Perplexity(_ten_to(-total / tokens), without, total, tokens - count, int(oov), count)

    def log_probs(self, ngrams: np.ndarray) -> np.ndarray:
        """log10 P(last | the others) for (M, n) word ids, n <= order. An id of -1 matches none."""
        result = np.full(len(ngrams), _NO_UNKNOWN)
        for order in range(1, ngrams.shape[1] + 1):
            if order > 1:
                contexts = self.find(ngrams[:, -order:-1])
                result[contexts >= 0] += self.levels[order - 2].backoffs[contexts[contexts >= 0]]
            found = self.find(ngrams[:, -order:])
            result[found >= 0] = self.levels[order - 1].log_probs[found[found >= 0]]
        return result

    def find(self, ngrams: np.ndarray) -> np.ndarray:
        """The index in level n of each row of (M, n) word ids, or -1."""
        index = ngrams[:, 0].astype(np.int64)
        for level, word in zip(self.levels[1:], ngrams.T[1:], strict=False):
            if not len(level.keys):
                return np.full(len(ngrams), -1)
            keys = np.where((index < 0) | (word < 0), -1, index * len(self.words) + word)
            index = np.minimum(level.keys.searchsorted(keys), len(level.keys) - 1)
            index[level.keys[index] != keys] = -1
        return index

    def ngrams(self, order: int, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The (M, order) word ids of `rows` of a level."""
        columns = []
        for level in reversed(self.levels[:order]):
            rows, word = np.divmod(level.keys[rows], len(self.words))
            columns.append(word.astype(np.int32))
        return np.stack(columns[::-1], axis=1)

    def _in_context(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """(M, order) ids: each word and sentence end, after the words before it or -1."""
        stream: list[int] = []
        for sentence in sentences:
            stream += [-1] * self.order + [self.start_id]
            stream += [*map(self.word_id, sentence), self.end_id]
        lengths = np.array([len(sentence) + 1 for sentence in sentences])
        padding = np.repeat(np.arange(1, len(sentences) + 1) * (self.order + 1), lengths)
        positions = np.arange(lengths.sum()) + padding
        return np.array(stream)[positions[:, None] + np.arange(1 - self.order, 1)]

    @cached_property
    def _turkic(self) -> bool:
        return is_turkic(self.words)

    @cached_property
    def _folded(self) -> dict[str, int]:
        likeliest_last = np.argsort(self.levels[0].log_probs, kind="stable").tolist()
        return {fold(self.words[index], self._turkic): index for index in likeliest_last}


def _ten_to(exponent: float) -> float:
    return 10.0 ** min(float(exponent), 300.0)
