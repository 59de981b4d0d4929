"""`Decoder`: any CTC or MMI model's scores in, words out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.frame_scores import ScoreReader, unpadded
from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.methods import Methods, joined_lattice
from snowfall_like.decoding.pipeline import Clock, Pipeline, warn_of_partial
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.lang.lang_dir import Lang


class Decoder:
    """`Decoder(lang, frame_seconds=0.02).decode(log_probs, lengths)` gives timed words.

    Scores are log-probabilities, logits or probabilities, as torch or numpy floats on any device.
    Their columns are in the order of the tokens that `lang` was built with, unless `tokens=` names
    them or `blank=` gives the blank's column. `device=` places a neural LM and k2's search. The
    other `settings` are those of the `decode` command, such as `lm_scale`, `rescore_lm` or `boost`.
    """

    def __init__(self, lang: Lang, *, frame_seconds: float = 0.04, **settings: Any) -> None:
        if not isinstance(lang, Lang):
            raise InputError(f"lang is a {type(lang).__name__}; use Lang.load or Lang.build")
        if not 0 < frame_seconds < math.inf:
            raise InputError(f"frame_seconds must be finite and above 0, not {frame_seconds}")
        self._read = ScoreReader(lang, settings.pop("tokens", None), settings.pop("blank", None))
        device = settings.pop("device", "cpu")
        config = DecodeConfig.from_stored({}, **settings)
        self._pipeline = Pipeline(Methods(lang, config, device), frame_seconds)

    def decode(
        self, log_probs: Any, lengths: Any = None, *, confidence: bool = False
    ) -> list[Transcript]:
        """For (N, T, V) with N lengths in any order, or a list of (T, V).

        Word confidences cost a second search.
        """
        pipeline = self._pipeline
        utterances = self._checked(unpadded(log_probs, lengths))
        transcripts = [
            pipeline.transcript(sentences, self._clock(scores), confidence)
            for sentences, scores in zip(pipeline.decode_batch(utterances), utterances, strict=True)
        ]
        warn_of_partial([f"utterance {i}" for i, t in enumerate(transcripts) if not t.complete])
        return transcripts

    def lattice(self, log_probs: Any) -> Lattice:
        """The word lattice of one utterance's (T, V), rescored if the method rescores."""
        methods, (trial,) = self._pipeline.methods, self._pipeline.methods.trials
        sentences = list(self._pipeline.sentences(self._checked([log_probs])))
        stages = methods.stages(trial.method) or ["lattices"]
        methods.lattices(sentences, stages)
        return joined_lattice(sentences, stages[-1]).weighted(trial.weights)

    def align(self, log_probs: Any, text: str) -> Transcript:
        """The times of the words of `text` in (T, V). InputError if they do not fit."""
        (scores,) = self._checked([log_probs])
        return self._pipeline.align([scores], text, self._clock(scores))

    def _checked(self, utterances: Sequence[Any]) -> list[np.ndarray]:
        checked = []
        for index, scores in enumerate(utterances):
            try:
                checked.append(self._read(scores))
            except InputError as error:
                raise InputError(f"utterance {index}: {error}") from None
        return checked

    def _clock(self, scores: np.ndarray) -> Clock:
        return lambda: round(len(scores) * self._pipeline.frame_seconds, 6)
