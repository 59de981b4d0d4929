"""`Graph`: what is intersected with the network's output, in training and in decoding alike."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs import openfst
from snowfall_like.graphs.ragged import Arcs, as_scores, check_arc_list, row_starts

if TYPE_CHECKING:
    import k2
    import torch

FORMAT_VERSION = 1
_ARC_TYPES = {
    "destinations": np.int32,
    "labels": np.int16,
    "onsets": np.bool_,
    "words": np.int32,
    "scores": np.float32,
}
_TYPES = {"arc_starts": np.int32, "final_scores": np.float32, **_ARC_TYPES}


@dataclass(frozen=True, eq=False)
class Graph:
    """An FST without epsilons: every arc reads one frame. State 0 is the start.

    The arcs that leave state `s` are `arc_starts[s]` up to `arc_starts[s + 1]`. In the graphs built
    here, a word's id sits on the arc that begins the word's last token, so the score of a path up
    to that arc is the whole score of its words.
    """

    num_tokens: int  # the network's columns
    arc_starts: np.ndarray  # (states + 1,)
    final_scores: np.ndarray  # (states,), -inf where a path may not end
    destinations: np.ndarray  # (arcs,), like all below
    labels: np.ndarray  # the column read; 0 is blank
    onsets: np.ndarray  # whether the arc begins a token, as opposed to a blank or a repeat
    words: np.ndarray  # 0 for none
    scores: np.ndarray  # natural logarithms; single precision unless they are given in double
    # Which of the learned weights is added to each arc's score and each final score; -1 for none.
    cells: np.ndarray | None = None
    final_cells: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, dtype in _TYPES.items():
            given = getattr(self, name)
            array = as_scores(given) if dtype is np.float32 else np.ascontiguousarray(given, dtype)
            object.__setattr__(self, name, array)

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
        """From a value for each arc, and a final score for each state, which may be -inf.

        The arcs are put in a stable order by source. Unless `onsets` says otherwise, an arc begins
        a token if it is no loop and reads no blank.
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
        """Read a text or binary FST. Input label `v + 1` reads column `v`; weights are costs.

        Arcs with input label 0 are removed in the log semiring, which keeps every sum over paths.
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
        """A copy of one FSA, read as `k2.intersect_dense` reads it: label `v` is column `v`."""
        from snowfall_like.graphs.k2_fsa import from_fsa

        arcs, final_scores, onsets = from_fsa(fsa)
        return cls.from_arcs(*arcs[:3], arcs.scores, final_scores, words=arcs.words, onsets=onsets)

    def to_k2(self, device: "torch.device | str" = "cpu") -> "k2.Fsa":
        """An FSA with word ids as `aux_labels`, and as `phones` the labels that begin a token."""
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
        """Read a graph whose word ids are below `num_words`."""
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
        """Write a binary FST that `from_openfst` and Kaldi's decoders read.

        Those decoders have no LM scale or word penalty, so both can go into the weights here.
        """
        scores = lm_scale * self.scores - word_penalty * (self.words > 0)
        arcs = Arcs(self.sources(), self.destinations, self.labels + 1, self.words, scores)
        final = self.final_scores.copy()
        final[final > -np.inf] *= lm_scale
        openfst.write(path, arcs, final)
