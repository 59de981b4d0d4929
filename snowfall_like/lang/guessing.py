"""The tokens of words that a lexicon lacks."""

from functools import cached_property
from typing import TYPE_CHECKING

from snowfall_like.base.errors import InputError
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.spelling import is_spelled, spell
from snowfall_like.lang.token_table import TokenTable, spelling_table
from snowfall_like.lm.tags import is_tag

if TYPE_CHECKING:
    from snowfall_like.lang.g2p import GraphemeToPhone

_WORDS_CHECKED = 200


class Guesser:
    """Spells a word as `lexicon` spells its own. For phones, its first guess trains a model."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def __call__(self, word: str, count: int = 1) -> list[tuple[list[str], float]]:
        """One or more ways to say `word`, with their probabilities: for phones, up to `count`."""
        lexicon = self._lexicon
        if is_tag(word) and (unknown := lexicon.pronunciations(lexicon.unknown)):
            return [([lexicon.tokens[token] for token in unknown[0].tokens], 1.0)]
        if table := self._table:
            if found := table.nearest_spellings(word, lexicon.turkic):
                return [(tokens, 1.0) for tokens in found]
            raise InputError(f"the model's tokens cannot spell {word!r}; give its tokens after it")
        if is_spelled(lexicon.tokens):
            return [(spell(word, lexicon.tokens, lexicon.turkic), 1.0)]
        return self._phones.guesses(word, count)

    @cached_property
    def spells(self) -> bool:
        return bool(self._table) or is_spelled(self._lexicon.tokens)

    @cached_property
    def _table(self) -> TokenTable | None:
        return spelling_table(self._lexicon, len(self._lexicon) // _WORDS_CHECKED + 1)

    @cached_property
    def _phones(self) -> "GraphemeToPhone":
        from snowfall_like.lang.g2p import GraphemeToPhone

        return GraphemeToPhone.train(self._lexicon)
