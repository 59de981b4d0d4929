"""The one lattice type: timed states, arcs with words and scores, and what can be read off them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from snowfall_like.decoding.lattices.paths import (
    Arcs,
    best_distinct_paths,
    best_path,
    prefixes,
    suffixes,
)

# Sums taken in two orders differ by rounding, which must not cut the best path at a beam of 0.
ROUNDING = 1e-6


class Weights(NamedTuple):
    """A path scores acoustic + lm_scale * graph - word_penalty * words."""

    lm_scale: float = 1.0
    word_penalty: float = 0.0


class Hypothesis(NamedTuple):
    words: tuple[str, ...]
    frames: tuple[int, ...]  # where each word's last token begins
    score: float
    acoustic: float
    graph: float

    @property
    def text(self) -> str:
        return " ".join(self.words)


@dataclass(frozen=True, eq=False)
class Lattice:
    """An acyclic graph of words, from state 0 to the last state. `Decoder.lattice` gives one.

    `sources`, `targets`, `words`, `acoustic` and `graph` are (arcs,), sorted by source, and
    `symbols` names the word ids. Only sums along whole paths have meaning, since the decoding graph
    moves a word's score towards its beginning and its label to its last token.
    """

    frames: np.ndarray  # (states,), the number of frames read on the way to each
    sources: np.ndarray  # (arcs,), like the four below
    targets: np.ndarray
    words: np.ndarray  # 0 for none
    acoustic: np.ndarray
    graph: np.ndarray  # the unscaled natural log of the LM, the pronunciation and any boost
    weights: Weights = field(default_factory=Weights)
    symbols: Sequence[str] = field(default=(), repr=False)  # the words, by id
    complete: bool = True  # false if the search reached no final state, so paths are partial

    @classmethod
    def from_arcs(cls, frames: ArrayLike, *columns: ArrayLike, **rest: Any) -> "Lattice":
        """From sources, targets, words, acoustic and graph scores, with arcs in any order."""
        order = np.argsort(columns[0], kind="stable")
        # One set of types, so that each kernel is compiled once.
        kinds = (np.int32, np.int32, np.int32, np.float64, np.float64)
        typed = (np.asarray(c, kind)[order] for c, kind in zip(columns, kinds, strict=True))
        return cls(np.asarray(frames, np.int32), *typed, **rest)  # type: ignore[arg-type]

    def with_arcs(self, frames: ArrayLike, *columns: ArrayLike) -> "Lattice":
        """`from_arcs`, with this lattice's weights and symbols."""
        rest = {"weights": self.weights, "symbols": self.symbols, "complete": self.complete}
        return self.from_arcs(frames, *columns, **rest)

    def weighted(self, weights: Weights) -> "Lattice":
        return self if weights == self.weights else replace(self, weights=Weights(*weights))

    @property
    def num_states(self) -> int:
        return len(self.frames)

    @cached_property
    def arcs(self) -> Arcs:
        """With `scores` under this lattice's weights."""
        lm_scale, word_penalty = self.weights
        scores = self.acoustic + lm_scale * self.graph - word_penalty * (self.words > 0)
        starts = np.searchsorted(self.sources, np.arange(self.num_states + 1))
        return Arcs(self.num_states, starts, self.sources, self.targets, self.words, scores)

    def words_on(self, path: np.ndarray) -> list[int]:
        return [word for word in self.words[path].tolist() if word]

    def best_words(self) -> list[int]:
        return self.words_on(best_path(self.arcs))

    def paths(self, count: int) -> list[np.ndarray]:
        """The arcs of the best path of at most `count` distinct word sequences, best first."""
        return best_distinct_paths(self.arcs, count)

    def nbest(self, count: int) -> list[Hypothesis]:
        """Exactly the `count` best distinct word sequences, best first.

        Each has `text`, `words`, `frames`, and a `score` with its `acoustic` and `graph` parts.
        """
        return [
            Hypothesis(
                tuple(self.symbols[word] for word in self.words_on(path)),
                tuple((self.frames[self.targets[path[self.words[path] > 0]]] - 1).tolist()),
                *(float(s[path].sum()) for s in (self.arcs.scores, self.acoustic, self.graph)),
            )
            for path in self.paths(count)
        ]

    def only(self, chosen: Sequence[np.ndarray]) -> "Lattice":
        """These paths side by side. Arc i is the first of path i."""
        taken = np.concatenate(chosen)
        last = np.isin(np.arange(1, len(taken) + 1), np.cumsum([len(path) for path in chosen]))
        frames = np.concatenate([[0], self.frames[self.targets[taken[~last]]], self.frames[-1:]])
        targets = np.where(last, len(frames) - 1, np.cumsum(~last))
        sources = np.append(0, (targets * ~last)[:-1])
        return self.with_arcs(frames, sources, targets, *self._columns(taken))

    def followed_by(self, other: "Lattice") -> "Lattice":
        shift = self.num_states - 1
        frames = np.append(self.frames, other.frames[1:] + self.frames[-1])
        ours = self.sources, self.targets, *self._columns(slice(None))
        theirs = other.sources + shift, other.targets + shift, *other._columns(slice(None))
        joined = self.with_arcs(frames, *map(np.append, ours, theirs))
        return replace(joined, complete=self.complete and other.complete)

    def posteriors(self, scale: float = 1.0) -> np.ndarray:
        """(arcs,) shares of the paths, if a path weighs `exp(scale * score)`."""
        return np.exp(-self._losses(self.arcs._replace(scores=scale * self.arcs.scores), True))

    def pruned(self, beam: float) -> "Lattice":
        """The arcs of the paths within `beam` of the best."""
        losses = self._losses(self.arcs, False)
        keep = np.isfinite(losses) & (losses <= beam + ROUNDING)
        sources, targets = self.sources[keep], self.targets[keep]
        used = np.zeros(self.num_states, bool)
        used[sources] = used[targets] = True
        place = np.cumsum(used) - 1
        columns = place[sources], place[targets], *self._columns(keep)
        return self.with_arcs(self.frames[used], *columns)

    def pruned_to_size(self, max_states: int) -> "Lattice":
        """The best `max_states` states or so, and in any case the best path."""
        if self.num_states <= max_states:
            return self
        losses = np.full(self.num_states, np.inf)
        np.minimum.at(losses, self.sources, self._losses(self.arcs, False))
        return self.pruned(max(0.0, np.sort(losses)[max_states] - 2 * ROUNDING))

    def openfst_text(self) -> str:
        """The text that `fstcompile` reads, with word ids on both sides and costs for scores."""
        columns = self.sources, self.targets, self.words, self.words, 0.0 - self.arcs.scores
        lines = map("{} {} {} {} {:.4f}\n".format, *(column.tolist() for column in columns))
        return "".join(lines) + f"{self.num_states - 1}\n"

    def _columns(self, index: np.ndarray | slice) -> tuple[np.ndarray, ...]:
        return self.words[index], self.acoustic[index], self.graph[index]

    def _losses(self, arcs: Arcs, summed: bool) -> np.ndarray:
        """How far the paths through each arc lie below all paths: their best, or their sum."""
        before, after = prefixes(arcs, summed), suffixes(arcs, summed)
        return after[0] - (before[self.sources] + arcs.scores + after[self.targets])
