"""`Decoder`: any CTC or MMI model's scores in, words out.

    scores → sentences → search and rescoring → word ids → frames of words → `Transcript`

Its first three methods are the public ones. The others are the steps that `Recognizer` and the
`decode` command take too, on blocks of finite (frames, tokens) float32 with the blank in column 0.
"""

import copy
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding import decode_config
from snowfall_like.decoding.decode_config import AlignConfig, DecodeConfig, Trial, take
from snowfall_like.decoding.first_pass import FirstPass
from snowfall_like.decoding.forced_alignment import force_alignment
from snowfall_like.decoding.frame_scores import ScoreReader, unpadded
from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.lexicon_free import (
    TokenSpeller,
    bigram_graph,
    checked_bigram,
    greedy_path,
)
from snowfall_like.decoding.loose_alignment import align_loosely
from snowfall_like.decoding.second_pass import SecondPass, consensus, stages
from snowfall_like.decoding.segmented_search import SegmentedSearch, Sentence, joined_lattice
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.transcript_maker import Clock, TranscriptMaker, required_step
from snowfall_like.decoding.vocabulary.biased_lang import Biasing
from snowfall_like.decoding.vocabulary.word_lists import Lines, WordList, list_lines
from snowfall_like.decoding.word_times import (
    Heard,
    onset_times,
)
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lang_dir import Lang

logger = logging.getLogger(__name__)

_LISTS = "words", "boost"
_Lists = tuple[tuple[Lines, ...], tuple[Lines, ...]]  # all those given of each


class Decoder:
    """Turns any CTC or MMI model's scores into words.

    Scores are log-probabilities, logits or probabilities, as torch or numpy floats on any device.

    Args:
        lang: a `Lang`.
        frame_seconds: the step between frames. Without it, times are None, no utterance is cut, and
            alignment, confidences and settings in seconds are errors.
        bigram: `criterion.bigram`, or its (V, V) log-probabilities, to decode with no word LM. It
            makes `lexicon-free` the default method.
        tokens: the names of the columns, if their order is not the one `lang` was built with.
        blank: the blank's column, if only that differs.
        device: where a neural LM and k2's search run.
        settings: any of those in docs/decoding.md, except the ones for audio. An LM is read when it
            is first needed. `words` and `boost` are files or lists, and hold for every call.
    """

    def __init__(
        self,
        lang: Lang,
        *,
        frame_seconds: float | None = None,
        bigram: Any = None,
        tokens: Any = None,
        blank: int | None = None,
        device: Any = "cpu",
        **settings: Any,
    ) -> None:
        if not isinstance(lang, Lang):
            raise InputError(f"lang is a {type(lang).__name__}; use Lang.load or Lang.build")
        if frame_seconds is not None and not 0 < frame_seconds < math.inf:
            raise InputError(f"frame_seconds must be finite and above 0, not {frame_seconds}")
        self.frame_seconds, self._device = frame_seconds, device
        decode_config.check_keys(settings)
        for key in settings:
            if key not in decode_config.DECODER_KEYS:
                raise InputError(f"{key} applies to audio, and not to scores; leave it out")
            if key.endswith("_seconds"):
                required_step(self.frame_seconds, key)
        settings = decode_config.overridden({}, settings)
        lists = {
            key: settings.pop(key) for key in _LISTS if not isinstance(settings.get(key, ""), str)
        }
        self.speller = TokenSpeller(lang.tokens, lang.separator)
        has_words = any(map((settings | lists).get, decode_config.WORD_LISTS))
        if not has_words and (bigram is not None or not lang.has_lm):
            settings.setdefault("method", "lexicon-free")
        if bigram is None and self.speller.spells_words:
            settings.setdefault("lm_scale", decode_config.CTC_LM_SCALE)
        if lang.is_open and not settings.keys() & {"search_beam", "min_active"}:
            settings = decode_config.WITH_AN_OPEN_VOCABULARY | settings
        self.config = config = take(DecodeConfig, settings)
        weights = config.trial("best-path").weights._asdict()
        self._align_config = take(AlignConfig, settings | weights)
        self.check_method(config.method)

        self._read, self._bigram = ScoreReader(lang, tokens, blank), checked_bigram(bigram, lang)
        self._first_pass, self._second_pass = FirstPass(device), SecondPass(lang, config, device)
        self.vocabulary = Biasing(lang)
        self._lists = self._read_lists(
            **{key: lists.get(key, getattr(config, key)) for key in _LISTS}
        )
        self.lang = self._with_words(*self._lists)
        self._last_lists: tuple[_Lists, Lang] = self._lists, self.lang

    def decode(
        self,
        log_probs: Any,
        lengths: Any = None,
        *,
        boost: WordList | None = None,
        words: WordList | None = None,
        confidence: bool = False,
    ) -> list[Transcript]:
        """A `Transcript` for each utterance. Several threads may call it at once.

        Args:
            log_probs: (N, T, V), or a list of (T, V).
            lengths: (N,). Without it every frame counts.
            boost: phrases to favour in this call, as in `["New York", "Halley :3"]`.
            words: new words for this call, each perhaps with its tokens after it.
            confidence: give each word a confidence, which costs a second search.
        """
        if boost is not None or words is not None:
            return self.with_lists(boost, words).decode(log_probs, lengths, confidence=confidence)
        if confidence:
            required_step(self.frame_seconds, "confidence=True")
        utterances = self._checked(unpadded(log_probs, lengths))
        cut = map_threads(lambda scores: list(self.sentences([scores])), utterances)
        trial = self.config.trial(self.config.method)
        found = self.choose([*chain(*cut)], trial)
        transcripts = [
            self.maker.of_choices(
                ((s, found[s]) for s in sentences), trial, self._clock(scores), confidence
            )
            for sentences, scores in zip(cut, utterances, strict=True)
        ]
        warn_of_partial([f"utterance {i}" for i, t in enumerate(transcripts) if not t.complete])
        return transcripts

    def lattice(self, log_probs: Any) -> Lattice:
        """The `Lattice` of one utterance's (T, V) `log_probs`, rescored if the method rescores."""
        method, weights = self.config.trial(self.config.method)
        sentences = list(self.sentences(self._checked([log_probs])))
        for stage in stages(method, self.config):
            self.add_lattices(sentences, stage)
        return joined_lattice(sentences, stage).weighted(weights)

    def align(self, log_probs: Any, text: str) -> Transcript:
        """A `Transcript` with the times of the words of `text` in (T, V) `log_probs`.

        It raises `InputError` if they do not fit.
        """
        (scores,) = self._checked([log_probs])
        return self.align_blocks([scores], text, self._clock(scores))

    def with_lists(self, boost: WordList | None, words: WordList | None) -> "Decoder":
        """A decoder that has these lists too, and shares its graph and its LMs with this one."""
        for name, given in zip(_LISTS, (words, boost), strict=True):
            if isinstance(given, str):
                raise InputError(f"{name} is a string; give a list, as in {name}=[{given!r}]")
        own = self._read_lists(words, boost)
        lists = self._lists[0] + own[0], self._lists[1] + own[1]
        if lists == self._lists:
            return self
        last_lists, lang = self._last_lists
        if lists != last_lists:
            lang = self._with_words(*lists)
            self._last_lists = lists, lang
        other = copy.copy(self)
        other._lists, other.lang = lists, lang
        if self.config.method == "lexicon-free":  # which has no words to favour
            other.config = replace(self.config, method="best-path")
        return other

    def check_method(self, method: str) -> None:
        """Refuse a method that these settings cannot serve."""
        config = self.config
        if method == "oracle":
            raise InputError("the oracle needs reference transcripts; use `snowfall-like decode`")
        if method in ("nbest-rescore", "lattice-rescore") and not config.rescore_lm:
            raise InputError(f"{method} needs a larger LM; give one with --rescore-lm ARPA")
        if method == "neural-rescore" and not config.neural_lm:
            raise InputError("neural-rescore needs a model; give one with --neural-lm NAME")
        if config.grammar and (config.boost or method != "best-path"):
            message = "a grammar takes the place of the LM"
            raise InputError(f"{message}; leave out --boost, other LMs and other methods")

    def load(self, method: str) -> None:
        """Read the graph and the LMs that `method` needs, and not in the middle of the work."""
        if not self._is_greedy(self.config.trial(method)):
            self._graph(method)
        self._second_pass.load(stages(method, self.config))

    def sentences(self, scores: Iterable[np.ndarray]) -> Iterator[Sentence]:
        """An utterance of up to `whole_seconds` is one sentence. A longer one is cut."""
        blocks, held, frames, step = iter(scores), [], 0, self.frame_seconds
        for block in blocks:
            held.append(block)
            frames += len(block)
            if step and frames * step > self.config.whole_seconds:
                search = SegmentedSearch(self.lang, self.config, step)
                yield from chain.from_iterable(map(search.advance, chain(held, blocks)))
                yield from search.finish()
                return
        yield Sentence(np.concatenate(held) if held[1:] else held[0])

    def add_lattices(self, sentences: Sequence[Sentence], stage: str) -> None:
        """Give each sentence that has none its lattice of `stage`. It has those before."""
        if not (lacking := [sentence for sentence in sentences if stage not in sentence.lattices]):
            return
        if stage == "lattices":
            found = self._first_pass.lattices(lacking, self.lang, self.config)
        else:
            found = self._second_pass.rescore([s.lattices for s in lacking], stage, self.config)
        for sentence, lattice in zip(lacking, found, strict=True):
            sentence.lattices[stage] = lattice
            sentence.complete &= lattice.complete

    def choose(
        self, sentences: Sequence[Sentence], trial: Trial, from_lattices: bool = False
    ) -> dict[Sentence, list[int]]:
        """Each sentence's word ids, on all threads. `best-path` too may be read `from_lattices`."""
        # The longest go first, so that no thread is left alone with one at the end.
        sentences = sorted(sentences, key=lambda sentence: -len(sentence.log_probs))
        if trial.method == "lexicon-free" or (trial.method == "best-path" and not from_lattices):
            found = self._best_paths(sentences, trial)
        else:
            for stage in stages(trial.method, self.config):
                self.add_lattices(sentences, stage)
            lattices = (sentence.lattices[stage].weighted(trial.weights) for sentence in sentences)
            by_risk = partial(consensus, config=self.config)
            pick: Any = by_risk if trial.method == "consensus" else Lattice.best_words
            found = map_threads(pick, lattices)
        return dict(zip(sentences, found, strict=True))

    @property
    def maker(self) -> TranscriptMaker:
        configs = self.config, self._align_config
        return TranscriptMaker(self.lang, self.speller, *configs, self.frame_seconds)

    def transcribe(
        self, sentences: Iterable[Sentence], clock: Clock, confidence: bool
    ) -> Transcript:
        """Sentences are decoded one at a time, and not kept."""
        trial = self.config.trial(self.config.method)
        found = ((sentence, self.choose([sentence], trial)[sentence]) for sentence in sentences)
        return self.maker.of_choices(found, trial, clock, confidence)

    def stream(
        self, scores: Iterable[np.ndarray], clock: Clock, confidence: bool
    ) -> Iterator[tuple[bool, Transcript]]:
        """(final, transcript) for the words since the last final one. Only finals are rescored."""
        step = required_step(self.frame_seconds, "a stream")
        search, shown = SegmentedSearch(self.lang, self.config, step), ""
        self.load(self.config.method)

        def settled_time() -> Heard:
            return Heard(float(onset_times(search.settled_frames, step, self._align_config)))

        for block in scores:
            if (final := self.transcribe(search.advance(block), settled_time, confidence)).words:
                yield True, final
                shown = ""
            if (unsettled := self.maker.of_spans(search.unsettled(), clock, False)).text != shown:
                yield False, unsettled
                shown = unsettled.text
        if not (final := self.transcribe(search.finish(), clock, confidence)).complete:
            warn_of_partial(["the stream"])
        yield True, final

    def align_blocks(self, scores: Iterable[np.ndarray], text: str, clock: Clock) -> Transcript:
        step, config = required_step(self.frame_seconds, "alignment"), self._align_config
        if config.loose:
            return align_loosely(np.concatenate([*scores]), text, self.lang, step, clock(), config)
        return self.maker.of_spans(
            force_alignment(scores, text, self.lang, step, config), clock, True
        )

    def _read_lists(self, words: Any, boost: Any) -> _Lists:
        def read(given: Any, name: str) -> tuple[Lines, ...]:
            lines = None if given is None else list_lines(given, name, self.config.encoding)
            return (lines,) if lines and lines.numbered else ()

        return read(words, "words"), read(boost, "boost")

    def _with_words(self, words: Sequence[Lines], boosts: Sequence[Lines]) -> Lang:
        if not self.config.grammar:
            return self.vocabulary.biased(words, boosts)
        if boosts:
            raise InputError("a grammar takes the place of the LM; leave out boost")
        from snowfall_like.decoding.vocabulary.restricted_lang import restricted_lang

        return restricted_lang(self.vocabulary, words, self.config)

    def _checked(self, utterances: Sequence[Any]) -> list[np.ndarray]:
        checked = []
        for index, scores in enumerate(utterances):
            try:
                checked.append(self._read(scores))
            except InputError as error:
                raise InputError(f"utterance {index}: {error}") from None
        return checked

    def _clock(self, scores: np.ndarray) -> Clock:
        return lambda: Heard(
            round(len(scores) * required_step(self.frame_seconds, "a duration"), 6)
        )

    def _graph(self, method: str) -> Graph:
        return self._bigram_graph if method == "lexicon-free" else self.lang.search_graph()

    @cached_property
    def _bigram_graph(self) -> Graph:
        if self._bigram is None:  # a CTC model has learned the token prior itself
            return bigram_graph(np.zeros((len(self.lang.tokens),) * 2), "standard")
        return bigram_graph(self._bigram, self.lang.topology)

    def _best_paths(self, sentences: Sequence[Sentence], trial: Trial) -> list[list[int]]:
        if not self._is_greedy(trial):
            return self._first_pass.best_paths(
                sentences, self._graph(trial.method), trial, self.config
            )
        return [s.paths.setdefault(trial, greedy_path(s.log_probs)).words for s in sentences]

    def _is_greedy(self, trial: Trial) -> bool:
        is_flat = self._bigram is None and not trial.weights.word_penalty
        return is_flat and trial.method == "lexicon-free"


def warn_of_partial(names: Sequence[object]) -> None:
    if names:
        logger.warning(
            "no path reached a final state in %s%s, so this is the best partial result; the audio "
            "may end inside a word, or search_beam may be too narrow",
            *(", ".join(map(str, names[:5])), f" and {len(names) - 5} more" if names[5:] else ""),
        )
