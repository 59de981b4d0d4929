"""The words of a text that is to be aligned, and what each of them may sound like."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import HAN, fold, is_turkic, without_accents
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import Lexicon, Pronunciation, is_real_word
from snowfall_like.lang.normalise import Written, written_words
from snowfall_like.lang.spelling import WORD_START, is_spelled, is_unspaced, spell
from snowfall_like.lang.token_table import spelling_table
from snowfall_like.lm.tags import TAG, is_tag

logger = logging.getLogger(__name__)

Ways = tuple[Pronunciation, ...]
_WORDS_NAMED = 20
# The most letters of speech that a character stands for: 7777 is "seven thousand seven hundred...".
_SYMBOL_LETTERS, _SYLLABLE_LETTERS, _ABBREVIATED_LETTERS, _TAG_LETTERS = 10, 6, 5, 40
_SPARE_LETTERS = 6
_SYLLABLE = re.compile(f"[{HAN}\uac00-\ud7a3]")
_NO_VOWEL = re.compile(r"[B-DF-HJ-NP-TV-XZ]{1,5}", re.IGNORECASE)
_SHORTENED = re.compile(r"\W*[^\W\d]{1,4}\.[,;:]?")
_HAN_RUN = re.compile(f"{TAG.pattern}|[{HAN}]+")
# Where a word of Chinese or Japanese meets another script, or follows punctuation.
_SCRIPT_EDGE = re.compile(
    rf"{TAG.pattern}|(?<=[^\W{HAN}])(?=[{HAN}])|(?<=[{HAN}])(?=[^\W{HAN}]|[“（「『《])"
    r"|(?<=[，。、；：？！”）」』》])(?=[\w“（「『《])"
    rf"|(?<=[,.;:?!…—])(?=[{HAN}])"
)
_LONGEST_HAN_WORD = 4


class TextWord(NamedTuple):
    word: str
    written: str  # as in `Word`
    line: int
    spellings: Ways = ()
    letters: int = 0  # if not 0, it may also be any speech of up to this many letters

    @property
    def known(self) -> bool:
        return bool(self.spellings)


def text_words(text: str, lang: Lang) -> list[TextWord]:
    """A word is looked up, or else spelt, or else spelt without what the model has no token for.

    One that is still without tokens is a wildcard. So is, beside its tokens, one that was changed
    to fit or that looks like an abbreviation.
    """
    lexicon, speller = lang.lexicon, _speller(lang.lexicon)
    # A model that came with no lexicon has too few words to tell its language by.
    turkic = lexicon.turkic or is_turkic(text.split())
    found = [Written(w, w, n) for n, line in enumerate(text.split("\n")) for w in line.split()]
    if not all(each.word in lexicon and not _is_phrase(each.word) for each in found):
        found = written_words(_divided(text, lexicon), turkic)
    if not found:
        raise InputError("the transcript has no words; give the words that are spoken")

    @cache
    def ways(word: str) -> Ways:
        if lexicon.resolve(word) != lexicon.unknown:
            return lexicon.pronunciations(word)
        is_spoken = is_real_word(word) and not is_tag(word)
        return speller(word, turkic) if speller and is_spoken else ()

    words, is_cased = [], any(map(str.islower, text))
    for (word, written, line), after in zip(found, [*found[1:], None], strict=True):
        letters = 0
        if not (spellings := ways(word)):
            bare = without_accents(fold(word, turkic)).replace("'", "")
            spellings, letters = ways(bare) if bare.isalpha() else (), _most_letters(word)
        elif speller and _is_abbreviation(word, written, after, is_cased):
            letters = _SPARE_LETTERS + _ABBREVIATED_LETTERS * len(word)
        words.append(TextWord(word, written, line, spellings, letters))
    _check_known([word for word in words if not is_tag(word.word)])
    return words


def _check_known(words: list[TextWord]) -> None:
    unknown = [word.word for word in words if not word.known]
    distinct = list(dict.fromkeys(unknown))
    more = f" and {len(distinct) - _WORDS_NAMED} more" if distinct[_WORDS_NAMED:] else ""
    named = " ".join(distinct[:_WORDS_NAMED]) + more
    if 2 * len(unknown) > len(words):
        raise InputError(
            f"the text does not match the audio's model, which knows only "
            f"{len(words) - len(unknown)} of its {len(words)} words, and not {named}; write "
            "numbers as words, add words with --words, or take a model of the text's language"
        )
    if unknown:
        logger.warning("not in the lexicon, so without phone times (--words adds them): %s", named)


def _most_letters(word: str) -> int:
    if is_tag(word):
        return _TAG_LETTERS
    if _NO_VOWEL.fullmatch(word):
        return _SPARE_LETTERS + _ABBREVIATED_LETTERS * len(word)
    symbols = sum(not (c.isalpha() or c in "'.,:") for c in word)
    syllables = len(_SYLLABLE.findall(word))
    return (
        _SPARE_LETTERS
        + 2 * len(word)
        + (_SYMBOL_LETTERS - 2) * symbols
        + (_SYLLABLE_LETTERS - 2) * syllables
    )


def _is_abbreviation(word: str, written: str, after: Written | None, is_cased: bool) -> bool:
    """Mr, Prof., etc. and BBC, but not the "them." that ends a sentence."""
    if _NO_VOWEL.fullmatch(word) or word.upper() == "ETC":
        return True
    if is_cased and written.isupper() and 1 < len(word) <= 4 and word.isalpha():
        return True
    if after is None or not _SHORTENED.fullmatch(written):
        return False
    return written.istitle() or not after.written[:1].isupper()


@lru_cache(maxsize=2)
def _speller(lexicon: Lexicon) -> Callable[[str, bool], Ways] | None:
    """What gives any word its tokens, if they are letters or pieces."""
    table, ids = spelling_table(lexicon), {token: n for n, token in enumerate(lexicon.tokens)}
    if table is None and not is_spelled(lexicon.tokens):
        return None

    def own(word: str, turkic: bool) -> list[list[str]]:
        with suppress(InputError):
            pieces = spell(word, lexicon.tokens, turkic)
            is_inside = is_unspaced(word) and pieces[0] == WORD_START
            return [pieces, pieces[1:]] if is_inside else [pieces]
        return []

    def ways(word: str, turkic: bool) -> Ways:
        spelt = (table.spellings if table else own)(word, turkic)
        return tuple(Pronunciation(tuple(ids[piece] for piece in pieces)) for pieces in spelt)

    return ways


def _is_phrase(word: str) -> bool:
    """A lexicon made from unspaced transcripts has whole sentences for words."""
    return len(word) > _LONGEST_HAN_WORD and bool(_HAN_RUN.fullmatch(word)) and not is_tag(word)


def _divided(text: str, lexicon: Lexicon) -> str:
    """With a zero-width space between the words of Chinese and Japanese, or their characters."""

    def divide(run: re.Match[str]) -> str:
        parts, place = [], 0
        while place < len(run[0]) and not run[1]:
            heads = (run[0][place : place + size] for size in range(_LONGEST_HAN_WORD, 1, -1))
            parts.append(next((head for head in heads if head in lexicon), run[0][place]))
            place += len(parts[-1])
        return run[1] or "\u200b".join(parts)

    if not re.search(f"[{HAN}]", text):
        return text
    return _HAN_RUN.sub(divide, _SCRIPT_EDGE.sub(lambda edge: edge[0] or "\u200b", text))
