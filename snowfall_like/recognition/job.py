"""One run of `decode`: its inputs, checked against each other, and the steps from them to a WER."""

import logging
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from snowfall_like.base.config import read_settings
from snowfall_like.base.device import choose_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import digest, exclusive
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.decode_config import DecodeConfig, check_method, with_weights
from snowfall_like.decoding.frame_scores import ScoreReader
from snowfall_like.decoding.methods import Methods
from snowfall_like.decoding.pipeline import Pipeline
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.recognition.audio_scores import AudioScorer
from snowfall_like.recognition.evaluation import Evaluation, Result
from snowfall_like.recognition.model_folder import DECODING, WEIGHTS, Experiment, check_lang
from snowfall_like.recognition.model_scores import (
    SavedScores,
    Scored,
    model_scores,
    read_speaker_list,
)
from snowfall_like.recognition.recognizer import stored_config
from snowfall_like.recognition.sweep import plan_trials
from snowfall_like.scoring.transcripts import as_field, read_transcripts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodeJob:
    """The fields are the command's arguments and options."""

    exp: Path | None
    data: Path | None
    out: Path
    settings: Sequence[str]
    methods: Sequence[str]
    search: str | None
    lang: Path | None
    rescore_lm: Path | None
    neural_lm: str | None
    lm_scales: Sequence[float]
    word_penalties: Sequence[float]
    sweep: bool
    save_best: bool
    speakers: Path | None
    words: Path | None
    boost: Path | None
    save_lattices: bool
    log_probs: Path | None
    tokens: Path | None
    ref: Path | None
    device: str
    unit: str
    encoding: str

    def __post_init__(self) -> None:
        for method in self.methods:
            check_method(method)
        if (self.log_probs is None) != (self.tokens is None):
            raise InputError("--log-probs and --tokens go together; give both")
        if self.exp is None and self.lang is None:
            raise InputError("there is no graph to decode with; give --lang DIR")
        if self.exp is None and self.save_best:
            raise InputError("--save-best stores values with a model; give EXP, or leave it out")
        if self.data is None and self.speakers:
            raise InputError("--speakers needs a prepared set to tell who speaks; give DIR")
        if self.out.exists() and not self.out.is_dir():
            raise InputError("is a file; give a folder as --out", self.out)

    def run(self) -> tuple[list[Result], list[str]]:
        """Each method's result, if there are references, and the ids that could not be read."""
        device = choose_device(self.device)
        experiment = None if self.exp is None else Experiment.load(self.exp, device)
        lang = Lang.load(self.lang or experiment.lang_dir)  # type: ignore[union-attr]
        if experiment and self.lang and not self.log_probs:
            check_lang(experiment.lang.tokens, experiment.topology, lang)
        config = self._config(experiment, lang)
        names = list(dict.fromkeys(self.methods)) or [config.method]
        trials = plan_trials(config, names, self.lm_scales, self.word_penalties, self.sweep)
        prepared = PreparedSet(self.data) if self.data else None
        speakers, references, left_out = self._labels(prepared)

        utterances: Iterable[Scored]
        if self.log_probs and self.tokens:
            reader = ScoreReader(lang, self.tokens, encoding=config.encoding)
            utterances = saved = SavedScores(self.log_probs, reader, left_out)
            ids, skipped, frame_seconds = [*saved.files], saved.skipped, 0.0
            # An unreadable file is named later.
            model = digest(p for p in saved.files.values() if p.is_file() and os.access(p, os.R_OK))
        else:
            assert experiment and prepared
            scorer = AudioScorer(experiment.model, len(lang.tokens), config, device)
            utterances = model_scores(scorer, prepared, set(speakers.values()))
            ids, skipped, frame_seconds = [*speakers], [], scorer.frame_seconds
            model = digest([experiment.folder / WEIGHTS])
        if references is None and (trials[len(names) :] or "oracle" in names or self.save_best):
            message = "a sweep, --save-best and the oracle need reference transcripts"
            raise InputError(f"{message}; give them with --ref FILE")
        if references is not None and (missing := [n for n in ids if n not in references]):
            message = f"has no transcript for {len(missing)} utterance(s), such as {missing[0]!r}"
            source = self.ref or self.data
            raise InputError(f"{message}; give the references of the same set", source)

        methods = Methods(lang, config, device, trials)
        if experiment and experiment.lang.tokens == lang.tokens:
            methods.bigram = experiment.bigram
        if names != ["lexicon-free"]:
            methods.lang.search_graph()  # now, so that a fault shows early and is not timed
        evaluation = Evaluation(Pipeline(methods, frame_seconds), references, self.out)
        inputs = {n: getattr(self, n) for n in ("exp", "data", "lang", "log_probs", "speakers")}
        with exclusive(self.out):
            evaluation.decode(utterances, len(ids), self.save_lattices)
            paths = {name: str(path) for name, path in inputs.items() if path}
            results = evaluation.write(self.unit, speakers, paths, model)
        if references is None:
            logger.info("wrote %s; with no references there is no WER", self.out / "hyp.txt")
        if experiment and self.save_best:
            trials = [result.trial for result in results if result.trial.method != "oracle"]
            experiment.save_decoding(reduce(with_weights, trials, experiment.decoding))
            logger.info("stored the best weights in %s", experiment.folder / DECODING)
        return results, skipped

    def _config(self, experiment: Experiment | None, lang: Lang) -> DecodeConfig:
        flags = {
            **{
                n: getattr(self, n) for n in ("search", "rescore_lm", "neural_lm", "words", "boost")
            },
            # One value steers the search as well. In a sweep, the lattices keep the stored one.
            "lm_scale": self.lm_scales[0] if len(self.lm_scales) == 1 else None,
            "word_penalty": self.word_penalties[0] if len(self.word_penalties) == 1 else None,
        }
        given = {"encoding": self.encoding} | read_settings(None, self.settings)
        given |= {name: value for name, value in flags.items() if value is not None}
        if experiment:
            return stored_config(experiment, given, lang)
        return DecodeConfig.from_stored({}, **given)

    def _labels(
        self, prepared: PreparedSet | None
    ) -> tuple[dict[str, str], dict[str, list[str]] | None, Collection[str]]:
        """Speakers and references by id, and the ids that --speakers leaves out of both."""
        rows = list(prepared.supervisions(perturbed=False)) if prepared else []
        speakers, references = {name: speaker for name, speaker, _ in rows}, None
        if self.ref:
            # The file cannot hold an id's spaces as they are.
            names = {as_field(name): name for name in speakers}
            written = read_transcripts(self.ref, self.encoding)
            references = {names.get(name, name): words for name, words in written.items()}
        elif prepared and prepared.transcribed:
            references = {name: text.split() for name, _, text in rows}
        left_out = set()
        if self.speakers:
            chosen = read_speaker_list(self.speakers, set(speakers.values()), self.encoding)
            left_out = {name for name, speaker in speakers.items() if speaker not in chosen}
        for name in left_out:
            del speakers[name]
            (references or {}).pop(name, None)
        return speakers, references, left_out
