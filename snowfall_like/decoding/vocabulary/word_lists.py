"""A user's lists of words and phrases, as files or as strings, read as transcripts are."""

import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import upper
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.letter_case import in_case
from snowfall_like.lang.lexicon import Lexicon, check_entry
from snowfall_like.lang.lexicon_file import Entry, parse_entries
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lang.spelling import WORD_START, splitter

logger = logging.getLogger(__name__)

# The lines that a file would have. A mapping gives each phrase a weight, or each word its tokens.
WordList = Iterable[str] | Mapping[str, float | str]

_WEIGHTED = re.compile(r"(.*?)(?:\s+:|\s*\t\s*(?=[-+.\d]+$))\s*(\S+)")
# Natural logs, for each word of a phrase: without a weight of its own, and at most.
_PHRASE_WEIGHT, _MAX_PHRASE_WEIGHT = 2.0, 100.0
_GUESSES, _GUESSES_SHOWN = 4, 10
_LONGEST_WORD_OF_ONE_LETTER = 3  # "AYE I" is a pronunciation, and "Plan B" is not


class Lines(NamedTuple):
    source: StrPath  # for messages
    numbered: tuple[tuple[int, str], ...]


class Phrase(NamedTuple):
    text: str
    weight: float
    line: int


def list_lines(given: StrPath | WordList, name: str, encoding: str | None = None) -> Lines:
    """The lines of a file or of a list. `name` is `words` or `boost`."""
    kind = "words" if name == "words" else "phrases"
    if isinstance(given, str | os.PathLike):
        lines = tuple(read_lines(given, encoding=encoding, expected=f"a list of {kind}"))
        if all(_is_comment(line) for _, line in lines):
            raise InputError(f"the file has no {kind}; give one a line", given)
        return Lines(given, lines)
    if isinstance(given, Mapping):
        given = [f"{key} {':' * (name == 'boost')}{value}" for key, value in given.items()]
    texts = [*given] if isinstance(given, Iterable) else [given]
    if strangers := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"{name} holds {strangers[0]!r}; give a list of strings")
    composed = (unicodedata.normalize("NFC", text) for text in texts)
    return Lines(name, tuple(line for line in enumerate(composed, 1) if line[1].strip()))


def read_phrases(lines: Lines) -> Iterator[Phrase]:
    """A phrase a line, with `:WEIGHT` or a tab and a weight after it if wanted."""
    for number, line in lines.numbered:
        text, weight = line.strip(), _PHRASE_WEIGHT
        if _is_comment(text):
            continue
        if (":" in text or "\t" in text) and (match := _WEIGHTED.fullmatch(text)):
            text = match[1]
            try:
                weight = float(match[2])
            except ValueError:
                weight = math.nan
            if not 0 < weight <= _MAX_PHRASE_WEIGHT:
                message = f"the weight {match[2]!r} is not a number above 0 and at most"
                raise InputError(f"{message} {_MAX_PHRASE_WEIGHT:g}; try 2", lines.source, number)
        yield Phrase(" ".join(text.split()), weight, number)


def _is_comment(line: str) -> bool:
    return line.split(maxsplit=1)[0] in ("#", ";;;")


class Vocabulary:
    """What is worked out once from a lang, for all the lists that it is given."""

    def __init__(self, lang: Lang) -> None:
        self.lang = lang

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.lang.words) if index}


class NewWords:
    """Reads lists for one use, and keeps the pronunciations that they give or need."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._lexicon = vocabulary, vocabulary.lang.lexicon
        self._entries: list[Entry] = []
        self._names: dict[str, str] = {}  # the words of those, by their folded case
        self._guessed: list[Entry] = []

    def add_list(self, lines: Lines) -> list[str]:
        """The words of lines of `WORD TOKEN...`, or of words alone."""
        words, bare, tokens = [], [], self._lexicon.tokens
        for entry in parse_entries(lines.numbered, lines.source, tokens):
            spoken = [_token(written, tokens) for written in entry.tokens]
            if self._is_pronunciation(entry, spoken):
                words.append(
                    self._add(
                        entry._replace(word=self._one_word(entry.word), tokens=spoken), lines.source
                    )
                )
            else:
                bare.append((" ".join([entry.word, *entry.tokens]), lines.source, entry.line))
        return words + [word for each in bare for word in self.pronounced(*each)]

    def pronounced(self, text: str, source: StrPath, line: int | None) -> list[str]:
        """`read`, and guess how to say the words that have no pronunciation."""
        words = self.read(text)
        for word in words:
            if not self._known(word):
                try:
                    guesses = self._vocabulary.lang.guesser(word, _GUESSES)
                except InputError as error:
                    raise InputError(f"{error} (in a --words list)", source, line) from None
                entries = [Entry(word, *guess, line) for guess in guesses]
                self._add(entries[0], source)
                self._entries += entries[1:]
                self._guessed.append(entries[0])
        return [self._known(word) or word for word in words]

    def read(self, text: str) -> list[str]:
        """The words of `text` as the lang writes them, or as it would if it had them."""
        written = [*map(self._written, text.split())]
        if None not in written:
            return written  # type: ignore[return-value]
        normalised = normalise_text(text, self._lexicon.turkic).split()
        return [self._known(word) or self._cased(word, text) for word in normalised]

    def lexicon(self) -> Lexicon:
        """The lang's, with all that was added."""
        if guessed := self._guessed:
            shown = [" ".join([each.word, *each.tokens]) for each in guessed[:_GUESSES_SHOWN]]
            more = "; ..." if guessed[_GUESSES_SHOWN:] else ""
            logger.info("guessed %d pronunciation(s): %s%s", len(guessed), "; ".join(shown), more)
        return self._lexicon.extended(self._entries) if self._entries else self._lexicon

    def _add(self, entry: Entry, source: StrPath) -> str:
        check_entry(entry, self._lexicon.tokens, source)
        self._entries.append(entry)
        self._names[self._lexicon.fold(entry.word)] = entry.word
        return entry.word

    def _written(self, word: str) -> str | None:
        """Only a word that can come out is taken as it stands: CMUdict has DRAWING-ROOM too."""
        known = self._known(word)
        is_plain = known in self._vocabulary.ids or word.isalpha()
        return known if is_plain or self._lexicon.fold(word) in self._names else None

    def _known(self, word: str) -> str | None:
        name = self._lexicon.resolve(word)
        if name != self._lexicon.unknown:
            return name
        return self._names.get(self._lexicon.fold(word))

    def _one_word(self, written: str) -> str:
        """A word with a pronunciation of its own is not taken apart, nor left without its signs."""
        parts = self.read(written)
        if len(parts) == 1:
            return parts[0]
        word = written.strip(",.;:!?\"'“”‘’()") or written
        return self._known(word) or self._in_case(word)

    def _cased(self, word: str, text: str) -> str:
        if self._vocabulary.lang.case == "upper":
            return word
        start = upper(text, self._lexicon.turkic).find(word)
        typed = text[start : start + len(word)]
        is_found = start >= 0 and self._lexicon.fold(typed) == self._lexicon.fold(word)
        return self._in_case(typed) if is_found else in_case(word, "lower", self._lexicon.turkic)

    def _in_case(self, word: str) -> str:
        return in_case(word, self._vocabulary.lang.case, self._lexicon.turkic)

    def _is_pronunciation(self, entry: Entry, spoken: list[str]) -> bool:
        """Whether the fields after the first are tokens, and not the rest of a name."""
        if not spoken:
            return False
        split = splitter(tuple(self._lexicon.tokens))
        if any(piece[0] == WORD_START for piece in split.pieces):
            return spoken[0][0] == WORD_START or entry.tokens[0] in ("<unk>", "SPN")
        others = [field for field in spoken if field not in split.ranks]
        if len(others) == len(spoken) or any(field.istitle() for field in others):
            return False
        return len("".join(spoken)) > 1 or len(entry.word) <= _LONGEST_WORD_OF_ONE_LETTER


def _token(written: str, tokens: list[str]) -> str:
    """People copy phones from CMUdict, with its stress marks, and in either case."""
    bare = written.rstrip("012")
    forms = (written, written.upper(), written.lower(), bare, bare.upper(), bare.lower())
    return next((form for form in forms if form in tokens), written)
