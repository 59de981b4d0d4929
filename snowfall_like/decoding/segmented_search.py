"""A search over any number of frames in bounded memory.

The graph holds one sentence, so a long pause ends it and begins another. When a segment fills up
without one, the words up to its longest gap are settled, with the look-ahead's frames in view, and
the frames after that gap are searched again. Every frame belongs to exactly one settled stretch and
no word crosses a cut, so none is lost or doubled.
"""

import numpy as np

from snowfall_like.decoding.best_path import BestPath, StreamingSearch
from snowfall_like.decoding.recognizer_config import RecognizerConfig
from snowfall_like.decoding.spellings import Spellings
from snowfall_like.decoding.word_times import Span, word_spans
from snowfall_like.graphs.lang_dir import LangDir


class SegmentedSearch:
    """Spans count frames from the start of the stream. How it is split changes nothing."""

    def __init__(
        self,
        lang: LangDir,
        spellings: Spellings,
        config: RecognizerConfig,
        frame_seconds: float,
        confidence: bool,
    ) -> None:
        self._lang, self._spellings, self._config = lang, spellings, config
        self._frame_seconds, self._confidence = frame_seconds, confidence
        self._capacity = max(round(config.segment_seconds / frame_seconds), 2)
        self._pause = round(config.pause_seconds / frame_seconds)
        self._blanks: int | None = None  # frames since the network last chose a token
        self.settled_frames = 0
        self._restart()
        self.complete = True

    def advance(self, log_probs: np.ndarray) -> list[Span]:
        """Read finite (T, V) scores. Returns the words that have become settled."""
        settled, start = [], 0
        for frame, token in enumerate(log_probs.argmax(axis=1).tolist(), 1):
            if token:
                self._blanks = 0
            elif self._blanks is not None:
                self._blanks += 1
                if self._blanks == self._pause:
                    settled += self._fill(log_probs[start:frame]) + self._end_sentence()
                    start = frame
        return settled + self._fill(log_probs[start:])

    def unsettled(self) -> list[Span]:
        """The best guess at the words after the settled ones."""
        spans = self._spans(self._search.best_path(final=False))
        return [span.shifted(self.settled_frames) for span in spans]

    def finish(self) -> list[Span]:
        """The remaining words. `complete` then says whether they end in a final state."""
        # Made to end a sentence in what is left of a pause, the LM might rather invent a word.
        rest = self._blanks - self._pause if self._blanks and self._pause else 0
        if self._search.frames <= max(rest, 0):
            return []
        path = self._search.best_path(final=True)
        self.complete = path.complete
        return self._settle(path, self._spans(path), self._search.frames)

    def _fill(self, log_probs: np.ndarray) -> list[Span]:
        settled = []
        while len(log_probs):
            if self._search.frames == self._capacity:
                settled += self._settle_to_gap()
            room = self._capacity - self._search.frames
            self._read(log_probs[:room])
            log_probs = log_probs[room:]
        return settled

    def _end_sentence(self) -> list[Span]:
        path = self._search.best_path(final=True)
        return self._settle(path, self._spans(path), self._search.frames) if path.complete else []

    def _restart(self) -> None:
        self._search = StreamingSearch(self._lang.search_graph(), self._config)
        self._held: list[np.ndarray] = []

    def _read(self, log_probs: np.ndarray) -> None:
        self._search.advance(log_probs)
        self._held.append(log_probs)

    def _spans(self, path: BestPath) -> list[Span]:
        lang = self._lang
        words = [lang.words[word] for word in path.words]
        return word_spans(path, words, [*map(self._spellings, words)], lang.separator)

    def _settle_to_gap(self) -> list[Span]:
        latest = self._capacity - round(self._config.lookahead_seconds / self._frame_seconds)
        path = self._search.best_path(final=False)
        spans = self._spans(path)
        # Before a long silence, the best open path may take the last word for the beginning of a
        # longer one that never ends. Cutting after it would lose the word.
        if path.onsets[spans[-1].end if spans else 0 : latest].any():
            path = self._search.best_path(final=True)
            spans = self._spans(path)
        return self._settle(path, spans, self._choose_cut(spans, latest))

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

    def _settle(self, path: BestPath, spans: list[Span], cut: int) -> list[Span]:
        held = np.concatenate(self._held)
        spans = [span for span in spans if span.end <= cut]
        if self._confidence and spans:
            from snowfall_like.decoding.confidence import word_confidences

            confidences = word_confidences(
                self._lang.search_graph(),
                held[:cut],
                path.tokens[:cut],
                path.words[: len(spans)],
                spans,
                self._frame_seconds,
                self._config,
            )
            spans = [
                span._replace(confidence=confidence)
                for span, confidence in zip(spans, confidences, strict=True)
            ]
        spans = [span.shifted(self.settled_frames) for span in spans]
        self.settled_frames += cut
        self._restart()
        self._read(held[cut:])
        return spans
