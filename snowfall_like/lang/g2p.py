"""Guessing pronunciations with a joint-sequence model learned from a lexicon.

A graphone is one letter with the phones that it says: none, one or a few. EM over all alignments
cuts each entry into graphones, a Kneser-Ney n-gram model learns their order, and a beam search
finds the likeliest graphones for a new word's letters. Words are read from right to left, since
endings decide much of how the rest is said.
"""

import unicodedata
from itertools import chain

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.lang import g2p_kernels
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lm.kneser_ney import estimate_levels
from snowfall_like.lm.ngram_counts import END_ID, START_ID, count_ngrams

_ORDER, _EM_ITERATIONS, _BEAM_WIDTH = 7, 8, 12
_FIRST_GRAPHONE = END_ID + 1
_MAX_LETTERS = 40  # a longer entry's probability could underflow
_MAX_PHONES_A_LETTER = 4

Graphone = tuple[str, tuple[str, ...]]


class GraphemeToPhone:
    def __init__(self, graphones: list[Graphone], text: np.ndarray) -> None:
        """`graphones` are sorted; `text` is the lexicon in their ids, as `count_ngrams` takes."""
        self._phones = [(), (), (), *(phones for _, phones in graphones)]
        self._ranges: dict[str, tuple[int, int]] = {}
        for label, (letter, _) in enumerate(graphones, _FIRST_GRAPHONE):
            self._ranges[letter] = (self._ranges.get(letter, (label,))[0], label + 1)
        self._tree = _ngram_tree(text, len(self._phones), _ORDER)

    @classmethod
    def train(cls, lexicon: Lexicon) -> "GraphemeToPhone":
        entries, span = _entries(lexicon)
        rows, columns = (np.array([len(entry[side]) for entry in entries]) for side in (0, 1))
        code_points = np.frombuffer("".join(word for word, _ in entries).encode("utf-32-le"), "<u4")
        alphabet, letters = np.unique(code_points, return_inverse=True)
        phones = np.fromiter(chain.from_iterable(tokens for _, tokens in entries), np.int64)
        starts = [np.concatenate([[0], np.cumsum(lengths)]) for lengths in (rows, columns)]
        arcs, examples = g2p_kernels.list_arcs(letters, starts[0], phones, starts[1], span)

        # EM starts from "a letter says one phone"; from a flat start it can settle on a shift.
        probs = np.where(examples[:, 2] == 1, 1.0, 0.1)
        for _ in range(_EM_ITERATIONS):
            counts, path = g2p_kernels.align(arcs, rows, columns, span, probs)
            probs = np.maximum(counts / counts.sum(), 1e-30)

        used = {}
        for index in np.unique(path).tolist():
            letter, first, count = examples[index]
            said = tuple(lexicon.tokens[phone] for phone in phones[first : first + count])
            used[chr(alphabet[letter]), said] = index
        graphones = sorted(used)
        labels = np.zeros(len(examples), np.int32)
        labels[[used[graphone] for graphone in graphones]] = np.arange(len(used)) + _FIRST_GRAPHONE
        edges = np.repeat(starts[0], 2)[1:-1]
        text = np.insert(labels[path], edges, [START_ID, END_ID] * len(entries))
        return cls(graphones, text)

    def pronounce(self, word: str) -> list[str]:
        """The likeliest phones. A letter that the lexicon never uses is an error."""
        return self.guesses(word, 1)[0][0]

    def guesses(self, word: str, count: int) -> list[tuple[list[str], float]]:
        """The likeliest `count` ways to say `word`, each with its odds against the first."""
        letters = [known for letter in word.lower() for known in self._known(letter, word)]
        ranges = np.array(
            [*(self._ranges[letter] for letter in letters[::-1]), (END_ID, END_ID + 1)]
        )
        paths, scores = g2p_kernels.search(ranges, 1 + START_ID, _BEAM_WIDTH, *self._tree)
        found: dict[tuple[str, ...], float] = {}
        for path, score in zip(paths, scores.tolist(), strict=True):
            if len(found) == count:
                break
            if phones := [phone for label in path.tolist() for phone in self._phones[label]]:
                found.setdefault(tuple(phones), score)
        if not found:
            raise InputError(f"no letter of {word!r} is spoken; give its phones after it")
        best = max(found.values())
        return [([*phones[::-1]], 10 ** (score - best)) for phones, score in found.items()]

    def _known(self, letter: str, word: str) -> list[str]:
        """`letter`, or failing that its form without accents. Strange punctuation is silent."""
        if letter in self._ranges:
            return [letter]
        parts = unicodedata.normalize("NFKD", letter.casefold())
        if any(part not in self._ranges and part.isalnum() for part in parts):
            message = f"cannot guess how {word!r} is said, as no word of the lexicon has {letter!r}"
            raise InputError(f"{message}; give its phones after it")
        return [part for part in parts if part in self._ranges]


def _entries(lexicon: Lexicon) -> tuple[list[tuple[str, tuple[int, ...]]], int]:
    """The reversed entries to learn from, and one more than the most phones that a letter says."""
    entries = [
        (word.lower()[::-1], pronunciation.tokens[::-1])
        for word in lexicon.words
        if word[0] not in "<[" and len(word) <= _MAX_LETTERS
        for pronunciation in lexicon.pronunciations(word)
    ]
    # Abbreviations that are said at length would teach nothing, so the last per cent is left out.
    needed = sorted(-(-len(tokens) // len(word)) for word, tokens in entries) or [0]
    most = min(max(needed[len(needed) * 99 // 100], 2), _MAX_PHONES_A_LETTER)
    entries = [(word, tokens) for word, tokens in entries if len(tokens) <= most * len(word)]
    if not entries:
        raise InputError("the lexicon has no words to learn from; give each new word's phones")
    return entries, most + 1


def _ngram_tree(text: np.ndarray, size: int, order: int) -> tuple[np.ndarray, ...]:
    """The model as `g2p_kernels.search` takes it: the root, and then the n-grams by order."""
    counts = count_ngrams(text, size, order)
    levels = estimate_levels(counts)
    firsts = np.cumsum([0, 1, *(len(level.keys) for level in levels)])
    parents = [level.keys // size + firsts[n] for n, level in enumerate(levels)]
    columns = (
        [level.keys % size for level in levels],
        [level.log_probs for level in levels],
        [level.backoffs for level in levels],
        [level.suffixes + firsts[n] for n, level in enumerate(counts)],
    )
    children = np.concatenate(parents).searchsorted(np.arange(firsts[-1] + 1)) + 1
    return children, *(np.concatenate([np.zeros(1, parts[0].dtype), *parts]) for parts in columns)
