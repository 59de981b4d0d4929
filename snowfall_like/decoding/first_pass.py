"""The search of sentences, for their best paths or their lattices: ours, or k2's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snowfall_like.decoding.decode_config import DecodeConfig, Trial
from snowfall_like.decoding.lattices.epsilon_removal import remove_epsilons
from snowfall_like.decoding.lattices.lattice import Lattice, Weights
from snowfall_like.decoding.search import Search, k2_search
from snowfall_like.decoding.segmented_search import Sentence
from snowfall_like.decoding.vocabulary.biased_graph import BiasedGraph
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lang_dir import Lang


class FirstPass:
    """It keeps the graphs that it has given to k2 on `device`."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._k2_searches: dict[Graph, Any] = {}

    def best_paths(
        self, sentences: Sequence[Sentence], graph: Graph, trial: Trial, config: DecodeConfig
    ) -> list[list[int]]:
        """Each sentence's word ids."""
        if _is_for_k2(graph, config):
            lattices = self._by_k2(sentences, graph, trial.weights, config)
            return [lattice.best_words() for lattice in lattices]
        steered = config.steered_by(trial.weights)

        def search(sentence: Sentence) -> list[int]:
            if trial not in sentence.paths:
                path = Search(graph, steered).advance(sentence.log_probs).best_path()
                sentence.paths[trial] = path
                sentence.complete &= path.complete
            return sentence.paths[trial].words

        return map_threads(search, sentences)

    def lattices(
        self, sentences: Sequence[Sentence], lang: Lang, config: DecodeConfig
    ) -> list[Lattice]:
        """Each sentence's lattice, with an arc for each word."""
        graph = lang.search_graph()

        def search(sentence: Sentence) -> Lattice:
            searched = Search(graph, config).advance(sentence.log_probs)
            lattice = searched.lattice()
            sentence.narrowed_frames = searched.narrowed_frames
            return lattice

        def by_word(lattice: Lattice) -> Lattice:
            return remove_epsilons(replace(lattice, symbols=lang.words), config.output_beam)

        if not _is_for_k2(graph, config):
            return map_threads(lambda sentence: by_word(search(sentence)), sentences)
        # k2 narrows its beam past max_active and tells nobody, so the fused search counts the
        # frames where that happens, on one sentence of each batch.
        search(sentences[0])
        return map_threads(by_word, self._by_k2(sentences, graph, config.search_weights, config))

    def _by_k2(
        self, sentences: Sequence[Sentence], graph: Graph, weights: Weights, config: DecodeConfig
    ) -> list[Lattice]:
        if graph not in self._k2_searches:
            self._k2_searches[graph] = k2_search(graph, self._device)
        scores = [sentence.log_probs for sentence in sentences]
        lattices = self._k2_searches[graph](scores, config.steered_by(weights))
        for sentence, lattice in zip(sentences, lattices, strict=True):
            sentence.complete &= lattice.complete
        return lattices


def _is_for_k2(graph: Graph, config: DecodeConfig) -> bool:
    """k2 cannot follow a list of words or phrases."""
    return config.search == "k2" and not isinstance(graph, BiasedGraph)
