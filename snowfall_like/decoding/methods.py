"""The ways to choose a sentence's words, with the work that they share done once."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.decode_config import DecodeConfig, Trial
from snowfall_like.decoding.lattices.arpa_cache import read_arpa_cached
from snowfall_like.decoding.lattices.consensus import consensus_words
from snowfall_like.decoding.lattices.epsilon_removal import remove_epsilons
from snowfall_like.decoding.lattices.lattice import Lattice, Weights
from snowfall_like.decoding.lattices.neural_lm import NeuralLm
from snowfall_like.decoding.lattices.oracle import oracle_words
from snowfall_like.decoding.lattices.rescoring import Rescorer
from snowfall_like.decoding.lexicon_free import TokenSpeller, bigram_graph
from snowfall_like.decoding.search import BestPath, Search
from snowfall_like.decoding.vocabulary.adapt import AdaptConfig, adapt_lang
from snowfall_like.graphs.graph import Graph
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.open_vocabulary import SPELT

_SWAP_LMS = (-1.0, 1.0)


@dataclass(eq=False)
class Sentence:
    """Frames that are searched as one sentence of the LM, and what has been found in them."""

    log_probs: np.ndarray
    start: int = 0  # its first frame in the utterance
    complete: bool = True  # every search reached a final state
    paths: dict[Trial, BestPath] = field(default_factory=dict)
    lattices: dict[str, Lattice] = field(default_factory=dict)  # after each stage
    words: dict[Trial, list[int]] = field(default_factory=dict)


class Methods:
    """`trials` are the methods and weights to choose by; by default, those of `config`."""

    def __init__(
        self, lang: Lang, config: DecodeConfig, device: Any = "cpu", trials: Sequence[Trial] = ()
    ) -> None:
        self.config, self.device = config, device
        if config.method == "oracle" and not trials:
            raise InputError("the oracle needs reference transcripts; use `snowfall-like decode`")
        self.trials = list(trials) or [config.trial(config.method)]
        self.names = list(dict.fromkeys(trial.method for trial in self.trials))
        self.speller = TokenSpeller(lang.tokens, lang.separator)
        self.bigram: Any = None  # P, (V, V), if the model was trained with one
        self.narrowed_frames = self.watched_frames = 0
        self._seconds: defaultdict[str | Trial, float] = defaultdict(float)
        self._k2: dict[Graph, Any] = {}
        for method in {"nbest-rescore", "lattice-rescore"}.intersection(self.names):
            if not config.rescore_lm:
                raise InputError(f"{method} needs a larger LM; give one with --rescore-lm ARPA")
        if "neural-rescore" in self.names:
            if not config.neural_lm:
                raise InputError("neural-rescore needs a model; give one with --neural-lm NAME")
            self._neural_lm = NeuralLm(config.neural_lm, config.neural_batch_tokens, device)
        if config.grammar is None:
            files = AdaptConfig(encoding=config.encoding)
            self.lang = adapt_lang(lang, config.words, config.boost, config=files)
        elif self.names == ["best-path"] and config.boost is None:
            from snowfall_like.decoding.vocabulary.grammar_lang import grammar_lang

            self.lang = grammar_lang(lang, config)
        else:
            message = "a grammar takes the place of the LM"
            raise InputError(f"{message}; leave out --boost, other LMs and other methods")
        if any(self.stages(method)[1:] for method in self.names):
            path = config.rescore_lm
            model = read_arpa_cached(path, config.encoding) if path else None
            # The G that is taken out is the one before new words and boosts, which so remain.
            known = ["" if word == SPELT else word for word in lang.words]
            self._rescorer = Rescorer(self.lang.words, lang.grammar, known, model)

    def stages(self, method: str) -> list[str]:
        """The lattices that `method` needs, each made from the one before."""
        rescored = ["lattices", "lattice_rescoring"] if self.config.rescore_lm else ["lattices"]
        return {
            "best-path": ["lattices"] if self._best_path_from_lattices else [],
            "nbest-rescore": ["lattices", "nbest_rescoring"],
            "lattice-rescore": rescored,
            "neural-rescore": [*rescored, "neural_rescoring"],
            "consensus": rescored,
            "oracle": ["lattices"],
            "lexicon-free": [],
        }[method]

    def run(self, sentences: Sequence[Sentence], stages: Sequence[str] = ()) -> None:
        """Find the `words` of each sentence by every trial, and its `lattices` of these stages."""
        # The longest go first, so that no thread is left alone with one at the end.
        sentences = sorted(sentences, key=lambda sentence: -len(sentence.log_probs))
        self.lattices(sentences, stages)
        for trial in self.trials if sentences else ():
            lattices = self.lattices(sentences, self.stages(trial.method))
            with self._timed(trial):
                if lattices:
                    weighted = (lattice.weighted(trial.weights) for lattice in lattices)
                    choose = self._consensus if trial.method == "consensus" else Lattice.best_words
                    found = map_threads(choose, weighted)
                else:
                    found = self._best_paths(sentences, trial)
            for sentence, words in zip(sentences, found, strict=True):
                sentence.words[trial] = words

    def lattices(self, sentences: Sequence[Sentence], stages: Sequence[str]) -> list[Lattice]:
        """After the last of `stages`; none without any."""
        steps: dict[str, Any] = {
            "lattices": lambda _: self._first_pass(sentences),
            "lattice_rescoring": lambda before: map_threads(self._rescore_whole, before),
            "nbest_rescoring": lambda before: map_threads(self._rescore_nbest, before),
            "neural_rescoring": self._rescore_neurally,
        }
        found: list[Lattice] = []
        for stage in stages:
            if any(stage not in sentence.lattices for sentence in sentences):
                with self._timed(stage):
                    for sentence, lattice in zip(sentences, steps[stage](found), strict=True):
                        sentence.lattices[stage] = lattice
            found = [sentence.lattices[stage] for sentence in sentences]
        return found

    def oracle(
        self, utterance: Sequence[Sentence], trial: Trial, spoken: Sequence[str]
    ) -> list[str]:
        """The words of the first pass's lattice that are nearest to those `spoken`."""
        with self._timed(trial):
            size = self.config.max_alignment_cells // (len(spoken) + 1)
            lattice, known = joined_lattice(utterance).pruned_to_size(size), self._word_ids
            shown = np.where(lattice.words == self._unknown_id, np.int32(0), lattice.words)
            ids = [known.get(word, known.get(word.casefold(), -1)) for word in spoken]
            return self._spell(oracle_words(replace(lattice, words=shown), ids))

    def seconds(self, trial: Trial) -> dict[str, float]:
        """The wall time so far of each stage that `trial` needs, also if others share it."""
        stages = {stage: self._seconds[stage] for stage in self.stages(trial.method)}
        return {**stages, trial.method: self._seconds[trial]}

    @cached_property
    def _unknown_id(self) -> int:
        return next((i for i, word in enumerate(self.lang.words) if word.upper() == "<UNK>"), -1)

    @cached_property
    def _best_path_from_lattices(self) -> bool:
        """A sweep would need a search for each point, and lattices made anyway hold the answer."""
        points = [trial.weights for trial in self.trials if trial.method == "best-path"]
        made_anyway = self.config.search == "k2" or set(self.names) - {"best-path", "lexicon-free"}
        return len(points) > 1 or (bool(made_anyway) and points == [self.config.search_weights])

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        exact = {word: index for index, word in enumerate(self.lang.words) if index}
        return {word.casefold(): index for word, index in exact.items()} | exact

    @cached_property
    def _bigram_graph(self) -> Graph:
        if self.bigram is None:  # a CTC model has learned the token prior itself
            return bigram_graph(np.zeros((len(self.lang.tokens),) * 2), "standard")
        return bigram_graph(np.asarray(self.bigram), self.lang.topology)

    @contextmanager
    def _timed(self, stage: str | Trial) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - start

    def _spell(self, ids: Sequence[int]) -> list[str]:
        return [self.lang.words[word] for word in ids if word != self._unknown_id]

    def _best_paths(self, sentences: Sequence[Sentence], trial: Trial) -> list[list[int]]:
        graph = self._bigram_graph if trial.method == "lexicon-free" else self.lang.search_graph()
        if self.config.search == "k2":
            return [each.best_words() for each in self._by_k2(graph, sentences, trial.weights)]
        config = self.config
        if trial.weights != config.search_weights:
            config = replace(config, **trial.weights._asdict())

        def search(sentence: Sentence) -> list[int]:
            if trial not in sentence.paths:
                sentence.paths[trial] = (
                    Search(graph, config).advance(sentence.log_probs).best_path()
                )
                sentence.complete &= sentence.paths[trial].complete
            return sentence.paths[trial].words

        return map_threads(search, sentences)

    def _by_k2(
        self, graph: Graph, sentences: Sequence[Sentence], weights: Weights
    ) -> list[Lattice]:
        from snowfall_like.engines.k2.search import K2Search

        if graph not in self._k2:
            self._k2[graph] = K2Search(graph, self.device)
        scores = [sentence.log_probs for sentence in sentences]
        lattices = self._k2[graph].lattices(scores, weights, self.config.beams)
        for sentence, lattice in zip(sentences, lattices, strict=True):
            sentence.complete &= lattice.complete
        return lattices

    def _first_pass(self, sentences: Sequence[Sentence]) -> list[Lattice]:
        graph, config, symbols = self.lang.search_graph(), self.config, self.lang.words
        searches = [Search(graph, config).advance(sentence.log_probs) for sentence in sentences]

        def by_word(lattice: Lattice) -> Lattice:
            return remove_epsilons(replace(lattice, symbols=symbols), config.output_beam)

        if config.search == "k2":
            found = map_threads(by_word, self._by_k2(graph, sentences, config.search_weights))
            # k2 narrows its beam past max_active and tells nobody, so the fused search counts the
            # frames where that happens, on one sentence of each batch.
            searches = searches[:1]
            searches[0].lattice()
        else:
            found = map_threads(lambda search: by_word(search.lattice()), searches)
        self.narrowed_frames += sum(search.narrowed_frames for search in searches)
        self.watched_frames += sum(search.frames for search in searches)
        for sentence, lattice in zip(sentences, found, strict=True):
            sentence.complete &= lattice.complete
        return found

    def _rescore_whole(self, lattice: Lattice) -> Lattice:
        bounds = self.config.output_beam, self.config.max_histories
        return self._rescorer.add_scores(lattice, _SWAP_LMS, *bounds)

    def _rescore_nbest(self, lattice: Lattice) -> Lattice:
        listed = lattice.only(lattice.paths(self.config.nbest))
        return self._rescorer.add_scores(listed, _SWAP_LMS, math.inf, 1)

    def _rescore_neurally(self, lattices: list[Lattice]) -> list[Lattice]:
        share = self.config.neural_weight
        lists = [(lattice, lattice.paths(self.config.neural_nbest)) for lattice in lattices]
        # A hypothesis with no rival wins whatever its score.
        texts = [self._spell(each.words_on(p)) for each, paths in lists if paths[1:] for p in paths]
        scores = iter(self._neural_lm.scores(texts))
        factors = (0.0, -share) if self.config.rescore_lm else (-share, 0.0)
        rescored = []
        for lattice, paths in lists:
            listed = lattice.only(paths)
            if paths[1:]:
                listed.graph[: len(paths)] += [share * next(scores) for _ in paths]
            rescored.append(self._rescorer.add_scores(listed, factors, math.inf, 1))
        return rescored

    def _consensus(self, lattice: Lattice) -> list[int]:
        slots = 2 * len(lattice.best_words()) + 2
        lattice = lattice.pruned_to_size(self.config.max_alignment_cells // slots)
        return consensus_words(lattice, self.config.posterior_scale)


def joined_lattice(utterance: Sequence[Sentence], stage: str = "lattices") -> Lattice:
    return reduce(Lattice.followed_by, (sentence.lattices[stage] for sentence in utterance))
