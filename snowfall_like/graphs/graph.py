"""`Graph`: what is intersected with the network's output, in training and in decoding alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs import openfst
from snowfall_like.graphs.ragged import Arcs, as_labels, as_scores, check_arc_list, row_starts

if TYPE_CHECKING:
    import k2
    import torch

FORMAT_VERSION = 1
_as_ids = partial(np.ascontiguousarray, dtype=np.int32)
_ARC_TYPES: dict[str, Callable[[ArrayLike], np.ndarray]] = {
    "destinations": _as_ids,
    "labels": as_labels,
    "onsets": partial(np.ascontiguousarray, dtype=np.bool_),
    "words": _as_ids,
    "scores": as_scores,
}
_TYPES: dict[str, Callable[[ArrayLike], np.ndarray]] = {
    "arc_starts": _as_ids,
    "final_scores": as_scores,
    **_ARC_TYPES,
}


@dataclass(frozen=True, eq=False)
class Graph:
    """An FST in which every arc reads one frame, so it has no epsilons.

    State 0 is the start. Scores are natural logarithms, and a final score of -inf means that no
    path ends in that state. `num_states` and `num_arcs` give its size.
    """

    num_tokens: int  # the network's columns
    arc_starts: np.ndarray  # (states + 1,); state s has the arcs from its entry up to the next
    final_scores: np.ndarray  # (states,), -inf where a path may not end
    destinations: np.ndarray  # (arcs,), like all below
    labels: np.ndarray  # the column read; 0 is blank
    onsets: np.ndarray  # whether the arc begins a token, as opposed to a blank or a repeat
    # 0 for none. In the graphs built here, a word's id sits on the arc that begins its last token,
    # so the score of a path up to that arc is the whole score of its words.
    words: np.ndarray
    scores: np.ndarray  # natural logarithms; single precision unless they are given in double
    # Which of the learned weights is added to each arc's score and each final score; -1 for none.
    cells: np.ndarray | None = None
    final_cells: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, convert in _TYPES.items():
            object.__setattr__(self, name, convert(getattr(self, name)))

    def __repr__(self) -> str:
        return f"Graph({self.num_states} states, {self.num_arcs} arcs)"

    @classmethod
    def from_arcs(
        cls,
        sources: ArrayLike,
        destinations: ArrayLike,
        labels: ArrayLike,
        scores: ArrayLike,
        final_scores: ArrayLike,
        *,
        words: ArrayLike | None = None,
        onsets: ArrayLike | None = None,
    ) -> "Graph":
        """A graph from arrays. `final_scores` is (states,), and all others are (arcs,).

        An arc leads from `sources` to `destinations`, reads the column in `labels`, adds `scores`
        and puts out the id in `words`, or 0. `onsets` marks the arcs that begin a token: by default
        those that are no loop and read no blank. Arcs are put in a stable order by source.
        """
        sources, destinations, labels, words, onsets = (
            np.asarray(() if column is None else column)
            for column in (sources, destinations, labels, words, onsets)
        )
        scores, final_scores = as_scores(scores), as_scores(final_scores)
        check_arc_list(sources, destinations, labels, scores, final_scores, words, onsets)
        words = words if len(words) else np.zeros_like(labels)
        onsets = onsets if len(onsets) else (labels > 0) & (sources != destinations)
        order = np.argsort(sources, kind="stable")
        starts = row_starts(np.bincount(sources.astype(int), minlength=len(final_scores)))
        columns = (column[order] for column in (destinations, labels, onsets, words, scores))
        return cls(int(labels.max(initial=0)) + 1, starts, final_scores, *columns)

    @classmethod
    def from_openfst(cls, path: StrPath) -> "Graph":
        """Read the text or binary FST at `path`. Input label `v + 1` reads column `v`.

        Weights are costs, and output labels are words. Input epsilons are removed in the log
        semiring, which keeps every sum over paths; a cycle of them is an error.
        """
        (sources, destinations, inputs, words, scores), final_scores = openfst.read(path)
        try:
            return cls.from_arcs(
                sources, destinations, inputs - 1, scores, final_scores, words=words
            )
        except InputError as error:
            raise InputError(str(error), path) from None

    @classmethod
    def from_k2(cls, fsa: "k2.Fsa") -> "Graph":
        """A copy of one k2 `fsa`, in which label `v` reads column `v`."""
        from snowfall_like.graphs.k2_fsa import from_fsa

        arcs, final_scores, onsets = from_fsa(fsa)
        return cls.from_arcs(*arcs[:3], arcs.scores, final_scores, words=arcs.words, onsets=onsets)

    def to_k2(self, device: "torch.device | str" = "cpu") -> "k2.Fsa":
        """A k2 FSA on `device`, with word ids as `aux_labels` and token onsets as `phones`."""
        from snowfall_like.graphs.k2_fsa import to_fsa

        return to_fsa(self).to(device)

    @property
    def num_states(self) -> int:
        return len(self.final_scores)

    @property
    def num_arcs(self) -> int:
        return len(self.labels)

    def sources(self) -> np.ndarray:
        """The state that each arc leaves."""
        return np.repeat(np.arange(self.num_states, dtype=np.int32), np.diff(self.arc_starts))

    def save(self, path: StrPath) -> None:
        """Write the arrays to `path` as safetensors, for `load`."""
        arrays = {name: np.atleast_1d(getattr(self, name)) for name in ("num_tokens", *_TYPES)}
        write_arrays(path, arrays, FORMAT_VERSION)

    @classmethod
    def load(cls, path: StrPath, num_words: int) -> "Graph":
        """Read the graph that `save` wrote to `path`. Its word ids must be below `num_words`."""
        arrays = read_arrays(path, FORMAT_VERSION)
        if set(arrays) == {"num_tokens", *_TYPES} and arrays["num_tokens"].size == 1:
            graph = cls(int(arrays.pop("num_tokens").item()), **arrays)
            if graph._is_sound(num_words):
                return graph
        raise InputError("is not a sound decoding graph; run `snowfall-like lang` again", path)

    def _is_sound(self, num_words: int) -> bool:
        # Neither the compiled search nor k2 checks an index before following it.
        starts = self.arc_starts
        bounds = {"destinations": self.num_states, "labels": self.num_tokens, "words": num_words}
        return bool(
            self.num_arcs > 0
            and self.final_scores.ndim == 1
            and starts.shape == (self.num_states + 1,)
            and all(getattr(self, name).shape == (self.num_arcs,) for name in _ARC_TYPES)
            and (starts[0], starts[-1]) == (0, self.num_arcs)
            and (starts[1:] >= starts[:-1]).all()
            and self.scores.max() < np.inf  # NaN fails this too
            and self.final_scores.max() < np.inf
            and all(
                getattr(self, name).min() >= 0 and getattr(self, name).max() < bound
                for name, bound in bounds.items()
            )
        )

    def write_openfst(
        self, path: StrPath, lm_scale: float = 1.0, word_penalty: float = 0.0
    ) -> None:
        """Write a binary FST to `path`, for `from_openfst` or Kaldi's decoders.

        Those decoders have no `lm_scale` or `word_penalty`, so both go into the weights.
        """
        scores = lm_scale * self.scores - word_penalty * (self.words > 0)
        arcs = Arcs(self.sources(), self.destinations, self.labels + 1, self.words, scores)
        final = self.final_scores.copy()
        final[final > -np.inf] *= lm_scale
        openfst.write(path, arcs, final)
