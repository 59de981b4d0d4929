"""Decoding a whole set by every trial, and writing each method's best result."""

import dataclasses
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from snowfall_like.decoding.decoder import Decoder, Trial
from snowfall_like.decoding.frame_scores import ScoredBatch
from snowfall_like.lattices.lattice_files import lattice_writer
from snowfall_like.recognition.sweep import best_trial
from snowfall_like.scoring.transcripts import Transcripts, write_transcripts
from snowfall_like.scoring.wer import Score, score, write_scores

logger = logging.getLogger(__name__)

# Narrowing is how max_active bounds the time, so a little of it is news and not a fault.
_NARROWED_SHARE_TO_WARN = 0.25


@dataclass
class DecodedSet:
    """Only words are kept; scores and lattices are dropped batch by batch."""

    hypotheses: dict[Trial, dict[str, list[str]]]
    partial: list[str] = field(default_factory=list)
    audio_seconds: float = 0.0
    network_seconds: float = 0.0


class Result(NamedTuple):
    trial: Trial
    score: Score
    unit: str  # "word", or "token" if lexicon-free decoding gave phones


def decode_set(
    decoder: Decoder,
    batches: Iterable[ScoredBatch],
    total: int,
    references: Transcripts | None,
    lattice_folder: Path | None = None,
) -> DecodedSet:
    """`total` is the number of utterances, for the progress bar."""
    result = DecodedSet({trial: {} for trial in decoder.trials})
    writer: Any = nullcontext()
    if lattice_folder is not None:
        writer = lattice_writer(lattice_folder, decoder.lang.words, decoder.search_weights)
    with writer as write, tqdm(total=total, desc="decode", unit="utt", disable=None) as progress:
        start = time.perf_counter()
        for batch in batches:
            result.network_seconds += time.perf_counter() - start
            result.audio_seconds += batch.audio_seconds
            wanted = None if references is None else [references[name] for name in batch.ids]
            decoded = decoder.decode_all(batch.log_probs, batch.lengths, wanted, bool(write))
            for trial, sentences in decoded.words.items():
                result.hypotheses[trial].update(zip(batch.ids, sentences, strict=True))
            result.partial += [batch.ids[index] for index in sorted(decoded.partial)]
            if write:
                for name, lattice in zip(batch.ids, decoded.lattices, strict=True):
                    write(name, lattice)
            progress.update(len(batch.ids))
            start = time.perf_counter()
    _report(decoder, result.partial)
    return result


def write_hypotheses(out: Path, decoder: Decoder, decoded: DecodedSet) -> None:
    """For a set without references, which has one trial a method."""
    for trial, hypotheses in decoded.hypotheses.items():
        for folder in _folders(out, decoder, trial.method):
            for stale in ("wer.json", "alignments.txt"):
                (folder / stale).unlink(missing_ok=True)
            write_transcripts(folder / "hyp.txt", hypotheses)


def write_results(
    out: Path,
    decoder: Decoder,
    decoded: DecodedSet,
    references: Transcripts,
    speakers: Mapping[str, str],
    inputs: Mapping[str, Any],
) -> list[Result]:
    """Score every trial and write each method's best. `inputs` goes into wer.json's settings."""
    results = []
    for method in decoder.methods:
        unit, refs = "word", references
        if method == "lexicon-free" and not decoder.speller.spells_words:
            unit = "token"
            refs = {name: _first_pronunciations(decoder, words) for name, words in refs.items()}
        trials = [trial for trial in decoder.trials if trial.method == method]
        scores = {trial: score(refs, decoded.hypotheses[trial]) for trial in trials[1:] and trials}
        best = best_trial(scores) if scores else trials[0]
        extra = {"method": method, "unit": unit, **_describe(decoder, decoded, best, inputs)}
        if scores:
            _log_grid(scores)
            extra["sweep"] = [t.weights._asdict() | scores[t].as_dict() for t in sorted(scores)]
        for folder in _folders(out, decoder, method):
            total = write_scores(folder, refs, decoded.hypotheses[best], speakers, extra)
        results.append(Result(best, total, unit))
    return results


def _folders(out: Path, decoder: Decoder, method: str) -> list[Path]:
    """`out` itself always holds the first method's result."""
    own = [out / method] if len(decoder.methods) > 1 else []
    return [*own, out] if method == decoder.methods[0] else own


def _first_pronunciations(decoder: Decoder, words: Sequence[str]) -> list[str]:
    lexicon = decoder.lang.lexicon
    firsts = (first for word in words for first in lexicon.pronunciations(word)[:1])
    return [lexicon.tokens[token] for first in firsts for token in first.tokens]


def _describe(
    decoder: Decoder, decoded: DecodedSet, trial: Trial, inputs: Mapping[str, Any]
) -> dict[str, Any]:
    settings = dataclasses.asdict(decoder.config)
    del settings["methods"]
    stages = decoder.seconds(trial)
    if "lattices" in stages:
        settings["lattice_weights"] = decoder.search_weights._asdict()
    return {
        "settings": {**settings, "method": trial.method, **trial.weights._asdict(), **inputs},
        "audio_seconds": round(decoded.audio_seconds, 2) or None,
        "network_seconds": round(decoded.network_seconds, 4),
        "search_seconds": round(sum(stages.values()), 4),
        "stage_seconds": {stage: round(seconds, 4) for stage, seconds in stages.items()},
        "threads": torch.get_num_threads(),
        "partial": decoded.partial,
    }


def _log_grid(scores: Mapping[Trial, Score]) -> None:
    wers = {trial.weights: total.wer for trial, total in scores.items()}
    scales, penalties = (sorted(set(axis)) for axis in zip(*wers, strict=True))
    logger.info("%s: WER by lm_scale (down) and word_penalty (across)", next(iter(scores)).method)
    logger.info("%s", " " * 8 + "".join(f"{penalty:8g}" for penalty in penalties))
    for scale in scales:
        row = "".join(f"{wers[point]:8.2f}" for point in sorted(wers) if point.lm_scale == scale)
        logger.info("%8g%s", scale, row)


def _report(decoder: Decoder, partial: list[str]) -> None:
    if partial:
        logger.warning(
            "no path reached a final state in %s%s, so the best partial path was taken; "
            "a wider search_beam may help",
            *(", ".join(partial[:5]), f" and {len(partial) - 5} more" if partial[5:] else ""),
        )
    if decoder.narrowed_frames:
        share = decoder.narrowed_frames / decoder.watched_frames
        logger.log(
            logging.WARNING if share > _NARROWED_SHARE_TO_WARN else logging.INFO,
            "max_active=%d narrowed the beam on %.2f%% of the %s; raise it to search more widely",
            decoder.config.max_active,
            100 * share,
            "frames sampled from k2's search" if decoder.config.search == "k2" else "frames",
        )
