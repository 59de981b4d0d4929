"""From the word ids that a search chose to a `Transcript`, with its times and confidences."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.confidence import with_confidences
from snowfall_like.decoding.decode_config import AlignConfig, DecodeConfig, Trial
from snowfall_like.decoding.forced_alignment import best_alignment
from snowfall_like.decoding.lexicon_free import TokenSpeller
from snowfall_like.decoding.search import BestPath
from snowfall_like.decoding.segmented_search import Sentence
from snowfall_like.decoding.transcript import Phone, Transcript, Word, is_shown
from snowfall_like.decoding.word_times import (
    Heard,
    Span,
    spike_shifts,
    timed_words,
    with_spikes,
    word_spans,
    word_texts,
)
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import UNKNOWN_WORD, Pronunciation
from snowfall_like.lang.open_vocabulary import SPELT

# The audio so far. It is asked for late, as blocks may still be on their way.
Clock = Callable[[], Heard]


@dataclass(frozen=True)
class TranscriptMaker:
    lang: Lang
    speller: TokenSpeller
    config: DecodeConfig
    align_config: AlignConfig
    frame_seconds: float | None

    def words(self, sentence: Sentence, ids: list[int], trial: Trial) -> list[str]:
        """The words that a transcript would have for what `trial` chose, without their times."""
        if trial.method == "lexicon-free":
            names = [name for name, _ in self.speller(ids)]
        elif SPELT in (names := [self.lang.words[word] for word in ids]):
            names, _ = self._on_a_path(sentence, ids, trial)
        return list(filter(is_shown, names))

    def _on_a_path(
        self, sentence: Sentence, ids: list[int], trial: Trial
    ) -> tuple[list[str], BestPath]:
        """The words that `trial` chose, and a path that has a label for each."""
        lang, path = self.lang, sentence.paths.get(trial)
        spellings: Iterator[Sequence[Pronunciation]]
        if trial.method != "lexicon-free":
            words = [lang.words[word] for word in ids]
            spellings = (lang.lexicon.pronunciations(word) for word in words)
        elif path is not None:
            return self.speller.words_on(path)
        else:
            spelt = self.speller(ids)
            words, spellings = [word for word, _ in spelt], ((Pronunciation(t),) for _, t in spelt)
        if path is None or path.words != ids:
            free = [number for number, word in enumerate(words, 1) if word == SPELT]
            path = sentence.aligned.get(tuple(ids)) or best_alignment(
                sentence.log_probs, [*spellings], lang, self.align_config, free
            )
            if free:
                sentence.aligned[tuple(ids)] = path
        return word_texts(path, words[: len(path.word_frames)], lang), path

    def spans_later(
        self, sentence: Sentence, ids: list[int], trial: Trial, confidence: bool
    ) -> tuple[list[str], Callable[[], list[Span]]]:
        """The words, and what gives their frames in the utterance. That keeps no scores."""
        words, path = self._on_a_path(sentence, ids, trial)
        lang, start, shifts, confidences = self.lang, sentence.start, None, None
        if self.frame_seconds:
            shifts = spike_shifts(sentence.log_probs, path.tokens, path.onsets)
        if confidence and trial.method != "lexicon-free":
            step = required_step(self.frame_seconds, "a confidence")
            arguments = lang.search_graph(), step, self.config
            plain = word_spans(path, words, lang)
            confidences = with_confidences(plain, ids, sentence.log_probs, path.tokens, *arguments)

        def spans() -> list[Span]:
            found = confidences or word_spans(path, words, lang)
            found = found if shifts is None or not found else with_spikes(found, path, shifts)
            return [span.shifted(start) for span in found] if start else found

        return words, spans

    def of_choices(
        self,
        found: Iterable[tuple[Sentence, list[int]]],
        trial: Trial,
        clock: Clock,
        confidence: bool,
    ) -> Transcript:
        names: list[str] = []
        parts, complete = [], True
        for sentence, ids in found:
            if ids:
                words, spans = self.spans_later(sentence, ids, trial, confidence)
                names += filter(is_shown, words)
                parts.append(spans)
            complete &= sentence.complete
        heard = clock() if self.frame_seconds else None

        def timed() -> tuple[Word, ...]:
            return self._words([span for spans in parts for span in spans()], heard)

        return Transcript._timed_later(names, timed, heard and heard.seconds, complete)

    def of_spans(self, spans: list[Span], clock: Clock, complete: bool) -> Transcript:
        return Transcript(self._words(spans, heard := clock()), heard.seconds, complete)

    def _words(self, spans: list[Span], heard: Heard | None) -> tuple[Word, ...]:
        names = [*self.lang.tokens, UNKNOWN_WORD]
        if heard is None or self.frame_seconds is None:
            phones = [Phone(name, None, None) for name in names]
            words = tuple(
                Word(span.word, None, None, phones=tuple(phones[token] for token in span.tokens))
                for span in spans
            )
        else:
            words = timed_words(spans, names, self.frame_seconds, heard, self.align_config)
        # An aligned text keeps all that it has written.
        return tuple(word for word in words if word.written is not None or is_shown(word.word))


def required_step(frame_seconds: float | None, purpose: str) -> float:
    if frame_seconds is None:
        message = f"{purpose} needs the step between the model's output frames"
        raise InputError(f"{message}; give it as in Decoder(lang, frame_seconds=0.02)")
    return frame_seconds
