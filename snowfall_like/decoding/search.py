"""The fused search of one utterance or stream. It needs no k2, and lets go of the GIL."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.frame_scores import check_width
from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.vocabulary.biased_graph import search_arrays
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.search import beam_search
from snowfall_like.kernels.search.lattice_search import search_lattice


class BestPath(NamedTuple):
    words: list[int]
    word_frames: np.ndarray  # where each word's label is: the first frame of its last token
    tokens: np.ndarray  # one a frame
    onsets: np.ndarray  # whether a frame begins a token
    score: float  # acoustic + lm_scale * graph - word_penalty * words
    complete: bool  # ends in a final state; if not, a word still being spoken is left out


class Search:
    """`Search(graph, config).advance(log_probs)`, and then `.best_path()` or `.lattice()`.

    How the frames are split into calls changes nothing. Each result has an inner loop of its own,
    which runs only when that result is asked for: a best path is several times quicker alone.
    """

    def __init__(self, graph: Graph, config: SearchConfig) -> None:
        self.graph, self.config = graph, config
        self.frames = 0
        self.narrowed_frames = 0  # on which max_active cut deeper than the beam, in `lattice`
        self._blocks = [np.zeros((0, graph.num_tokens), np.float32)]
        self._arrays = search_arrays(graph)
        self._beam, self._searched = beam_search.start(), 0

    def advance(self, log_probs: np.ndarray) -> "Search":
        """Take the next frames, (T, V). They are kept, and must not change."""
        block = np.ascontiguousarray(log_probs, np.float32)
        block = block if block.flags.writeable else block.copy()  # or numba would compile again
        check_width(block, self.graph.num_tokens)
        self._blocks = [*self._blocks, block] if self.frames else [block]
        self.frames += len(block)
        return self

    @property
    def log_probs(self) -> np.ndarray:
        """All frames so far."""
        if len(self._blocks) > 1:
            self._blocks = [np.concatenate(self._blocks)]
        return self._blocks[0]

    def best_path(self, final: bool = True) -> BestPath:
        """The best path so far. With `final`, the best that may end here, if there is one."""
        config, unread = self.config, self.log_probs[self._searched :]
        search_beam, _, min_active, max_active = config.beams
        settings = config.lm_scale, config.word_penalty, search_beam, min_active, max_active
        self._beam = beam_search.advance(*self._arrays, unread, self._beam, settings)
        self._searched = self.frames
        words, *rest = beam_search.trace(*self._arrays, self._beam, config.lm_scale, final)
        return BestPath(words.tolist(), *rest)

    def lattice(self) -> Lattice:
        """The paths within `output_beam` of the best, an arc a frame. Scores must be finite."""
        weights, start = self.config.search_weights, beam_search.start()[0]
        frames, links, endings, complete, self.narrowed_frames = search_lattice(
            *self._arrays, self.log_probs, start, (*weights,), self.config.beams
        )
        final, zeros = len(frames), np.zeros(len(endings), np.int32)
        return Lattice.from_arcs(
            np.append(frames, self.frames),
            np.append(links["source"], np.arange(final - len(endings), final)),
            np.append(links["target"], zeros + final),
            np.append(links["word"], zeros),
            np.append(links["acoustic"], zeros),
            np.append(links["graph"], endings),
            weights=weights,
            complete=complete,
        )


def k2_search(
    graph: Graph, device: Any = "cpu"
) -> Callable[[Sequence[np.ndarray], SearchConfig], list[Lattice]]:
    """A function that finds by k2, for each of a batch of (T, V), what `Search.lattice` finds."""
    from snowfall_like.engines.k2.search import K2Search

    search = K2Search(graph, device)
    return lambda utterances, config: [
        Lattice.from_arcs(*columns, weights=config.search_weights, complete=complete)
        for columns, complete in search.lattices(utterances, config.search_weights, config.beams)
    ]
