"""A trained model put to work on audio: transcription, streaming and alignment."""

import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from snowfall_like.base.device import choose_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio import SAMPLE_RATE, audio_blocks, resample
from snowfall_like.data.features import FRAME_SHIFT
from snowfall_like.decoding.forced_alignment import force_alignment
from snowfall_like.decoding.recognizer_config import RecognizerConfig
from snowfall_like.decoding.segmented_search import SegmentedSearch
from snowfall_like.decoding.spellings import Spellings
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.word_times import Span, onset_time, timed_words
from snowfall_like.experiment.model_folder import Experiment
from snowfall_like.graphs.lang_dir import LangDir
from snowfall_like.lang.lexicon import UNKNOWN_WORD
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.recognition.audio_scores import AudioScorer, feature_blocks

logger = logging.getLogger(__name__)

Audio = StrPath | np.ndarray | torch.Tensor
_BLOCK_SAMPLES = 30 * SAMPLE_RATE
_MAX_CHANNELS = 64


class Recognizer:
    """`Recognizer.load(EXP).transcribe(path_or_array)` gives words with times and confidences.

    An array is (samples,) or has a second axis of channels. Floats are from -1 to 1, and integers
    fill their type's range.
    """

    def __init__(
        self, model: torch.nn.Module, lang: LangDir, config: RecognizerConfig, device: torch.device
    ) -> None:
        self._model, self._lang, self._config = model, lang, config
        self._spellings = Spellings(lang)
        self._scorer = AudioScorer(model, len(lang.tokens), config, device)

    @classmethod
    def load(
        cls,
        experiment: StrPath,
        *,
        words: StrPath | None = None,
        boost: StrPath | None = None,
        device: str = "auto",
        **settings: Any,
    ) -> "Recognizer":
        """Open the folder that `train` wrote.

        `words` is a file of new words and `boost` one of phrases to favour. `settings`, such as
        `lm_scale`, replace those stored with the model; docs/transcribing.md lists them.
        """
        chosen = choose_device(device)
        loaded = Experiment.load(experiment, chosen)
        config = RecognizerConfig.from_stored(loaded.decoding, **settings)
        lang = loaded.lang
        if words is not None or boost is not None:
            from snowfall_like.experiment.adapt import adapt_lang

            lang = adapt_lang(lang, words, boost)
        return cls(loaded.model, lang, config, chosen)

    def transcribe(
        self, audio: Audio, sample_rate: int = SAMPLE_RATE, *, confidence: bool = True
    ) -> Transcript:
        """A file is read piece by piece, however long it is. `sample_rate` is an array's."""
        blocks = _Counted(_blocks(audio, sample_rate))
        search = self._search(confidence)
        spans = []
        for scores in self._scorer.windowed(feature_blocks(blocks)):
            spans += search.advance(scores)
        spans += _finish(search, audio if isinstance(audio, str | os.PathLike) else "the audio")
        return self._transcript(spans, blocks.seconds, search.complete)

    def stream(
        self, chunks: Iterable[np.ndarray], *, confidence: bool = True
    ) -> Iterator[tuple[bool, Transcript]]:
        """Recognise 16 kHz chunks as they come, with a causal model.

        Yields (final, transcript) for the words since the last final result: a partial one
        whenever they change, and a final one when they are settled and at the end.
        """
        if not getattr(self._model, "causal", False):
            raise InputError(
                "this model reads whole utterances and cannot stream; leave out --stream, or "
                "train one with model.options.causal=true"
            )
        blocks = _Counted(_samples(chunk) for chunk in chunks)
        search = self._search(confidence)
        shown = ""
        for scores in self._scorer.streamed(feature_blocks(blocks)):
            if settled := search.advance(scores):
                limit = onset_time(search.settled_frames, self._scorer.frame_seconds, self._config)
                yield True, self._transcript(settled, limit, True)
                shown = ""
            partial = self._transcript(search.unsettled(), blocks.seconds, False)
            if partial.text != shown:
                yield False, partial
                shown = partial.text
        spans = _finish(search, "the stream")
        yield True, self._transcript(spans, blocks.seconds, search.complete)

    def align(self, audio: Audio, text: str, sample_rate: int = SAMPLE_RATE) -> Transcript:
        """The times of the words of `text` and their phones. InputError if they do not fit."""
        return self._align_samples(_blocks(audio, sample_rate), text)

    def _search(self, confidence: bool) -> SegmentedSearch:
        frame_seconds = self._scorer.frame_seconds
        return SegmentedSearch(self._lang, self._spellings, self._config, frame_seconds, confidence)

    def _align_samples(self, samples: Iterable[np.ndarray], text: str) -> Transcript:
        blocks = _Counted(samples)
        spans = self._align(feature_blocks(blocks), text)
        return self._transcript(spans, blocks.seconds, True)

    def _align_features(self, features: np.ndarray, text: str) -> Transcript:
        return self._transcript(self._align([features], text), len(features) * FRAME_SHIFT, True)

    def _align(self, features: Iterable[np.ndarray], text: str) -> list[Span]:
        lexicon = self._lang.lexicon
        words = text.split()
        if not all(word in lexicon for word in words):
            words = normalise_text(text).split()
        if unknown := [word for word in dict.fromkeys(words) if word not in lexicon]:
            logger.warning(
                "not in the lexicon, so without phone times (--words adds them): %s",
                " ".join(unknown),
            )
        scorer, topology = self._scorer, self._lang.topology
        return force_alignment(
            scorer.windowed(features), words, lexicon, topology, scorer.frame_seconds, self._config
        )

    def _transcript(self, spans: list[Span], seconds: float, complete: bool) -> Transcript:
        names = [*self._lang.tokens, UNKNOWN_WORD]
        words = timed_words(spans, names, self._scorer.frame_seconds, seconds, self._config)
        return Transcript(words, seconds, complete)


class _Counted:
    """Blocks of samples, and how long those that have passed are."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._blocks, self._samples = blocks, 0

    def __iter__(self) -> Iterator[np.ndarray]:
        for block in self._blocks:
            self._samples += len(block)
            yield block

    @property
    def seconds(self) -> float:
        return self._samples / SAMPLE_RATE


def _finish(search: SegmentedSearch, name: object) -> list[Span]:
    spans = search.finish()
    if not search.complete:
        logger.warning(
            "%s: no path reached a final state, so this is the best partial result; the audio may "
            "end inside a word, or search_beam may be too narrow",
            name,
        )
    return spans


def _blocks(audio: Audio, sample_rate: int) -> Iterator[np.ndarray]:
    if isinstance(audio, str | os.PathLike):
        return audio_blocks(audio)
    if not sample_rate >= 1000:
        raise InputError(f"sample_rate is in Hz and must be 1000 or more, not {sample_rate}")
    samples = resample(_samples(audio), sample_rate)
    return (samples[at : at + _BLOCK_SAMPLES] for at in range(0, len(samples), _BLOCK_SAMPLES))


def _samples(audio: np.ndarray | torch.Tensor) -> np.ndarray:
    """An array of any usual layout and type, as mono float32."""
    array = np.asarray(audio.detach().cpu() if isinstance(audio, torch.Tensor) else audio)
    if array.dtype.kind not in "fi" or array.ndim not in (1, 2):
        raise InputError(
            "audio must be a path, or an array of floats or signed integers with one or two "
            f"axes, not {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind == "i":
        array = array / np.float32(-np.iinfo(array.dtype).min)
    if array.ndim == 2:
        if min(array.shape) > _MAX_CHANNELS:
            raise InputError(f"an array of shape {array.shape} is not audio; give the samples")
        # soundfile puts channels last and torchaudio first.
        array = array.mean(axis=int(np.argmin(array.shape))) if array.size else array.ravel()
    if not np.isfinite(array).all():
        raise InputError("the audio holds samples that are NaN or infinite; remove them")
    return np.asarray(array, np.float32)
