"""Cutting any number of frames into sentences, in bounded memory.

The graph holds one sentence, so a long pause ends it and begins another. When a segment fills up
without one, the words up to its longest gap are settled, with the look-ahead's frames in view, and
the frames after that gap are searched again. Every frame belongs to exactly one sentence and no
word crosses a cut, so none is lost or doubled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from snowfall_like.decoding.decode_config import DecodeConfig, Trial
from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.search import BestPath, Search
from snowfall_like.decoding.word_times import Span, word_spans
from snowfall_like.lang.lang_dir import Lang

_PAUSES_IN_A_PHRASE = 3


@dataclass(eq=False)
class Sentence:
    """Frames that are searched as one sentence of the LM, and what has been found in them."""

    log_probs: np.ndarray
    start: int = 0  # its first frame in the utterance
    complete: bool = True  # every search reached a final state
    paths: dict[Trial, BestPath] = field(default_factory=dict)
    lattices: dict[str, Lattice] = field(default_factory=dict)  # after each stage
    # Word ids among which some are spelt out, and their path. A sweep finds the same ones often.
    aligned: dict[tuple[int, ...], BestPath] = field(default_factory=dict)
    narrowed_frames: int | None = None  # by max_active, if the search for its lattice counted them


def joined_lattice(utterance: Sequence[Sentence], stage: str = "lattices") -> Lattice:
    return reduce(Lattice.followed_by, (sentence.lattices[stage] for sentence in utterance))


class SegmentedSearch:
    """Each sentence comes with its best path. How the stream is split changes nothing."""

    def __init__(self, lang: Lang, config: DecodeConfig, frame_seconds: float) -> None:
        self._lang, self._config = lang, config
        self._capacity = max(round(config.segment_seconds / frame_seconds), 2)
        self._lookahead = round(config.lookahead_seconds / frame_seconds)
        self._pause = round(config.pause_seconds / frame_seconds)
        # Half of a grammar's phrase waits a while for its rest.
        self._longest_pause = self._pause * (_PAUSES_IN_A_PHRASE if config.grammar else 1)
        self._blanks: int | None = None  # frames since the network last chose a token
        self._search = Search(lang.search_graph(), config)
        self.settled_frames = 0

    def advance(self, log_probs: np.ndarray) -> list[Sentence]:
        """Read finite (T, V) scores. Returns the sentences that have become settled."""
        settled, start = [], 0
        for frame, token in enumerate(log_probs.argmax(axis=1).tolist(), 1):
            if token:
                self._blanks = 0
            elif self._blanks is not None:
                self._blanks += 1
                if self._blanks in (self._pause, self._longest_pause):
                    settled += self._fill(log_probs[start:frame])
                    start = frame
                    path, may_wait = self._search.best_path(), self._blanks < self._longest_pause
                    if may_wait and self._search.best_path(final=False).score > path.score:
                        continue
                    if path.complete:
                        settled.append(self._settle(path, self._search.frames))
        return settled + self._fill(log_probs[start:])

    def unsettled(self) -> list[Span]:
        """The best guess at the words after the settled ones, in frames of the whole stream."""
        spans = self._spans(self._search.best_path(final=False))
        return [span.shifted(self.settled_frames) for span in spans]

    def finish(self) -> list[Sentence]:
        """The last sentence, if any is left."""
        # A pause ends a sentence as soon as it is `pause_seconds` long. If the audio holds nothing
        # after that but the rest of the same pause, there is no further sentence. To search those
        # frames would be harmful: an LM that finds an empty sentence unlikely would put in a word.
        rest_of_pause = self._blanks - self._pause if self._blanks and self._pause else 0
        if self._search.frames <= max(rest_of_pause, 0):
            return []
        path = self._search.best_path()
        return [self._settle(path, self._search.frames, path.complete)]

    def _spans(self, path: BestPath) -> list[Span]:
        return word_spans(path, [self._lang.words[w] for w in path.words], self._lang)

    def _fill(self, log_probs: np.ndarray) -> list[Sentence]:
        settled = []
        while len(log_probs):
            if self._search.frames == self._capacity:
                settled.append(self._settle_to_gap())
            room = self._capacity - self._search.frames
            self._search.advance(log_probs[:room])
            log_probs = log_probs[room:]
        return settled

    def _settle_to_gap(self) -> Sentence:
        latest = self._capacity - self._lookahead
        path = self._search.best_path(final=False)
        spans = self._spans(path)
        # Before a long silence, the best open path may take the last word for the beginning of a
        # longer one that never ends. Cutting after it would lose the word.
        if path.onsets[spans[-1].end if spans else 0 : latest].any():
            path = self._search.best_path(final=True)
            spans = self._spans(path)
        cut = self._choose_cut(spans, latest)
        count = sum(span.end <= cut for span in spans)
        kept = path._replace(words=path.words[:count], word_frames=path.word_frames[:count])
        return self._settle(kept, cut)

    def _choose_cut(self, spans: list[Span], latest: int) -> int:
        # Not too early, or the same frames would be searched again and again.
        earliest = max(latest // 3, 1)
        starts = [span.start for span in spans] + [self._capacity]
        pauses = [
            (max(first, earliest), min(last, latest))
            for first, last in zip([0] + [span.end for span in spans], starts, strict=True)
        ]
        first, last = max(pauses, key=lambda pause: (pause[1] - pause[0], pause[0]))
        if first > last:  # one word fills the whole range
            return next(span.end for span in spans if span.end > latest)
        return (first + last) // 2

    def _settle(self, path: BestPath, cut: int, complete: bool = True) -> Sentence:
        held = self._search.log_probs
        path = path._replace(tokens=path.tokens[:cut], onsets=path.onsets[:cut])
        paths = {Trial("best-path", self._config.search_weights): path}
        sentence = Sentence(held[:cut], self.settled_frames, complete, paths)
        self.settled_frames += cut
        self._search = Search(self._search.graph, self._config).advance(held[cut:])
        return sentence
