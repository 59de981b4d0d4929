"""The words in a tokenizer's ids, for a loss that is given no texts."""

from collections.abc import Iterable

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.lexicon_free import TokenSpeller
from snowfall_like.graphs.bigram import token_columns
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import Lexicon, is_real_word


class WordReader:
    """Reads sequences of tokens, numbered as in `Sequences`, as words.

    `lexicon` is the lang's over those tokens. It also has every word of `sequences` as it is
    spelt there, so that a transcript is among its own competitors.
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
        separator = tokens.index(lang.tokens[lang.separator]) if lang.separator else 0
        self._speller, self.lexicon = TokenSpeller(tokens, separator), lexicon
        self._words: dict[tuple[int, ...], str] = {}
        if self._speller.spells_words:
            ending = [tokens[separator]] if separator else []
            spelt = {word for sequence in sequences for word in self._speller(sequence.tolist())}
            self.lexicon = lexicon.extended(
                (word, [tokens[token] for token in spelling] + ending)
                for word, spelling in sorted(spelt)
                if word.split() == [word] and is_real_word(word)
            )
        else:
            for word in reversed(lexicon.words):
                self._words |= {spoken.tokens: word for spoken in lexicon.pronunciations(word)}
        self._longest = max(map(len, self._words), default=0)

    def text(self, sequence: np.ndarray) -> str:
        """Where tokens mark no word's end, as phones do not, the fewest words that spell them."""
        tokens, unknown = tuple(sequence.tolist()), self.lexicon.unknown
        if self._speller.spells_words:
            return " ".join(word or unknown for word, _ in self._speller(tokens))
        # For each beginning of the tokens: how many are left unread, in how many words, and those.
        best = [(0, 0, "")]
        for end in range(1, len(tokens) + 1):
            ways = [(best[-1][0] + 1, *best[-1][1:])]
            for start in range(max(end - self._longest, 0), end):
                if word := self._words.get(tokens[start:end]):
                    unread, count, text = best[start]
                    ways.append((unread, count + 1, f"{text} {word}"))
            best.append(min(ways))
        return best[-1][2].strip()
