"""G, the language model as an acceptor of word ids with a back-off arc from each history."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs.ragged import check_arcs
from snowfall_like.lm.ngram_model import NgramModel

FORMAT_VERSION = 1
_LN_10 = np.float32(math.log(10))


@dataclass(frozen=True, eq=False)
class Grammar:
    """State 0 is the empty history, and a state backs off to a lower one. Logs are natural."""

    start: int
    backoff_states: np.ndarray  # (states,), -1 for none
    backoff_scores: np.ndarray
    final_scores: np.ndarray  # -inf where the sentence's end needs a back-off
    sources: np.ndarray  # (arcs,), like all below, in no particular order
    destinations: np.ndarray
    words: np.ndarray
    scores: np.ndarray

    def __post_init__(self) -> None:
        for field in fields(self)[1:]:
            kind = np.float32 if field.name.endswith("scores") else np.int32
            object.__setattr__(self, field.name, np.asarray(getattr(self, field.name), kind))

    @property
    def num_states(self) -> int:
        return len(self.final_scores)

    @classmethod
    def from_ngrams(cls, model: NgramModel, word_ids: np.ndarray) -> "Grammar":
        """`word_ids` renames the model's words. N-grams with a word renamed to 0 are left out.

        Only a history that some n-gram extends becomes a state. An arc bound for any other takes
        its back-off at once.
        """
        check_arcs(sum(model.counts))
        # Every n-gram below the top order is a node, after node 0 for the empty history.
        offsets = np.cumsum([1, *model.counts[:-1]])
        reachable, extended = np.zeros((2, offsets[-1]), np.bool_)
        reachable[0] = extended[0] = True
        shorter = np.zeros(offsets[-1], np.int32)
        backoffs = np.zeros(offsets[-1], np.float32)
        finals = np.full(offsets[-1], -np.inf, np.float32)
        parts = []
        for order, level in enumerate(model.levels, 1):
            context, word = np.divmod(level.keys, len(model.words))
            context += offsets[order - 2] if order > 1 else 0
            ends = reachable[context] & (word == model.end_id)
            finals[context[ends]] = level.log_probs[ends] * _LN_10
            rows = np.flatnonzero(reachable[context] & (word_ids[word] > 0))
            extended[context[rows]] = extended[context[ends]] = True
            targets = _longest_suffixes(model, order, rows, offsets)
            if order < model.order:
                nodes = offsets[order - 1] + rows
                shorter[nodes], reachable[nodes], targets = targets, True, nodes
                backoffs[offsets[order - 1] : offsets[order]] = level.backoffs * _LN_10
                reachable[1 + model.start_id] = True
            sources, scores = context[rows].astype(np.int32), level.log_probs[rows] * _LN_10
            parts.append((sources, targets.astype(np.int32), word_ids[word[rows]], scores))
        sources, targets, words, scores = map(np.concatenate, zip(*parts, strict=True))

        start = 1 + model.start_id if model.order > 1 else 0
        extended[start] = True
        states = np.cumsum(extended, dtype=np.int32) - 1
        passed = np.zeros(len(states), np.float32)
        for order in range(1, model.order):
            nodes = offsets[order - 1] + np.flatnonzero(
                ~extended[offsets[order - 1] : offsets[order]]
            )
            states[nodes] = states[shorter[nodes]]
            passed[nodes] = backoffs[nodes] + passed[shorter[nodes]]
        below = shorter[extended]
        return cls(
            int(states[start]),
            np.append(-1, states[below[1:]]),
            backoffs[extended] + passed[below],
            finals[extended],
            states[sources],
            states[targets],
            words,
            scores + passed[targets],
        )

    def with_unigrams(self, words: np.ndarray, floor: float) -> "Grammar":
        """Each of `words` follows the empty history, with a score of `floor` or better."""
        present = (self.sources == 0) & np.isin(self.words, words)
        new = np.setdiff1d(words, self.words[present])
        scores = np.where(present, np.maximum(self.scores, floor), self.scores)
        return replace(
            self,
            sources=np.append(self.sources, np.zeros_like(new)),
            destinations=np.append(self.destinations, np.zeros_like(new)),
            words=np.append(self.words, new),
            scores=np.append(scores, np.full(len(new), floor)),
        )

    def save(self, path: StrPath) -> None:
        arrays = {field.name: np.atleast_1d(getattr(self, field.name)) for field in fields(self)}
        write_arrays(path, arrays, FORMAT_VERSION)

    @classmethod
    def load(cls, path: StrPath, num_words: int) -> "Grammar":
        """Read a grammar whose word ids are below `num_words`."""
        arrays = read_arrays(path, FORMAT_VERSION)
        if set(arrays) == {field.name for field in fields(cls)} and arrays["start"].size == 1:
            grammar = cls(int(arrays.pop("start").item()), **arrays)
            if grammar._is_sound(num_words):
                return grammar
        raise InputError("is not a sound grammar; run `snowfall-like lang` again", path)

    def _is_sound(self, num_words: int) -> bool:
        count = self.final_scores.size
        by_state = (self.backoff_states, self.backoff_scores, self.final_scores)
        by_arc = (self.sources, self.destinations, self.words, self.scores)
        return bool(
            all(array.shape == (count,) for array in by_state)
            and all(array.shape == (self.words.size,) for array in by_arc)
            and 0 <= self.start < count
            and ((self.backoff_states >= -1) & (self.backoff_states < np.arange(count))).all()
            and all(((ends >= 0) & (ends < count)).all() for ends in by_arc[:2])
            and ((self.words > 0) & (self.words < num_words)).all()
        )


def _longest_suffixes(
    model: NgramModel, order: int, rows: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """The node of the longest n-gram that ends each of `rows` of a level and is shorter."""
    ngrams = model.ngrams(order, rows)
    nodes = np.zeros(len(rows), np.int32)
    for length in range(1, order):
        found = model.find(ngrams[:, -length:])
        nodes[found >= 0] = offsets[length - 1] + found[found >= 0]
    return nodes
