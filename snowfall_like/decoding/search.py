"""The fused search of one utterance or stream. It needs no k2, and lets go of the GIL."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.frame_scores import check_width
from snowfall_like.decoding.lattices.lattice import Lattice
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
        self._beam = beam_search.start()

    def advance(self, log_probs: np.ndarray) -> "Search":
        """Take the next frames, (T, V). They are kept, and must not change."""
        block = np.require(log_probs, np.float32, ["C", "W", "E"])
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
        graph, config = self.graph, self.config
        columns = graph.destinations, graph.labels, graph.onsets, graph.words, graph.scores
        unread = self.log_probs[self._beam.frames :]
        settings = *config.search_weights, config.search_beam, config.min_active, config.max_active
        self._beam = beam = beam_search.Beam(
            *beam_search.advance((graph.arc_starts, *columns), unread, tuple(self._beam), settings)
        )
        scores, ends = beam.scores, graph.final_scores[beam.states].astype(np.float64)
        may_end = ends > -np.inf
        complete = final and bool(may_end.any())
        if complete:
            scores = np.full(len(ends), -np.inf)
            scores[may_end] = beam.scores[may_end] + config.lm_scale * ends[may_end]
        best = int(scores.argmax())
        rows = beam.history[beam_search.ancestors(beam.history, int(beam.rows[best]))]
        arcs, starts = rows[:, beam_search.ARC], rows[:, beam_search.FRAME]
        if beam.arcs[best] >= 0:
            arcs, starts = np.append(arcs, beam.arcs[best]), np.append(starts, beam.frames - 1)
        bounds = np.concatenate([[0], starts, [beam.frames]])
        tokens = np.append(0, graph.labels[arcs]).repeat(bounds[1:] - bounds[:-1])
        onsets = np.zeros(beam.frames, np.bool_)
        onsets[starts] = graph.onsets[arcs]
        marked, score = graph.words[arcs] > 0, float(scores[best])
        words, complete = graph.words[arcs[marked]].tolist(), complete and not beam.stalled
        return BestPath(words, starts[marked], tokens, onsets, score, complete)

    def lattice(self) -> Lattice:
        """The paths within `output_beam` of the best, an arc a frame. Scores must be finite."""
        graph, config, log_probs = self.graph, self.config, self.log_probs
        columns = graph.destinations, graph.labels, graph.words, graph.scores, graph.final_scores
        frames, (sources, targets, arcs), endings, complete, self.narrowed_frames = search_lattice(
            (graph.arc_starts, *columns),
            log_probs,
            (config.lm_scale, config.word_penalty),
            (config.search_beam, config.output_beam),
            (config.min_active, config.max_active),
        )
        final, zeros = len(frames), np.zeros(len(endings), np.int32)
        return Lattice.from_arcs(
            np.append(frames, self.frames),
            np.append(sources, np.arange(final - len(endings), final)),
            np.append(targets, zeros + final),
            np.append(graph.words[arcs], zeros),
            np.append(log_probs[frames[sources], graph.labels[arcs]], zeros),
            np.append(graph.scores[arcs], endings),
            weights=config.search_weights,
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
