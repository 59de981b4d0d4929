"""The words in a tokenizer's ids, for a loss that is given no texts."""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.lexicon_free import TokenSpeller
from snowfall_like.graphs.bigram import token_columns
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import MAX_UNKNOWN_RATE, Lexicon, is_real_word

logger = logging.getLogger(__name__)
_Tokens = tuple[int, ...]


class WordReader:
    """Reads sequences of tokens, numbered as in `Sequences`, as words.

    `lexicon` is the lang's over those tokens. It also has every word of `sequences` as it is
    spelt there, `<unk>` and `</s>` included, so that a transcript is among its own competitors.
    """

    def __init__(
        self, lang: Lang, num_tokens: int, blank: int, sequences: Iterable[np.ndarray]
    ) -> None:
        if lang.columns[0] != blank:
            message = f"the lang has its blank in column {lang.columns[0]}, and the loss in {blank}"
            raise InputError(f"{message}; give both the same blank=")
        # A model may have more columns than its tokenizer has tokens, or lack some special ones.
        names = dict(zip(lang.columns, lang.tokens, strict=True))
        tokens = [names.get(c, f"<unused{c}>") for c in token_columns(num_tokens, blank).tolist()]
        lexicon = lang.lexicon.with_columns(None)
        if tokens != lexicon.tokens:
            entries = (
                (word, [lexicon.tokens[token] for token in spelling], float(np.exp(log_prob)))
                for word in lexicon.words
                for spelling, log_prob in lexicon.pronunciations(word)
                if word != lexicon.unknown
            )
            lexicon = Lexicon.from_entries(entries, tokens)
        self._separator = tokens.index(lang.tokens[lang.separator]) if lang.separator else 0
        self._speller = TokenSpeller(tokens, self._separator)
        self._words: dict[_Tokens, str] = {}
        for word in [lexicon.unknown] if self._speller.spells_words else reversed(lexicon.words):
            self._words |= {spoken.tokens: word for spoken in lexicon.pronunciations(word)}
        self._longest = max(map(len, self._words), default=0)
        spelt = Counter(word for sequence in sequences for word in self._read(sequence))
        self.lexicon = lexicon.extended(
            (word, [tokens[token] for token in spelling]) for word, spelling in sorted(spelt)
        )
        new = Counter({entry: count for entry, count in spelt.items() if entry[0] not in lexicon})
        if new.total() > MAX_UNKNOWN_RATE * spelt.total():
            logger.warning(
                "most words of the targets are not in the lang, such as %s; check that its tokens "
                "have the targets' ids, and that its LM is of this language",
                ", ".join(word for (word, _), _ in new.most_common(5)),
            )

    def text(self, sequence: np.ndarray) -> str:
        return " ".join(word for word, _ in self._read(sequence))

    def chain(self, sequence: np.ndarray) -> TokenGraph:
        """Just these tokens, with the cells of P, and each word's id on its first token."""
        count, start, words = len(sequence), 0, np.zeros(len(sequence), np.int32)
        for word, spelling in self._read(sequence):
            [words[start]] = self.lexicon.word_ids(self.lexicon.resolve(word))
            start += len(spelling)
        states, rows = np.arange(count + 1), np.append(0, sequence) * len(self.lexicon.tokens)
        arcs = states[:-1], states[1:], sequence, np.zeros(count)
        final_scores = np.where(states == count, 0.0, -np.inf)
        return TokenGraph(*arcs, final_scores, words, rows[:-1] + sequence, rows)

    def _read(self, sequence: np.ndarray) -> list[tuple[str, _Tokens]]:
        """Words with their spellings, which together hold every token."""
        tokens = tuple(sequence.tolist())
        if self._separator:
            words = self._separated(tokens)
        else:
            words = self._speller(tokens) if self._speller.spells_words else self._fewest(tokens)
        return [(self._words.get(own) or _name(word, own), own) for word, own in words]

    def _separated(self, tokens: _Tokens) -> list[tuple[str, _Tokens]]:
        """Each word ends with the separator, the last one too."""
        if tokens and tokens[-1] != self._separator:
            tokens = (*tokens, self._separator)
        ends = [end for end, token in enumerate(tokens, 1) if token == self._separator]
        spellings = (tokens[start:end] for start, end in pairwise([0, *ends]))
        return [(" ".join(w for w, _ in self._speller(own) if w), own) for own in spellings]

    def _fewest(self, tokens: _Tokens) -> list[tuple[str, _Tokens]]:
        """Where tokens mark no word's end, as phones do not, the fewest words that spell them."""
        # For each beginning of the tokens: how many are in no word, how many words, and their ends.
        best: list[tuple[int, int, tuple[int, ...]]] = [(0, 0, (0,))]
        for end in range(1, len(tokens) + 1):
            ways = [(best[-1][0] + 1, *best[-1][1:])]
            for start in range(max(end - self._longest, 0), end):
                if tokens[start:end] in self._words:
                    unread, count, ends = best[start]
                    ways.append((unread, count + 1, ends))
            unread, count, ends = min(ways)
            best.append((unread, count, (*ends, end)))
        spellings = (tokens[start:end] for start, end in pairwise(best[-1][2]))
        return [(self._words.get(own, ""), own) for own in spellings]


def _name(text: str, spelling: _Tokens) -> str:
    """What is not one word, such as `</s>` or a second separator, is named by its tokens."""
    is_word = text.split() == [text] and is_real_word(text)
    return text if is_word else f"<{'+'.join(map(str, spelling))}>"
