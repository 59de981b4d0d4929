"""The decoding graph HLG as plain arrays, and its conversions to k2 and OpenFst."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.base.textio import StrPath

if TYPE_CHECKING:
    import k2
    import kaldifst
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
    """An HLG without epsilons: every arc reads one frame. State 0 is the start.

    The arcs that leave state `s` are `arc_starts[s]` up to `arc_starts[s + 1]`. A word's id sits on
    the arc that begins the word's last token, so an arc holds at most one word, and the score of a
    path up to that arc is the whole score of its words.
    """

    num_tokens: int
    arc_starts: np.ndarray  # (states + 1,)
    final_scores: np.ndarray  # (states,), -inf where a path may not end
    destinations: np.ndarray  # (arcs,), like all below
    labels: np.ndarray  # the token read; 0 is blank
    onsets: np.ndarray  # whether the arc begins a token, as opposed to a blank or a repeat
    words: np.ndarray  # 0 for none
    scores: np.ndarray  # natural log of LM and pronunciation probabilities

    def __post_init__(self) -> None:
        for name, dtype in _TYPES.items():
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype))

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
        arrays = {field.name: np.atleast_1d(getattr(self, field.name)) for field in fields(self)}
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

    def to_fsa(self, device: "torch.device | str" = "cpu") -> "k2.Fsa":
        """A k2 FSA with tokens as labels, word ids as `aux_labels`, and the attribute `phones`.

        Each final state gains, before its other arcs, an arc to k2's one final state. That arc
        has -1 as its label, aux label and phone.
        """
        import torch

        from snowfall_like.k2_engine.loading import k2

        final = np.flatnonzero(self.final_scores > -np.inf)
        places = self.arc_starts[final]
        arcs = np.empty((self.num_arcs + len(final), 4), np.int32)
        arcs[:, 0] = np.insert(self.sources(), places, final)
        arcs[:, 1] = np.insert(self.destinations, places, self.num_states)
        arcs[:, 2] = np.insert(self.labels, places, -1)
        arcs[:, 3] = np.insert(self.scores, places, self.final_scores[final]).view(np.int32)
        fsa = k2.Fsa(torch.from_numpy(arcs), torch.from_numpy(np.insert(self.words, places, -1)))
        phones = np.insert(self.labels * self.onsets, places, -1)
        fsa.phones = torch.from_numpy(phones.astype(np.int32))
        return fsa.to(device)

    def to_openfst(
        self, lm_scale: float = 1.0, word_penalty: float = 0.0
    ) -> "kaldifst.StdVectorFst":
        """A tropical FST whose input labels are token + 1, since OpenFst keeps 0 for epsilon.

        Kaldi's decoders have no LM scale or word penalty, so both go into the weights here.
        """
        import tempfile

        import kaldifst

        with tempfile.TemporaryDirectory() as folder:
            self.write_openfst(f"{folder}/HLG.fst", lm_scale, word_penalty)
            return kaldifst.StdVectorFst.read(f"{folder}/HLG.fst")

    def write_openfst(
        self, path: StrPath, lm_scale: float = 1.0, word_penalty: float = 0.0
    ) -> None:
        """Write `to_openfst` as a binary vector FST, many times faster than arc by arc."""
        import struct

        from snowfall_like.base.storage import atomic_path

        # After the header, a state is (final cost, 64-bit arc count) and then its arcs, each
        # (input, output, cost, destination): three and four 32-bit cells.
        body = np.zeros(3 * self.num_states + 4 * self.num_arcs, "<i4")
        costs = body.view("<f4")
        cells = 3 * np.arange(self.num_states) + 4 * self.arc_starts[:-1].astype(np.int64)
        final = self.final_scores > -np.inf
        costs[cells] = np.inf
        costs[cells[final]] = -lm_scale * self.final_scores[final]
        body[cells + 1] = np.diff(self.arc_starts)
        cells = 3 * (self.sources() + np.int64(1)).astype(np.int64) + 4 * np.arange(self.num_arcs)
        body[cells] = self.labels + 1
        body[cells + 1] = self.words
        costs[cells + 2] = word_penalty * (self.words > 0) - lm_scale * self.scores
        body[cells + 3] = self.destinations
        magic, version, flags, expanded_and_mutable, start = 2125659606, 2, 0, 3, 0
        header = struct.pack(
            "<ii6si8siiQqqq",
            *(magic, 6, b"vector", 8, b"standard", version, flags, expanded_and_mutable),
            *(start, self.num_states, self.num_arcs),
        )
        with atomic_path(path) as scratch, open(scratch, "wb") as file:
            file.write(header)
            file.write(body.data)
