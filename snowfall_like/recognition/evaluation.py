"""Decoding a whole set by every trial, and writing each method's best result."""

import dataclasses
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from snowfall_like.decoding.decode_config import Trial
from snowfall_like.decoding.lattices.lattice_files import lattice_writer
from snowfall_like.decoding.methods import joined_lattice
from snowfall_like.decoding.pipeline import Pipeline, warn_of_partial
from snowfall_like.lang.lexicon import first_pronunciations
from snowfall_like.recognition.model_scores import Scored
from snowfall_like.recognition.sweep import best_trial
from snowfall_like.scoring.transcripts import Transcripts, write_transcripts
from snowfall_like.scoring.wer import Score, score, write_scores

logger = logging.getLogger(__name__)

# Narrowing is how max_active bounds the time, so a little of it is news and not a fault.
_NARROWED_SHARE_TO_WARN = 0.25
# Enough work for every thread, in little memory.
_BATCH_CELLS, _BATCH_UTTERANCES = 2**21, 32


class Result(NamedTuple):
    trial: Trial
    score: Score
    unit: str  # as asked for, or "token" if lexicon-free decoding gave phones


class Evaluation:
    """Only words are kept; scores and lattices are dropped batch by batch."""

    def __init__(self, pipeline: Pipeline, references: Transcripts | None, out: Path) -> None:
        self._pipeline, self._methods = pipeline, pipeline.methods
        self._references, self._out = references, out
        self._hypotheses: dict[Trial, dict[str, list[str]]] = {t: {} for t in self._methods.trials}
        self._partial: list[str] = []
        self._audio_seconds = self._network_seconds = 0.0

    def decode(self, utterances: Iterable[Scored], total: int, save_lattices: bool) -> None:
        """`total` is the number of utterances, for the progress bar."""
        methods, writer = self._methods, nullcontext()
        if save_lattices:
            weights = methods.config.search_weights
            writer = lattice_writer(self._out / "lattices", methods.lang.words, weights)  # type: ignore[assignment]
        with writer as write:
            for batch in self._batches(tqdm(utterances, "decode", total, unit="utt", disable=None)):
                stages: list[str] = ["lattices"] if write else []
                decoded = self._pipeline.decode_batch([each.log_probs for each in batch], stages)
                for (name, *_), sentences in zip(batch, decoded, strict=True):
                    for trial, hypotheses in self._hypotheses.items():
                        if trial.method == "oracle" and self._references:
                            spoken = self._references[name]
                            hypotheses[name] = methods.oracle(sentences, trial, spoken)
                        else:
                            hypotheses[name] = self._pipeline.words(sentences, trial)
                    if not all(sentence.complete for sentence in sentences):
                        self._partial.append(name)
                    if write:
                        write(name, joined_lattice(sentences))
        warn_of_partial(self._partial)
        if methods.narrowed_frames:
            share = methods.narrowed_frames / methods.watched_frames
            logger.log(
                logging.WARNING if share > _NARROWED_SHARE_TO_WARN else logging.INFO,
                "max_active=%d narrowed the beam on %.2f%% of the %s; raise it for a wider search",
                *(methods.config.max_active, 100 * share),
                "frames sampled from k2's search" if methods.config.search == "k2" else "frames",
            )

    def write(
        self, unit: Any, speakers: Mapping[str, str], inputs: Mapping[str, Any], model: str
    ) -> list[Result]:
        """Score every trial and write each method's best; without references, only the words.

        `inputs` go into wer.json's settings, and `model` is a digest of what made the scores.
        """
        results = []
        for method in self._methods.names:
            trials = [trial for trial in self._methods.trials if trial.method == method]
            if self._references is None:
                for folder in self._folders(method):
                    for stale in ("wer.json", "alignments.txt"):
                        (folder / stale).unlink(missing_ok=True)
                    write_transcripts(folder / "hyp.txt", self._hypotheses[trials[0]])
                continue
            refs, used = self._references, unit
            if method == "lexicon-free" and not self._methods.speller.spells_words:
                refs, used = {name: self._phones(words) for name, words in refs.items()}, "token"
            best, extra = trials[0], {}
            if trials[1:]:
                scores = {trial: score(refs, self._hypotheses[trial], used) for trial in trials}
                best = best_trial(scores)
                extra["sweep"] = [t.weights._asdict() | scores[t].as_dict() for t in sorted(scores)]
            summary = {"method": method, "model": model, **self._describe(best, inputs), **extra}
            for folder in self._folders(method):
                total = write_scores(folder, refs, self._hypotheses[best], speakers, summary, used)
            results.append(Result(best, total, used))
        return results

    def _batches(self, utterances: Iterable[Scored]) -> Iterator[list[Scored]]:
        batch, start = [], time.perf_counter()
        for utterance in utterances:
            self._network_seconds += time.perf_counter() - start
            self._audio_seconds += utterance.seconds
            batch.append(utterance)
            cells = sum(each.log_probs.size for each in batch)
            if cells >= _BATCH_CELLS or len(batch) == _BATCH_UTTERANCES:
                yield batch
                batch = []
            start = time.perf_counter()
        yield batch

    def _folders(self, method: str) -> list[Path]:
        """The output folder itself always holds the first method's result."""
        first, *others = self._methods.names
        own = [self._out / method] if others else []
        return [*own, self._out] if method == first else own

    def _phones(self, words: Sequence[str]) -> list[str]:
        lexicon = self._methods.lang.lexicon
        return [lexicon.tokens[token] for token in first_pronunciations(lexicon, " ".join(words))]

    def _describe(self, trial: Trial, inputs: Mapping[str, Any]) -> dict[str, Any]:
        settings, stages = dataclasses.asdict(self._methods.config), self._methods.seconds(trial)
        del settings["methods"]
        if "lattices" in stages:
            settings["lattice_weights"] = self._methods.config.search_weights._asdict()
        return {
            "settings": {**settings, "method": trial.method, **trial.weights._asdict(), **inputs},
            "audio_seconds": round(self._audio_seconds, 2) or None,
            "network_seconds": round(self._network_seconds, 4),
            "search_seconds": round(sum(stages.values()), 4),
            "stage_seconds": {stage: round(seconds, 4) for stage, seconds in stages.items()},
            "threads": torch.get_num_threads(),
            "partial": self._partial,
        }
