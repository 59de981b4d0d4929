"""The fused best-path search, for a batch or a stream. It builds no lattice and needs no k2."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.search_config import SearchConfig
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels import beam_search

if TYPE_CHECKING:
    from torch import Tensor


class BestPath(NamedTuple):
    words: list[int]
    tokens: np.ndarray  # one a frame
    onsets: np.ndarray  # whether a frame begins a token
    score: float  # acoustic + lm_scale * graph - word_penalty * words
    complete: bool  # ends in a final state; if not, a word still being spoken is left out


class StreamingSearch:
    """The search of one stream. How the frames are split into calls does not change the result.

    Besides the beam, it holds at most two rows of three integers for each token recognised.
    """

    def __init__(self, graph: Graph, config: SearchConfig) -> None:
        self.graph, self.config = graph, config
        self._beam = beam_search.start()

    @property
    def frames(self) -> int:
        return self._beam.frames

    def advance(self, log_probs: "Tensor | np.ndarray") -> None:
        """Read the next frames, (T, V)."""
        graph, config, frames = self.graph, self.config, _as_array(log_probs)
        if frames.ndim != 2:
            raise InputError(f"log_probs must be (frames, tokens), not {frames.shape}")
        if frames.shape[1] != graph.num_tokens:
            raise InputError(
                f"the scores have {frames.shape[1]} tokens and the graph has {graph.num_tokens}; "
                "use the lang folder that was made for this model"
            )
        arcs = (graph.destinations, graph.labels, graph.onsets, graph.words, graph.scores)
        # One type for each setting, or numba would compile again for a whole-number beam.
        scales = float(config.lm_scale), float(config.word_penalty), float(config.search_beam)
        settings = (*scales, int(config.min_active), int(config.max_active))
        self._beam = beam_search.Beam(
            *beam_search.advance((graph.arc_starts, *arcs), frames, tuple(self._beam), settings)
        )

    def best_path(self, final: bool = True) -> BestPath:
        """The best path so far. With `final`, the best that may end here, if there is one."""
        graph, beam = self.graph, self._beam
        scores, ends = beam.scores, graph.final_scores[beam.states].astype(np.float64)
        may_end = ends > -np.inf
        complete = final and bool(may_end.any())
        if complete:
            scores = np.full(len(ends), -np.inf)
            scores[may_end] = beam.scores[may_end] + self.config.lm_scale * ends[may_end]
        best = int(scores.argmax())
        rows = beam.history[beam_search.ancestors(beam.history, int(beam.rows[best]))]
        arcs, starts = rows[:, beam_search.ARC], rows[:, beam_search.FRAME]
        if beam.arcs[best] >= 0:
            arcs, starts = np.append(arcs, beam.arcs[best]), np.append(starts, beam.frames - 1)
        durations = np.diff(starts, prepend=0, append=beam.frames)
        tokens = np.repeat(np.append(0, graph.labels[arcs]), durations)
        onsets = np.zeros(beam.frames, np.bool_)
        onsets[starts] = graph.onsets[arcs]
        words = graph.words[arcs]
        return BestPath(
            words[words > 0].tolist(),
            tokens,
            onsets,
            float(scores[best]),
            complete and not beam.stalled,
        )


def fused_best_paths(
    graph: Graph,
    log_probs: "Tensor | np.ndarray",
    lengths: "Tensor | np.ndarray",
    config: SearchConfig,
) -> list[BestPath]:
    """The best path of each utterance of `log_probs` (N, T, V), searched on all threads."""
    from snowfall_like.kernels.threads import map_threads

    scores, sizes = _as_array(log_probs), [int(length) for length in lengths]
    if scores.ndim != 3 or len(sizes) != len(scores):
        raise InputError(f"log_probs must be ({len(sizes)}, frames, tokens), not {scores.shape}")
    for size in sizes:
        if not 0 <= size <= scores.shape[1]:
            raise InputError(f"a length is {size}, and log_probs has {scores.shape[1]} frames")

    def search_one(index: int) -> BestPath:
        search = StreamingSearch(graph, config)
        search.advance(scores[index, : sizes[index]])
        return search.best_path()

    # The longest go first, so that no thread is left alone with one at the end.
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    paths = dict(zip(order, map_threads(search_one, order), strict=True))
    return [paths[index] for index in range(len(sizes))]


def _as_array(log_probs: "Tensor | np.ndarray") -> np.ndarray:
    if not isinstance(log_probs, np.ndarray):
        log_probs = log_probs.detach().float().cpu().numpy()
    return np.require(log_probs, np.float32, ["C", "W"])
