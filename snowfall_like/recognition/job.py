"""One run of `decode`: its inputs, checked against each other, and the steps from them to a WER."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from snowfall_like.base.config import read_settings
from snowfall_like.base.device import choose_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import exclusive
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.decode_config import DecodeConfig, check_method, with_weights
from snowfall_like.decoding.decoder import Decoder
from snowfall_like.decoding.frame_scores import ScoredBatch
from snowfall_like.experiment.adapt import adapt_lang
from snowfall_like.experiment.model_folder import Experiment, check_lang
from snowfall_like.graphs.lang_dir import LangDir
from snowfall_like.recognition.evaluation import Result, decode_set, write_hypotheses, write_results
from snowfall_like.recognition.model_scores import model_scores, read_speaker_list
from snowfall_like.recognition.saved_scores import SavedScores
from snowfall_like.recognition.sweep import plan_trials
from snowfall_like.scoring.transcripts import as_field, read_transcripts

logger = logging.getLogger(__name__)


@dataclass
class _Utterances:
    ids: list[str]
    batches: Iterator[ScoredBatch]
    references: dict[str, list[str]] | None
    speakers: dict[str, str]
    skipped: list[str] = field(default_factory=list)  # grows as `batches` is read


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
        lang = LangDir(self.lang or experiment.lang_dir)  # type: ignore[union-attr]
        if experiment and self.lang and not self.log_probs:
            check_lang(experiment.lang.tokens, experiment.topology, lang)
        config = self._config(experiment)
        methods = list(dict.fromkeys(self.methods)) or [config.method]
        trials = plan_trials(config, methods, self.lm_scales, self.word_penalties, self.sweep)
        utterances = self._utterances(experiment, lang, device)
        references = utterances.references
        if references is None and (trials[len(methods) :] or "oracle" in methods or self.save_best):
            message = "a sweep, --save-best and the oracle need reference transcripts"
            raise InputError(f"{message}; give them with --ref FILE")

        adapted = adapt_lang(lang, self.words, self.boost)
        bigram = experiment.bigram if experiment and experiment.lang.tokens == lang.tokens else None
        decoder = Decoder(adapted, config, bigram, trials=trials, base_lang=lang, device=device)
        with exclusive(self.out):
            lattices = self.out / "lattices" if self.save_lattices else None
            total = len(utterances.ids)
            decoded = decode_set(decoder, utterances.batches, total, references, lattices)
            if references is None:
                write_hypotheses(self.out, decoder, decoded)
                logger.info("wrote %s; with no references there is no WER", self.out / "hyp.txt")
                return [], utterances.skipped
            speakers, inputs = utterances.speakers, self._inputs()
            results = write_results(self.out, decoder, decoded, references, speakers, inputs)
        if experiment and self.save_best:
            _store_weights(experiment, results)
        return results, utterances.skipped

    def _config(self, experiment: Experiment | None) -> DecodeConfig:
        flags = {
            "search": self.search,
            "rescore_lm": self.rescore_lm and str(self.rescore_lm),
            "neural_lm": self.neural_lm,
            # One value steers the search as well. In a sweep, the lattices keep the stored one.
            "lm_scale": self.lm_scales[0] if len(self.lm_scales) == 1 else None,
            "word_penalty": self.word_penalties[0] if len(self.word_penalties) == 1 else None,
        }
        given = read_settings(None, self.settings) | {
            k: v for k, v in flags.items() if v is not None
        }
        for model, method in (("neural_lm", "neural-rescore"), ("rescore_lm", "lattice-rescore")):
            if given.get(model):
                given.setdefault("method", method)
        stored = experiment.decoding if experiment else {}
        if experiment:
            try:
                DecodeConfig.from_stored(stored)
            except InputError as error:
                raise InputError(str(error), experiment.folder / "decoding.json") from None
        return DecodeConfig.from_stored(stored, **{str(k): v for k, v in given.items()})

    def _utterances(
        self, experiment: Experiment | None, lang: LangDir, device: torch.device
    ) -> _Utterances:
        speakers: dict[str, str] = {}
        references = chosen = prepared = None
        if self.data:
            prepared = PreparedSet(self.data)
            rows = list(prepared.supervisions(perturbed=False))
            speakers = {name: speaker for name, speaker, _ in rows}
            if prepared.transcribed:
                references = {name: text.split() for name, _, text in rows}
            if self.speakers:
                chosen = read_speaker_list(self.speakers, set(speakers.values()))
        others = {name for name, who in speakers.items() if chosen and who not in chosen}
        if self.ref:
            # The file cannot hold an id's spaces as they are.
            names = {as_field(name): name for name in speakers}
            references = {names.get(k, k): v for k, v in read_transcripts(self.ref).items()}
        if references is not None:
            references = {name: words for name, words in references.items() if name not in others}

        if self.log_probs and self.tokens:
            saved = SavedScores(self.log_probs, self.tokens, lang.tokens, leave_out=others)
            found = _Utterances(
                [*saved.files], saved.batches(), references, speakers, saved.skipped
            )
        else:
            assert experiment and prepared
            batches = model_scores(experiment.model, prepared, chosen, device)
            ids = [name for name in speakers if name not in others]
            found = _Utterances(ids, batches, references, speakers)
        if references is not None and (missing := [n for n in found.ids if n not in references]):
            message = f"has no transcript for {len(missing)} utterance(s), such as {missing[0]!r}"
            raise InputError(
                f"{message}; give the references of the same set", self.ref or self.data
            )
        return found

    def _inputs(self) -> dict[str, Any]:
        names = "exp", "data", "lang", "log_probs", "speakers", "words", "boost"
        return {name: str(getattr(self, name)) for name in names if getattr(self, name)}


def _store_weights(experiment: Experiment, results: list[Result]) -> None:
    stored = experiment.decoding
    for (method, weights), _, _ in results:
        if method != "oracle":
            stored = with_weights(stored, method, weights)
    experiment.save_decoding(stored)
    logger.info("stored the best weights in %s", experiment.folder / "decoding.json")
