"""A user's file of words to add to a lexicon."""

import logging
import math
from collections.abc import Callable
from functools import partial

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.lang.lexicon import Lexicon, check_entry
from snowfall_like.lang.lexicon_file import Entry, read_entries
from snowfall_like.lang.spelling import is_spelled, spell
from snowfall_like.lm.tags import is_tag

logger = logging.getLogger(__name__)

_GUESSES_SHOWN = 10

NewEntry = tuple[str, list[str], float]  # word, tokens, probability


def read_new_words(
    path: StrPath,
    lexicon: Lexicon,
    guess: Callable[[str], list[str]] | None = None,
    encoding: str | None = None,
) -> list[NewEntry]:
    """Entries for `lexicon.extended`, from lines of `WORD` or `WORD TOKEN...`.

    A word alone gets the lexicon's pronunciations if it has some, and a guess if not.
    """
    rows = read_entries(path, lexicon.tokens, encoding)
    if not rows:
        raise InputError("the file has no words; give one a line", path)
    entries: list[Entry] = []
    guessed = []
    for row in rows:
        if row.tokens:
            entries.append(row._replace(tokens=[_token(t, lexicon.tokens) for t in row.tokens]))
        elif row.word in lexicon:
            for ids, log_prob in lexicon.pronunciations(row.word):
                tokens = [lexicon.tokens[token] for token in ids]
                entries.append(row._replace(tokens=tokens, probability=math.exp(log_prob)))
        else:
            try:
                guess = guess or guesser(lexicon)
                entries.append(row._replace(tokens=guess(row.word)))
            except InputError as error:
                raise InputError(str(error), path, row.line) from None
            guessed.append(" ".join([row.word, *entries[-1].tokens]))
    for entry in entries:
        check_entry(entry, lexicon.tokens, path)
    if guessed:
        shown = "; ".join(guessed[:_GUESSES_SHOWN]) + ("; ..." if guessed[_GUESSES_SHOWN:] else "")
        logger.info("guessed %d pronunciation(s): %s", len(guessed), shown)
    return [(entry.word, entry.tokens, entry.probability) for entry in entries]


def guesser(lexicon: Lexicon) -> Callable[[str], list[str]]:
    """A function from any word to tokens of `lexicon`. For phones this trains a model."""
    pronounce: Callable[[str], list[str]] = partial(spell, tokens=lexicon.tokens)
    if not is_spelled(lexicon.tokens):
        from snowfall_like.lang.g2p import GraphemeToPhone

        pronounce = GraphemeToPhone.train(lexicon).pronounce
    unknown = lexicon.pronunciations(lexicon.unknown)
    noise = [lexicon.tokens[token] for token in unknown[0].tokens] if unknown else []
    return lambda word: list(noise) if noise and is_tag(word) else pronounce(word)


def _token(written: str, tokens: list[str]) -> str:
    """People copy phones from CMUdict, with its stress marks, and in either case."""
    bare = written.rstrip("012")
    forms = (written, written.upper(), written.lower(), bare, bare.upper(), bare.lower())
    return next((form for form in forms if form in tokens), written)
