"""The fused best-path search against k2's and Kaldi's, and the one way to race decoders."""

import importlib.util
import logging
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search, k2_search
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.threads import map_threads
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.recognition.model_scores import Scored, model_scores
from snowfall_like.recognition.recognizer import Recognizer
from snowfall_like.scoring.wer import score

logger = logging.getLogger(__name__)

Run = Callable[[Sequence[np.ndarray]], list[list[int]]]  # a batch of scores to word ids
Decode = Callable[[Sequence[np.ndarray]], list[list[str]]]  # to the words themselves
_BATCH_UTTERANCES = 16


def race(
    decoders: Mapping[str, Decode], utterances: Sequence[Scored], rounds: int = 1
) -> dict[str, Any]:
    """Each decoder's `seconds`, `cpu_seconds` and `wer`. Loading and compiling are not timed.

    They take turns batch by batch, so that they share any drift in the machine's speed. A batch
    counts with the least time of its `rounds`.
    """
    words: dict[str, list[list[str]]] = {name: [] for name in decoders}
    seconds = {name: np.zeros(2) for name in decoders}
    for decode in decoders.values():
        decode([utterances[0].log_probs])
    for first in range(0, len(utterances), _BATCH_UTTERANCES):
        batch = [each.log_probs for each in utterances[first : first + _BATCH_UTTERANCES]]
        for name, decode in decoders.items():
            spent = []
            for _ in range(rounds):
                wall, cpu = time.perf_counter(), time.process_time()
                found = decode(batch)
                spent.append((time.perf_counter() - wall, time.process_time() - cpu))
            words[name] += found
            seconds[name] += np.min(spent, axis=0)
    spoken = {each.id: each.text.split() for each in utterances}
    return {
        "utterances": len(utterances),
        "audio_seconds": sum(each.seconds for each in utterances),
        "threads": torch.get_num_threads(),
        "searches": {
            name: {
                "seconds": wall,
                "cpu_seconds": cpu,
                "wer": score(spoken, dict(zip(spoken, words[name], strict=True))).wer,
            }
            for name, (wall, cpu) in seconds.items()
        },
    }


def search_rows(run: Path, utterances: int) -> list[dict[str, Any]]:
    """Evenly spaced held-out utterances, on one thread and on all, at the model's own settings.

    Every search that is installed gets the same graph and beams. Kaldi's can use only one thread.
    """
    experiment = Experiment.load(run / "exp")
    folder = run / "data" / "dev"
    prepared = PreparedSet(folder if folder.is_dir() else run / "data" / "valid")
    names = [name for name, _, _ in prepared.supervisions(perturbed=False)]
    chosen = set(names[:: max(len(names) // utterances, 1)])
    recognizer = Recognizer.of(experiment, experiment.settings({}), torch.device("cpu"))
    lang, stored = recognizer.decoder.lang, recognizer.decoder.config
    config = stored.steered_by(stored.trial("best-path").weights)
    scored = [each for each in model_scores(recognizer.scorer, prepared) if each.id in chosen]

    def spelt_out(search: Run) -> Decode:
        return lambda batch: [[lang.words[word] for word in ids] for ids in search(batch)]

    searches, rows = {}, []
    for name, (module, make) in _SEARCHES.items():
        if importlib.util.find_spec(module) is None:
            logger.info("%s is not installed, so it is left out", name)
        else:
            searches[name] = spelt_out(make(lang.search_graph(), config))
    for threads in sorted({1, torch.get_num_threads()}):  # the last leaves torch's as they were
        torch.set_num_threads(threads)
        rows.append(race(searches, scored) | {"graph_arcs": lang.search_graph().num_arcs})
    return rows


def _fused(graph: Graph, config: SearchConfig) -> Run:
    def search(log_probs: np.ndarray) -> list[int]:
        return Search(graph, config).advance(log_probs).best_path().words

    return lambda batch: map_threads(search, batch)


def _k2(graph: Graph, config: SearchConfig) -> Run:
    search = k2_search(graph)
    return lambda batch: [lattice.best_words() for lattice in search(batch, config)]


def _kaldi(graph: Graph, config: SearchConfig) -> Run:
    import kaldi_decoder
    import kaldifst

    # The constant form is the faster of the two that the decoder takes.
    with tempfile.TemporaryDirectory() as folder:
        graph.write_openfst(f"{folder}/HLG.fst", config.lm_scale, config.word_penalty)
        fst = kaldifst.StdConstFst(kaldifst.StdVectorFst.read(f"{folder}/HLG.fst"))
    options = kaldi_decoder.FasterDecoderOptions(
        config.search_beam, config.max_active, config.min_active
    )

    def search(batch: Sequence[np.ndarray]) -> list[list[int]]:
        decoder, found = kaldi_decoder.FasterDecoder(fst, options), []
        for rows in batch:
            decoder.decode(kaldi_decoder.DecodableCtc(rows))
            _, path = decoder.get_best_path()
            found.append(kaldifst.get_linear_symbol_sequence(path)[2])
        return found

    return search


_SEARCHES = {
    "fused": ("numba", _fused),
    "k2": ("k2", _k2),
    "kaldi-decoder": ("kaldi_decoder", _kaldi),
}
