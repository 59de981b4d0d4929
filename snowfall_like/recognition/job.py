"""`decode`: a model or saved scores run over a set, and scored."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from snowfall_like.base.device import choose_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import LOCK, check_outputs, digest, exclusive, is_versioned
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding import decode_config
from snowfall_like.decoding.decode_config import DECODER_KEYS, SearchConfig, overridden
from snowfall_like.decoding.decoder import Decoder
from snowfall_like.decoding.frame_scores import ScoreReader
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.recognition.evaluation import Evaluation, Result
from snowfall_like.recognition.importing import open_model
from snowfall_like.recognition.model_folder import DECODING, DESCRIPTION, WEIGHTS
from snowfall_like.recognition.model_scores import (
    SavedScores,
    Scored,
    model_scores,
    read_speaker_list,
)
from snowfall_like.recognition.recognizer import Recognizer
from snowfall_like.recognition.stored_decoding import save_decoding
from snowfall_like.recognition.sweep import Grid
from snowfall_like.scoring.transcripts import as_field, read_transcripts

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodeJob:
    """The command's arguments and options. `settings` holds its `KEY=VALUE`s."""

    exp: Path | None
    data: Path | None
    out: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    methods: Sequence[str] = ()
    search: str | None = None
    lang: Path | None = None
    rescore_lm: Path | None = None
    neural_lm: str | Path | None = None
    lm_scales: Sequence[float] = ()
    word_penalties: Sequence[float] = ()
    sweep: bool = False
    save_best: bool = False
    speakers: Path | None = None
    words: Path | None = None
    boost: Path | None = None
    save_lattices: bool = False
    log_probs: Path | None = None
    tokens: Path | None = None
    ref: Path | None = None
    device: str = "auto"
    unit: str = "word"
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        decode_config.check_keys(self.settings)
        if any(isinstance(self.settings.get(key), list) for key in ("words", "boost")):
            raise InputError("`words` and `boost` are files here; write the list in one")
        for method in self.methods:
            decode_config.check_method(method)
        for point in self.grid.points(SearchConfig().search_weights):
            SearchConfig(*point)
        if (self.log_probs is None) != (self.tokens is None):
            raise InputError("--log-probs and --tokens go together; give both")
        if self.exp is None and self.lang is None:
            raise InputError("there is no graph to decode with; give --lang DIR")
        if self.exp is None and self.save_best:
            raise InputError("--save-best stores values with a model; give EXP, or leave it out")
        if self.data is None and self.speakers:
            raise InputError("--speakers needs a prepared set to tell who speaks; give DIR")

    @property
    def grid(self) -> Grid:
        return Grid(self.lm_scales, self.word_penalties, self.sweep)


def decode(job: DecodeJob) -> tuple[list[Result], list[str]]:
    """Each method's result, if there are references, and the ids that could not be read."""
    given, methods = _given(job)
    device = choose_device(job.device)
    experiment = None if job.exp is None else open_model(job.exp, device)
    is_stored = job.exp is not None and (job.exp / DESCRIPTION).is_file()
    if job.save_best and not is_stored:
        raise InputError("--save-best needs a model folder; `import` this model first", job.exp)
    settings = experiment.settings(given) if experiment else overridden({}, given)
    prepared = PreparedSet(job.data) if job.data else None
    speakers, references, left_out = _labels(job, prepared)

    utterances: Iterable[Scored]
    if job.log_probs and job.tokens:
        lang = Lang.load(settings.get("lang") or experiment.lang.folder)  # type: ignore[union-attr]
        # What the model stored for its audio and its frame rate is not for these scores.
        usable = {key for key in DECODER_KEYS if not key.endswith("_seconds")} | {*job.settings}
        own = {key: value for key, value in settings.items() if key in usable}
        if experiment and experiment.lang.tokens == lang.tokens:
            own = experiment.with_bigram(lang, own)
        decoder, others = Decoder(lang, device=device, **own), {}
        reader = ScoreReader(lang, job.tokens, encoding=given["encoding"])
        utterances = saved = SavedScores(job.log_probs, reader, left_out)
        ids, skipped = [*saved.files], saved.skipped
        # An unreadable file is named later.
        model = digest(p for p in saved.files.values() if p.is_file() and os.access(p, os.R_OK))
    else:
        assert experiment and prepared
        recognizer = Recognizer.of(experiment, settings, device)
        decoder, others = recognizer.decoder, asdict(recognizer.scorer.config)
        spoken = model_scores(recognizer.scorer, prepared, set(speakers.values()))
        utterances = (each for each in spoken if each.id in speakers)
        ids, skipped = [*speakers], []
        model = digest([experiment.folder / WEIGHTS]) if is_stored else digest([], str(job.exp))
    methods = methods or [decoder.config.method]
    if references is None and (job.grid.has_choice or "oracle" in methods or job.save_best):
        message = "a sweep, --save-best and the oracle need reference transcripts"
        raise InputError(f"{message}; give them with --ref FILE")
    if references is not None and (missing := [name for name in ids if name not in references]):
        message = f"has no transcript for {len(missing)} utterance(s), such as {missing[0]!r}"
        raise InputError(f"{message}; give the references of the same set", job.ref or job.data)
    _check_out(job, methods, references is not None)
    for method in methods:  # now, so that a fault shows early and loading is not timed
        if method != "oracle":
            decoder.check_method(method)
        decoder.load(method)

    evaluation = Evaluation(decoder, methods, references, job.unit, job.out)
    inputs = {n: getattr(job, n) for n in ("exp", "data", "lang", "log_probs", "speakers")}
    others = settings | others | {name: str(path) for name, path in inputs.items() if path}
    with exclusive(job.out):
        progress = tqdm(utterances, "decode", len(ids), unit="utt", disable=None)
        evaluation.run(progress, job.grid, job.save_lattices)
        results = evaluation.write(speakers, others, model)
    if references is None:
        logger.info("wrote %s; with no references there is no WER", job.out / "hyp.txt")
    if experiment and job.save_best:
        tuned = {key: getattr(decoder.config, key) for key in ("method", "methods")}
        save_decoding(experiment.folder, settings | tuned | decoder.config.search_weights._asdict())
        logger.info("stored the method and its settings in %s", experiment.folder / DECODING)
    return results, skipped


def _check_out(job: DecodeJob, methods: Sequence[str], is_scored: bool) -> None:
    def is_ours(path: Path) -> bool:
        """For a folder from before the ledger. Without references it had only words and a lock."""
        is_words = path.name == "hyp.txt" and (job.out / LOCK).exists()
        return is_words or is_versioned(path.with_name("wer.json"))

    names = ["hyp.txt", "alignments.txt", "wer.json", *["ref.txt", "utt2spk"] * is_scored]
    folders = [job.out, *(job.out / method for method in methods if methods[1:])]
    inputs = job.ref, job.speakers, job.words, job.boost, job.tokens
    check_outputs((folder / name for folder in folders for name in names), is_ours, inputs)


def _given(job: DecodeJob) -> tuple[dict[str, Any], list[str]]:
    """The flat settings that the options amount to, and the methods that were asked for."""
    given = {"encoding": job.encoding, **job.settings}
    for name in ("search", "lang", "rescore_lm", "neural_lm", "words", "boost"):
        given[name] = getattr(job, name) or given.get(name)
    # One value steers the search as well. In a sweep, the search keeps the present one.
    for name, values in (("lm_scale", job.lm_scales), ("word_penalty", job.word_penalties)):
        if len(set(values)) == 1:
            given[name] = values[0]
    methods = [*dict.fromkeys(job.methods)] or [m for m in [given.get("method")] if m]
    given["method"] = next((method for method in methods if method != "oracle"), None)
    return given, methods


def _labels(
    job: DecodeJob, prepared: PreparedSet | None
) -> tuple[dict[str, str], dict[str, list[str]] | None, Collection[str]]:
    """Speakers and references by id, and the ids that --speakers leaves out of both."""
    rows = list(prepared.supervisions(perturbed=False)) if prepared else []
    speakers, references = {name: speaker for name, speaker, _ in rows}, None
    if job.ref:
        # The file cannot hold an id's spaces as they are.
        names = {as_field(name): name for name in speakers}
        written = read_transcripts(job.ref, job.encoding)
        references = {names.get(name, name): words for name, words in written.items()}
    elif prepared and prepared.transcribed:
        references = {name: text.split() for name, _, text in rows}
    left_out = set()
    if job.speakers:
        chosen = read_speaker_list(job.speakers, {*speakers.values(), *speakers}, job.encoding)
        # An utterance's id counts only where it names no speaker.
        ids = chosen.difference(speakers.values())
        left_out = {name for name, who in speakers.items() if who not in chosen} - ids
    for name in left_out:
        del speakers[name]
        (references or {}).pop(name, None)
    return speakers, references, left_out
