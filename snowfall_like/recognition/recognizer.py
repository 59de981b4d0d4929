"""A trained model put to work on audio: transcription, streaming and alignment."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import tee, zip_longest
from typing import Any

import numpy as np
import torch

from snowfall_like.base.device import choose_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio import SAMPLE_RATE, audio_blocks, mix_down, resample
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.decoding.boundaries import FILTERBANK, bands
from snowfall_like.decoding.decode_config import DECODER_KEYS, AudioConfig, check_keys, take
from snowfall_like.decoding.decoder import Decoder, warn_of_partial
from snowfall_like.decoding.frame_scores import as_array
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.decoding.vocabulary.word_lists import WordList
from snowfall_like.decoding.word_times import Heard
from snowfall_like.recognition.audio_scores import AudioScorer
from snowfall_like.recognition.importing import open_model
from snowfall_like.recognition.model_folder import Experiment, check_lang

Audio = StrPath | np.ndarray | torch.Tensor
_BLOCK_SAMPLES = 30 * SAMPLE_RATE
_MAX_CHANNELS = 64


class Recognizer:
    """A trained model with its decoder, which turns audio into words.

    Audio is a path, or a numpy or torch array of (samples,), perhaps with channels on either axis.
    Floats are from -1 to 1, and signed integers fill their type's range.
    """

    def __init__(self, scorer: AudioScorer, decoder: Decoder) -> None:
        self.scorer, self.decoder = scorer, decoder

    @classmethod
    def of(
        cls, experiment: Experiment, settings: Mapping[str, Any], device: torch.device
    ) -> "Recognizer":
        """`settings` are complete, as `Experiment.settings` gives them."""
        check_keys(settings.keys() - {"lang"})
        lang, audio = experiment.search_lang(settings), take(AudioConfig, settings)
        check_lang(experiment.lang.tokens, experiment.topology, lang)
        scorer = AudioScorer(experiment.model, len(lang.tokens), audio, device)
        own = {key: value for key, value in settings.items() if key in DECODER_KEYS}
        own = experiment.with_bigram(lang, own | {"whole_seconds": audio.whole_seconds})
        return cls(scorer, Decoder(lang, frame_seconds=scorer.frame_seconds, device=device, **own))

    @classmethod
    def load(
        cls,
        experiment: StrPath,
        *,
        words: StrPath | WordList | None = None,
        boost: StrPath | WordList | None = None,
        device: str = "auto",
        **settings: Any,
    ) -> "Recognizer":
        """A `Recognizer` that decodes as its model was scored.

        Args:
            experiment: the folder that `train`, `import` or a recipe wrote; or the hub name or
                the folder of a Hugging Face CTC model.
            words: a file or a list of new words, for every call.
            boost: a file or a list of phrases to favour, for every call.
            device: "auto", "cpu" or "cuda", for the networks.
            settings: `lang`, or any of those in docs/decoding.md, in place of the stored ones.
        """
        chosen = choose_device(device)
        loaded = open_model(experiment, chosen)
        return cls.of(loaded, loaded.settings({"words": words, "boost": boost, **settings}), chosen)

    def transcribe(
        self,
        audio: Audio,
        sample_rate: int = SAMPLE_RATE,
        *,
        boost: WordList | None = None,
        words: WordList | None = None,
        confidence: bool = True,
    ) -> Transcript:
        """The `Transcript` of `audio`: a file, read piece by piece, or an array at `sample_rate`.

        `boost` and `words` are lists for this call alone, as in `Decoder.decode`. Without
        `confidence` the words have none, which saves a second search.
        """
        decoder = self.decoder.with_lists(boost, words)
        listener = _Listener(self.scorer.front_end)
        scores = self.scorer.windowed(listener.features(_blocks(audio, sample_rate)))
        transcript = decoder.transcribe(decoder.sentences(scores), listener.heard, confidence)
        if not transcript.complete:
            warn_of_partial([audio if isinstance(audio, str | os.PathLike) else "the audio"])
        return transcript

    def stream(
        self, chunks: Iterable[np.ndarray], *, confidence: bool = True
    ) -> Iterator[tuple[bool, Transcript]]:
        """Recognise `chunks` of 16 kHz samples as they come, with a causal model.

        It yields (final, transcript) for the words since the last final result, whenever they
        change or are settled. `confidence` is as in `transcribe`.
        """
        if not getattr(self.scorer.model, "causal", False):
            raise InputError(
                "this model reads whole utterances and cannot stream; leave out --stream, or "
                "train one with model.options.causal=true"
            )
        listener = _Listener(self.scorer.front_end, keeps_sound=False)  # a stream may never end
        scores = self.scorer.streamed(listener.features(map(_samples, chunks)))
        yield from self.decoder.stream(scores, listener.heard, confidence)

    def align(self, audio: Audio, text: str, sample_rate: int = SAMPLE_RATE) -> Transcript:
        """A `Transcript` with the times of the words and phones of `text` in `audio`.

        `sample_rate` is that of an array. It raises `InputError` if the text does not fit.
        """
        return self._align_samples(_blocks(audio, sample_rate), text)

    def _align_samples(self, samples: Iterable[np.ndarray], text: str) -> Transcript:
        listener = _Listener(self.scorer.front_end)
        scores = self.scorer.windowed(listener.features(samples))
        return self.decoder.align_blocks(scores, text, listener.heard)


class _Listener:
    """Passes samples on to a front end, and keeps what the words' times need of them."""

    def __init__(self, front_end: FrontEnd, keeps_sound: bool = True) -> None:
        self._front_end, self._keeps_sound = front_end, keeps_sound
        self._samples = 0
        self._sound: list[np.ndarray] = []

    def features(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        blocks = map(self._count, blocks)
        if not self._keeps_sound:
            return self._front_end.stream(blocks)
        if self._front_end == FILTERBANK:
            return map(self._keep, FILTERBANK.stream(blocks))
        blocks, copies = tee(blocks)
        # The filterbank gives a piece for each block, and one more at the end.
        in_step = zip_longest(blocks, map(self._keep, FILTERBANK.stream(copies)))
        return self._front_end.stream(block for block, _ in in_step if block is not None)

    def heard(self) -> Heard:
        sound = np.concatenate(self._sound) if self._sound else None
        return Heard(self._samples / SAMPLE_RATE, sound)

    def _count(self, block: np.ndarray) -> np.ndarray:
        self._samples += len(block)
        return block

    def _keep(self, frames: np.ndarray) -> np.ndarray:
        self._sound.append(bands(frames))
        return frames


def _blocks(audio: Audio, sample_rate: int) -> Iterator[np.ndarray]:
    if isinstance(audio, str | os.PathLike):
        return audio_blocks(audio)
    if not sample_rate >= 1000:
        raise InputError(f"sample_rate is in Hz and must be 1000 or more, not {sample_rate}")
    samples = resample(_samples(audio), sample_rate)
    return (samples[at : at + _BLOCK_SAMPLES] for at in range(0, len(samples), _BLOCK_SAMPLES))


def _samples(audio: np.ndarray | torch.Tensor) -> np.ndarray:
    """An array of any usual layout and type, as mono float32."""
    array = as_array(audio)
    if array.dtype.kind not in "fi" or array.ndim not in (1, 2):
        raise InputError(
            "audio must be a path, or an array of floats or signed integers with one or two "
            f"axes, not {array.dtype} of shape {array.shape}"
        )
    if array.dtype == np.int64 and 0 < np.abs(array).max(initial=0) <= 2**31:
        # No audio has 64 bits. Scaled by that range, a list of 16-bit samples would be silence.
        raise InputError("the samples are 64-bit integers; give them as int16, int32 or floats")
    if array.dtype.kind == "i":
        array = array / np.float32(-np.iinfo(array.dtype).min)
    if array.ndim == 2:
        if min(array.shape) > _MAX_CHANNELS:
            raise InputError(f"an array of shape {array.shape} is not audio; give the samples")
        # soundfile puts channels last and torchaudio first.
        array = array.T if len(array) <= array.shape[1] else array
        array = mix_down(array) if array.size else array.ravel()
    if not np.isfinite(array).all():
        raise InputError("the audio holds samples that are NaN or infinite; remove them")
    return np.asarray(array, np.float32)
