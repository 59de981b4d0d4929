"""The one way from frame scores to timed words, under `Decoder`, `Recognizer` and `decode`.

    scores → sentences → search and rescoring (`Methods`) → frames of words → `Transcript`

Scores come as blocks of finite (frames, tokens) float32, with the blank in column 0.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from snowfall_like.decoding.confidence import with_confidences
from snowfall_like.decoding.decode_config import Trial
from snowfall_like.decoding.forced_alignment import best_alignment, force_alignment
from snowfall_like.decoding.loose_alignment import align_loosely
from snowfall_like.decoding.methods import Methods, Sentence
from snowfall_like.decoding.segmented_search import SegmentedSearch
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.word_times import Span, onset_times, timed_words, word_spans
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lexicon import UNKNOWN_WORD, Pronunciation
from snowfall_like.lang.open_vocabulary import SPELT

logger = logging.getLogger(__name__)

# The duration of the audio so far. It is asked for late, as blocks may still be on their way.
Clock = Callable[[], float]


class Pipeline:
    """A `frame_seconds` of 0 means that it is not known. Nothing is then cut."""

    def __init__(self, methods: Methods, frame_seconds: float) -> None:
        self.methods, self.frame_seconds = methods, frame_seconds
        self.lang, self.config = methods.lang, methods.config

    def sentences(self, scores: Iterable[np.ndarray]) -> Iterator[Sentence]:
        """An utterance of up to `whole_seconds` is one sentence. A longer one is cut."""
        blocks, held, frames = iter(scores), [], 0
        for block in blocks:
            held.append(block)
            frames += len(block)
            if frames * self.frame_seconds > self.config.whole_seconds:
                break
        else:
            yield Sentence(np.concatenate(held))
            return
        search = SegmentedSearch(self.lang, self.config, self.frame_seconds)
        for block in chain(held, blocks):
            yield from search.advance(block)
        yield from search.finish()

    def decode_batch(
        self, utterances: Sequence[np.ndarray], stages: Sequence[str] = ()
    ) -> list[list[Sentence]]:
        """Each utterance's sentences, after `Methods.run` on all threads."""
        cut = map_threads(lambda scores: list(self.sentences([scores])), utterances)
        self.methods.run([*chain.from_iterable(cut)], stages)
        return cut

    def words(self, utterance: Sequence[Sentence], trial: Trial) -> list[str]:
        """The words that `transcript` would give, by any trial, and without their times."""
        words: list[str] = []
        for sentence in utterance:
            if trial.method == "lexicon-free":
                names = [name for name, _ in self.methods.speller(sentence.words[trial])]
            elif SPELT in (names := [self.lang.words[word] for word in sentence.words[trial]]):
                names = [span.word for span in self.spans(sentence, trial)]
            words += filter(_is_shown, names)
        return words

    def transcript(
        self, sentences: Iterable[Sentence], clock: Clock, confidence: bool
    ) -> Transcript:
        """By the first trial. Sentences are decoded, if they are not yet, one at a time."""
        spans, complete = [], True
        for sentence in sentences:
            if not sentence.words:
                self.methods.run([sentence])
            spans += self.spans(sentence, self.methods.trials[0], confidence)
            complete &= sentence.complete
        return self._timed(spans, clock(), complete)

    def stream(
        self, scores: Iterable[np.ndarray], clock: Clock, confidence: bool
    ) -> Iterator[tuple[bool, Transcript]]:
        """(final, transcript) for the words since the last final one. Only finals are rescored."""
        search, shown = SegmentedSearch(self.lang, self.config, self.frame_seconds), ""

        def settled_time() -> float:
            return float(onset_times(search.settled_frames, self.frame_seconds, self.config))

        for block in scores:
            if (final := self.transcript(search.advance(block), settled_time, confidence)).words:
                yield True, final
                shown = ""
            if (partial := self._timed(search.unsettled(), clock(), False)).text != shown:
                yield False, partial
                shown = partial.text
        if not (final := self.transcript(search.finish(), clock, confidence)).complete:
            warn_of_partial(["the stream"])
        yield True, final

    def align(self, scores: Iterable[np.ndarray], text: str, clock: Clock) -> Transcript:
        if self.config.loose:
            whole = np.concatenate(list(scores))
            return align_loosely(whole, text, self.lang, self.frame_seconds, clock(), self.config)
        spans = force_alignment(scores, text, self.lang, self.frame_seconds, self.config)
        return self._timed(spans, clock(), True, keep_unknown=True)

    def spans(self, sentence: Sentence, trial: Trial, confidence: bool = False) -> list[Span]:
        """A trial's words in a decoded sentence, in frames of the whole utterance."""
        lang, ids, path = self.lang, sentence.words[trial], sentence.paths.get(trial)
        spellings: Iterator[Sequence[Pronunciation]]
        if trial.method == "lexicon-free":
            spelt = self.methods.speller(ids)
            words, spellings = [word for word, _ in spelt], ((Pronunciation(t),) for _, t in spelt)
        else:
            words = [lang.words[word] for word in ids]
            spellings = (lang.lexicon.pronunciations(word) for word in words)
        if not words:
            return []
        if path is None or path.words != ids or trial.method == "lexicon-free":
            free = [number for number, word in enumerate(words, 1) if word == SPELT]
            path = best_alignment(sentence.log_probs, list(spellings), lang, self.config, free)
        spans = word_spans(path, words, lang)
        if confidence and trial.method != "lexicon-free":
            arguments = lang.search_graph(), self.frame_seconds, self.config
            spans = with_confidences(spans, ids, sentence.log_probs, path.tokens, *arguments)
        return [span.shifted(sentence.start) for span in spans] if sentence.start else spans

    def _timed(
        self, spans: list[Span], seconds: float, complete: bool, keep_unknown: bool = False
    ) -> Transcript:
        names = [*self.lang.tokens, UNKNOWN_WORD]
        words = timed_words(spans, names, self.frame_seconds, seconds, self.config)
        shown = (w for w in words if keep_unknown or _is_shown(w.word))
        return Transcript(tuple(shown), seconds, complete)


def _is_shown(word: str) -> bool:
    return word.upper() not in ("", UNKNOWN_WORD)


def warn_of_partial(names: Sequence[object]) -> None:
    if names:
        logger.warning(
            "no path reached a final state in %s%s, so this is the best partial result; the audio "
            "may end inside a word, or search_beam may be too narrow",
            *(", ".join(map(str, names[:5])), f" and {len(names) - 5} more" if names[5:] else ""),
        )
