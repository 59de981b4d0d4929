"""New words and boosted phrases in a lang's graph, with no retraining."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from snowfall_like import __version__
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.base.user_cache import cache_folder, entry_name, forget_oldest, is_cached
from snowfall_like.graphs.ragged import check_arcs
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.lang_dir import SUMMARY_FILE, Lang, LangDir
from snowfall_like.lang.lexicon import Lexicon, check_entry
from snowfall_like.lang.lexicon_file import Entry
from snowfall_like.lang.new_words import guesser, read_new_words
from snowfall_like.lang.token_table import spelling_table

logger = logging.getLogger(__name__)

_WEIGHTED = re.compile(r"(.*?)(?:\s+:|\s*\t\s*(?=[-+.\d]+$))\s*(\S+)")

# A listed word is at least this likely with no context, and as likely as the average word.
NEW_WORD_PROBABILITY = 1e-4
# Natural logs, for each word of a phrase: without a weight of its own, and at most.
_PHRASE_WEIGHT, _MAX_PHRASE_WEIGHT = 2.0, 100.0
CACHED_GRAPHS = 8


class Phrase(NamedTuple):
    words: list[str]
    weight: float
    line: int


def adapt_lang(
    lang: Lang, words_file: StrPath | None, boost_file: StrPath | None, encoding: str | None = None
) -> Lang:
    """`lang` with the words and phrases of these files. Its tokens and word ids stay.

    For a stored `lang`, the result is built once for each content and kept in the user's cache.
    """
    if words_file is None and boost_file is None:
        return lang
    phrases = [] if boost_file is None else read_phrases(boost_file, encoding)
    if not isinstance(lang, LangDir):
        return _adapted(lang, words_file, phrases, boost_file, encoding)
    rows = () if words_file is None else read_lines(words_file, encoding=encoding)
    lines = [line.split() for _, line in rows]
    key = (__version__, lang.digest, words_file is None, lines, [p[:2] for p in phrases])
    folder = cache_folder("adapted") / entry_name(repr(key))
    if not is_cached(folder, SUMMARY_FILE):
        adapted = _adapted(lang, words_file, phrases, boost_file, encoding)
        logger.info("adapted the graph; the result is kept in %s", folder)
        try:
            adapted.save(folder)
        except OSError as error:
            # Another process may have finished the same folder first.
            if not (folder / SUMMARY_FILE).is_file():
                message = f"cannot be written ({error}); set XDG_CACHE_HOME to a folder that can"
                raise InputError(message, folder) from None
        forget_oldest(folder.parent, SUMMARY_FILE, CACHED_GRAPHS)
    return LangDir(folder)


def _adapted(
    lang: Lang,
    words_file: StrPath | None,
    phrases: list[Phrase],
    boost_file: StrPath | None,
    encoding: str | None,
) -> Lang:
    new = NewWords(lang.lexicon, words_file, encoding)
    phrases = [p._replace(words=[new.add(w, boost_file, p.line) for w in p.words]) for p in phrases]
    ids = {word: index for index, word in enumerate(lang.words)}
    listed = [new.known.resolve(word) for word, *_ in new.listed]
    listed += [word for phrase in phrases for word in phrase.words if word not in ids]
    for word in listed:
        ids.setdefault(word, len(ids))

    floor = math.log(max(NEW_WORD_PROBABILITY, 1 / len(ids)))
    grammar = lang.grammar.with_unigrams(np.unique([ids[word] for word in listed]), floor)
    weights = {tuple(ids[word] for word in phrase.words): phrase.weight for phrase in phrases}
    grammar = _with_boosts(grammar, weights, len(ids))
    layout = lang.topology, lang.separator, lang.columns
    return Lang(new.lexicon(), list(ids), grammar, lang.lm, *layout)


def read_phrases(path: StrPath, encoding: str | None = None) -> list[Phrase]:
    """A phrase a line, with `:WEIGHT` or a tab and a weight after it if wanted."""
    phrases = []
    for number, line in read_lines(path, encoding=encoding):
        text, weight = line.strip(), _PHRASE_WEIGHT
        if text.split()[0] in ("#", ";;;"):
            continue
        if match := _WEIGHTED.fullmatch(text):
            text = match[1]
            try:
                weight = float(match[2])
            except ValueError:
                weight = math.nan
            if not 0 < weight <= _MAX_PHRASE_WEIGHT:
                message = f"the weight {match[2]!r} is not a number above 0 and at most"
                raise InputError(f"{message} {_MAX_PHRASE_WEIGHT:g}; try 2", path, number)
        phrases.append(Phrase(text.split(), weight, number))
    if not phrases:
        raise InputError("the file has no phrases; give one a line", path)
    return phrases


class NewWords:
    """A lexicon that gains the words of a file, and then any others that are asked for."""

    def __init__(self, lexicon: Lexicon, path: StrPath | None, encoding: str | None) -> None:
        self._original = lexicon
        self._guessed: dict[str, Entry] = {}
        self.listed = [] if path is None else read_new_words(path, lexicon, self._guess, encoding)
        self.known = lexicon.extended(self.listed) if self.listed else lexicon

    def add(self, word: str, path: StrPath | None, line: int) -> str:
        """Returns the spelling under which `lexicon()` has `word`."""
        if word in self.known and self.known.pronunciations(word):
            return self.known.resolve(word)
        if word.casefold() not in self._guessed:
            try:
                entry = Entry(word, self._guess(word), line=line)
            except InputError as error:
                raise InputError(f"{error} (in a --words file)", path, line) from None
            check_entry(entry, self.known.tokens, path)
            logger.info("guessed a pronunciation: %s %s", word, " ".join(entry.tokens))
            self._guessed[word.casefold()] = entry
        return (
            self.known.resolve(word) if word in self.known else self._guessed[word.casefold()].word
        )

    def lexicon(self) -> Lexicon:
        return self.known.extended(self._guessed.values()) if self._guessed else self.known

    def _guess(self, word: str) -> list[str]:
        if not (tokens := self._guesser(word)):
            raise InputError(f"the model's tokens cannot spell {word!r}; give its tokens after it")
        return tokens

    @cached_property
    def _guesser(self) -> Callable[[str], list[str]]:
        """New words are spelt as `lang --tokens` spelt the others, if it did."""
        table = spelling_table(self._original)
        return table.spelling if table else guesser(self._original)


def _with_boosts(grammar: Grammar, weights: dict[tuple[int, ...], float], size: int) -> Grammar:
    """A single word gains its weight on its own arcs, and a longer phrase on a path of its own.

    That path has the LM's scores in context, and pays the weight word by word, which carries the
    phrase through the beam. It has no back-off and no end, so half a phrase gains nothing.
    """
    gains = np.zeros(size, np.float32)
    for phrase, weight in weights.items():
        if len(phrase) == 1:
            gains[phrase[0]] = weight
    grammar = replace(grammar, scores=grammar.scores + gains[grammar.words])
    parts = [(grammar.sources, grammar.destinations, grammar.words, grammar.scores)]
    count = grammar.num_states
    for phrase, weight in weights.items():
        if len(phrase) == 1:
            continue
        first = grammar.words == phrase[0]
        sources, targets = grammar.sources[first], grammar.destinations[first]
        scores = grammar.scores[first]
        for word, following in pairwise(phrase):
            # One new state for each history of the LM that the phrase so far can leave.
            histories, copies = np.unique(targets, return_inverse=True)
            parts.append((sources, count + copies, np.full(len(copies), word), scores + weight))
            sources = count + np.arange(len(histories))
            scores, targets = grammar.advance(histories, following)
            count += len(histories)
        parts.append((sources, targets, np.full(len(sources), phrase[-1]), scores + weight))
    check_arcs(sum(len(part[0]) for part in parts))
    added = count - grammar.num_states
    return Grammar(
        grammar.start,
        np.append(grammar.backoff_states, np.full(added, -1)),
        np.append(grammar.backoff_scores, np.zeros(added)),
        np.append(grammar.final_scores, np.full(added, -np.inf)),
        *map(np.concatenate, zip(*parts, strict=True)),
    )
