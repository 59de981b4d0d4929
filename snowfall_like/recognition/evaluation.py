"""One decoder run over a set by several methods: their sweeps, their times and the oracle."""

import dataclasses
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from snowfall_like.decoding.decode_config import Trial, without
from snowfall_like.decoding.decoder import Decoder, warn_of_partial
from snowfall_like.decoding.lattices.lattice import Weights
from snowfall_like.decoding.lattices.lattice_files import lattice_writer
from snowfall_like.decoding.lattices.oracle import oracle_words
from snowfall_like.decoding.second_pass import list_source, stages
from snowfall_like.decoding.segmented_search import Sentence, joined_lattice
from snowfall_like.decoding.transcript import is_shown
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lexicon import first_pronunciations
from snowfall_like.recognition.model_scores import Scored
from snowfall_like.recognition.sweep import Grid, search_grid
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


@dataclasses.dataclass(eq=False)
class _Utterance:
    id: str
    log_probs: np.ndarray
    sentences: list[Sentence]


class Evaluation:
    """Decodes by each of `methods`, and leaves their best weights in `decoder.config`.

    Each result is the one that decoding again with that config gives. Without a sweep only words
    are kept. A sweep keeps the word lattices, and the scores in a scratch file in `out`.
    """

    def __init__(
        self,
        decoder: Decoder,
        methods: Sequence[str],
        references: Transcripts | None,
        unit: str,
        out: Path,
    ) -> None:
        self._decoder, self._methods, self._out = decoder, methods, out
        self._references, self._unit = references, unit
        self._hypotheses: defaultdict[Trial, dict[str, list[str]]] = defaultdict(dict)
        self._sweeps: dict[str, dict[Weights, Score]] = {}
        self._seconds: defaultdict[str | Trial, float] = defaultdict(float)
        self._stages: dict[str, list[str]] = {}  # the lattices that each method has read
        self._partial: set[str] = set()
        self._audio_seconds = self._narrowed_frames = self._watched_frames = 0.0
        self._has_lattices = bool({*methods} - {"best-path", "lexicon-free"})

    def run(self, utterances: Iterable[Scored], grid: Grid, save_lattices: bool) -> None:
        decoder, config, writer = self._decoder, self._decoder.config, nullcontext()
        if save_lattices:
            weights = config.search_weights
            writer = lattice_writer(self._out / "lattices", decoder.lang.words, weights)  # type: ignore[assignment]
        searches = save_lattices or (grid.has_choice and self._methods != ["lexicon-free"])
        with writer as write:
            batches = self._batches(utterances, searches or config.search == "k2", write)
            if grid.has_choice:
                self._sweep(_kept(batches, self._out), grid)
            else:
                for batch in batches:
                    for method in self._methods:
                        self._decode(batch, config.trial(method), self._reads_lattices(method))
        warn_of_partial(sorted(self._partial))
        if self._narrowed_frames:
            share = self._narrowed_frames / self._watched_frames
            logger.log(
                logging.WARNING if share > _NARROWED_SHARE_TO_WARN else logging.INFO,
                "max_active=%d narrowed the beam on %.2f%% of the %s; raise it for a wider search",
                *(config.max_active, 100 * share),
                "frames sampled from k2's search" if config.search == "k2" else "frames",
            )

    def write(
        self, speakers: Mapping[str, str], settings: Mapping[str, Any], model: str
    ) -> list[Result]:
        """Write each method's result; without references, only the words.

        `settings` join the decoder's in wer.json, and `model` is a digest of what made the scores.
        """
        results = []
        for trial in map(self._decoder.config.trial, self._methods):
            # The output folder itself always holds the first method's result.
            folders = [self._out / trial.method] if self._methods[1:] else []
            folders += [self._out] if trial.method == self._methods[0] else []
            hypotheses = self._hypotheses[trial]
            if self._references is None:
                for folder in folders:
                    for stale in ("wer.json", "alignments.txt"):
                        (folder / stale).unlink(missing_ok=True)
                    write_transcripts(folder / "hyp.txt", hypotheses)
                continue
            references, unit = self._scored_as(trial.method)
            summary = {"method": trial.method, "model": model, **self._describe(trial, settings)}
            for folder in folders:
                total = write_scores(folder, references, hypotheses, speakers, summary, unit)
            results.append(Result(trial, total, unit))
        return results

    def _batches(
        self, utterances: Iterable[Scored], searches: bool, write: Callable[..., None] | None
    ) -> Iterator[list[_Utterance]]:
        """Cut into sentences, which have the first pass's lattices if anything `searches`."""
        utterances = iter(utterances)
        while True:
            scored, cells = [], 0
            with self._timed("network"):
                for utterance in utterances:
                    scored.append(utterance)
                    cells += utterance.log_probs.size
                    if cells >= _BATCH_CELLS or len(scored) == _BATCH_UTTERANCES:
                        break
            if not scored:
                return
            self._audio_seconds += sum(each.seconds for each in scored)
            batch = map_threads(self._cut, scored)
            if searches or self._has_lattices:
                for sentence in self._with_lattices(batch, ["lattices"]):
                    if sentence.narrowed_frames is not None:
                        self._narrowed_frames += sentence.narrowed_frames
                        self._watched_frames += len(sentence.log_probs)
            for each in batch if write else ():
                write(each.id, joined_lattice(each.sentences))  # type: ignore[misc]
            yield batch

    def _cut(self, scored: Scored | _Utterance) -> _Utterance:
        sentences = list(self._decoder.sentences([scored.log_probs]))
        return _Utterance(scored.id, scored.log_probs, sentences)

    def _sweep(self, batches: list[list[_Utterance]], grid: Grid) -> None:
        decoder = self._decoder
        # An n-best list is drawn at the best weights of the method before it, so that comes first.
        order = [m for name in self._methods for m in (list_source(name, decoder.config), name)]
        for method in dict.fromkeys(m for m in order if m and m != "oracle"):
            present = decoder.config.trial(method).weights
            best, self._sweeps[method] = search_grid(
                method, grid.points(present), present, self._scorer(batches, method)
            )
            decoder.config = decoder.config.with_trial(Trial(method, best))
        # The search keeps its weights if a method's result depends on its lattices.
        trial = decoder.config.trial("best-path")
        if not self._has_lattices and trial.weights != decoder.config.search_weights:
            methods = without(decoder.config.methods, "best-path")  # type: ignore[arg-type]
            changes: dict[str, Any] = {**trial.weights._asdict(), "methods": methods}
            decoder.config = dataclasses.replace(decoder.config, **changes)
            batches = [map_threads(self._cut, batch) for batch in batches]
        for batch in batches:
            if "best-path" in self._methods:  # far from their weights, lattices may lack its path
                self._decode(batch, trial, False)
            if "oracle" in self._methods:
                self._decode(batch, decoder.config.trial("oracle"), True)

    def _scorer(
        self, batches: list[list[_Utterance]], method: str
    ) -> Callable[[list[Weights]], dict[Weights, Score]]:
        references, unit = self._scored_as(method)

        def scores(points: list[Weights]) -> dict[Weights, Score]:
            for batch in batches:
                for point in points:
                    self._decode(batch, Trial(method, point), method != "lexicon-free")
            return {p: score(references, self._hypotheses[Trial(method, p)], unit) for p in points}

        return scores

    def _reads_lattices(self, method: str) -> bool:
        """Lattices that are made anyway hold the best path, if they were made at its weights."""
        if method != "best-path":
            return method != "lexicon-free"
        config = self._decoder.config
        made = self._has_lattices or config.search == "k2"
        return made and config.trial(method).weights == config.search_weights

    def _decode(self, batch: list[_Utterance], trial: Trial, from_lattices: bool) -> None:
        decoder = self._decoder
        self._stages[trial.method] = stages(trial.method, decoder.config) if from_lattices else []
        sentences = self._with_lattices(batch, self._stages[trial.method])
        with self._timed(trial):
            if trial.method == "oracle":
                self._hypotheses[trial] |= {each.id: self._oracle(each) for each in batch}
                return
            found = decoder.choose(sentences, trial, from_lattices)
        for each in batch:
            words = [w for s in each.sentences for w in decoder.maker.words(s, found[s], trial)]
            self._hypotheses[trial][each.id] = words
            if not all(sentence.complete for sentence in each.sentences):
                self._partial.add(each.id)

    def _with_lattices(self, batch: list[_Utterance], wanted: list[str]) -> list[Sentence]:
        sentences = [sentence for each in batch for sentence in each.sentences]
        sentences.sort(key=lambda sentence: -len(sentence.log_probs))
        for stage in wanted:
            with self._timed(stage):
                self._decoder.add_lattices(sentences, stage)
        return sentences

    def _oracle(self, utterance: _Utterance) -> list[str]:
        """The words of the first pass's lattice that are nearest to the reference."""
        assert self._references is not None
        spoken, (known, shown) = self._references[utterance.id], self._vocabulary
        size = self._decoder.config.max_alignment_cells // (len(spoken) + 1)
        lattice = joined_lattice(utterance.sentences).pruned_to_size(size)
        lattice = dataclasses.replace(lattice, words=lattice.words * shown[lattice.words])
        ids = [known.get(word, known.get(word.casefold(), -1)) for word in spoken]
        return [lattice.symbols[word] for word in oracle_words(lattice, ids)]

    @cached_property
    def _vocabulary(self) -> tuple[dict[str, int], np.ndarray]:
        """The id of each word, also by its folded case, and which ids are ever written."""
        words = self._decoder.lang.words
        exact = {word: index for index, word in enumerate(words) if index}
        ids = {word.casefold(): index for word, index in exact.items()} | exact
        return ids, np.array([*map(is_shown, words)])

    def _scored_as(self, method: str) -> tuple[Transcripts, str]:
        """The references and the unit. Phones that join into no words are scored as phones."""
        assert self._references is not None
        if method != "lexicon-free" or self._decoder.speller.spells_words:
            return self._references, self._unit
        lexicon = self._decoder.lang.lexicon
        return {
            name: [lexicon.tokens[t] for t in first_pronunciations(lexicon, " ".join(words))]
            for name, words in self._references.items()
        }, "token"

    @contextmanager
    def _timed(self, stage: str | Trial) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - start

    def _describe(self, trial: Trial, others: Mapping[str, Any]) -> dict[str, Any]:
        config = self._decoder.config
        seconds = {stage: self._seconds[stage] for stage in self._stages[trial.method]}
        seconds[trial.method] = self._seconds[trial]
        settings = {**others, **dataclasses.asdict(config), "method": trial.method}
        del settings["methods"]
        if "lattices" in seconds:
            settings["lattice_weights"] = config.search_weights._asdict()
        summary: dict[str, Any] = {
            "settings": settings | trial.weights._asdict(),
            "audio_seconds": round(self._audio_seconds, 2) or None,
            "network_seconds": round(self._seconds["network"], 4),
            "search_seconds": round(sum(seconds.values()), 4),
            "stage_seconds": {stage: round(spent, 4) for stage, spent in seconds.items()},
            "threads": torch.get_num_threads(),
            "partial": sorted(self._partial),
        }
        if sweep := self._sweeps.get(trial.method):
            summary["sweep"] = [point._asdict() | sweep[point].as_dict() for point in sorted(sweep)]
        return summary


def _kept(batches: Iterable[list[_Utterance]], folder: Path) -> list[list[_Utterance]]:
    """All the batches, with their scores mapped from a scratch file and so not held in memory."""
    kept, frames = [], 0
    places: list[tuple[Any, int, int]] = []  # an utterance or sentence, its first row and its size
    with tempfile.TemporaryFile(dir=folder) as file:
        for batch in batches:
            kept.append(batch)
            for each in batch:
                size, width = each.log_probs.shape
                file.write(each.log_probs.tobytes())
                places.append((each, frames, size))
                places += [(s, frames + s.start, len(s.log_probs)) for s in each.sentences]
                for part, _, _ in places[-1 - len(each.sentences) :]:
                    part.log_probs = np.zeros((0, width), np.float32)
                frames += size
        if frames:
            file.flush()
            rows = np.memmap(file, np.float32, "c", shape=(frames, width))
            for part, first, size in places:
                part.log_probs = rows[first : first + size]
    return kept
