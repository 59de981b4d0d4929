"""The fused best-path search against k2's and Kaldi's, on one graph and one set of beams."""

import importlib.util
import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search, k2_search
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.scoring.wer import score

logger = logging.getLogger(__name__)

Run = Callable[[Sequence[np.ndarray]], list[list[int]]]  # a batch of scores to word ids


def compare_searches(
    lang: Lang,
    log_probs: Sequence[np.ndarray],
    references: Sequence[Sequence[str]],
    config: SearchConfig,
    *,
    threads: int = 1,
    batch_size: int = 16,
) -> dict[str, Any]:
    """Decode each (T, V) of `log_probs` with every search that is installed.

    The searches take turns batch by batch, so that they share any drift in the machine's speed.
    Converting the graph and compiling are not timed. kaldi-decoder can use only one thread.

    Under "searches", each has its `seconds`, `cpu_seconds`, `wer`, `time_over_fused`, and how many
    utterances have the `same_words` as with the fused search.
    """
    if not log_probs or len(log_probs) != len(references):
        counts = f"{len(log_probs)} utterances and {len(references)} references"
        raise InputError(f"there are {counts}; give as many of each, and at least one")
    graph, searches = lang.search_graph(), {}
    for name, (module, make) in _SEARCHES.items():
        if importlib.util.find_spec(module) is None:
            logger.info("%s is not installed, so it is left out", name)
        else:
            searches[name] = make(graph, config)
    words: dict[str, list[list[int]]] = {name: [] for name in searches}
    seconds, cpu_seconds = dict.fromkeys(searches, 0.0), dict.fromkeys(searches, 0.0)
    usual_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for first in range(0, len(log_probs), batch_size):
            batch = log_probs[first : first + batch_size]
            for name, search in searches.items():
                if first == 0:
                    search(batch[:1])
                wall, cpu = time.perf_counter(), time.process_time()
                words[name] += search(batch)
                seconds[name] += time.perf_counter() - wall
                cpu_seconds[name] += time.process_time() - cpu
    finally:
        torch.set_num_threads(usual_threads)

    refs = {str(index): list(reference) for index, reference in enumerate(references)}
    results = {}
    for name, found in words.items():
        hyps = {str(index): [lang.words[word] for word in ids] for index, ids in enumerate(found)}
        results[name] = {
            "seconds": seconds[name],
            "cpu_seconds": cpu_seconds[name],
            "time_over_fused": seconds[name] / seconds["fused"],
            "wer": score(refs, hyps).wer,
            "same_words": sum(a == b for a, b in zip(found, words["fused"], strict=True)),
        }
    return {
        "utterances": len(log_probs),
        "frames": sum(map(len, log_probs)),
        "threads": threads,
        "graph_arcs": graph.num_arcs,
        "searches": results,
    }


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
