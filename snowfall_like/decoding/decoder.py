"""From network output to words by any method, with the work that methods share done once."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.best_path import BestPath, fused_best_paths
from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.frame_scores import checked_scores
from snowfall_like.decoding.fused_lattice import FrameLattice, fused_lattice
from snowfall_like.decoding.lexicon_free import TokenSpeller, token_graph
from snowfall_like.graphs.grammar import Grammar
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.lang_dir import GRAMMAR_FILE, LangDir
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lattices.arpa_cache import read_arpa_cached
from snowfall_like.lattices.consensus import consensus_words
from snowfall_like.lattices.epsilon_removal import remove_epsilons
from snowfall_like.lattices.nbest import as_lattice, nbest
from snowfall_like.lattices.neural_lm import NeuralLm
from snowfall_like.lattices.oracle import oracle_words
from snowfall_like.lattices.rescoring import Rescorer
from snowfall_like.lattices.word_lattice import Weights, WordLattice, best_words, prune_to_size

if TYPE_CHECKING:
    from snowfall_like.decoding.lattice import LatticeSearch

__all__ = ["DecodeConfig", "Decoded", "Decoder", "Trial"]

logger = logging.getLogger(__name__)

_SWAP_LMS = (-1.0, 1.0)


class Trial(NamedTuple):
    method: str
    weights: Weights


class Decoded(NamedTuple):
    words: dict[Trial, list[list[str]]]
    lattices: list[WordLattice]  # the first pass's, if a method or the caller wanted them
    partial: set[int]  # the utterances in which a search reached no final state


class Decoder:
    """`trials` are the methods and weights for `decode_all`; by default, those of `config`.

    `bigram` is P, for the lexicon-free method. If `lang` has new words or boosts, `base_lang` is
    the folder that it was adapted from: rescoring takes out that one's LM, and so keeps them.
    """

    def __init__(
        self,
        lang: LangDir,
        config: DecodeConfig,
        bigram: Tensor | None = None,
        *,
        trials: Sequence[Trial] = (),
        base_lang: LangDir | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.lang, self.config, self.device = lang, config, device
        self.trials = list(trials) or [
            Trial(config.method, Weights(*config.weights(config.method)))
        ]
        self.methods = list(dict.fromkeys(trial.method for trial in self.trials))
        self.speller = TokenSpeller(lang.tokens, lang.separator)
        self.search_weights = Weights(config.lm_scale, config.word_penalty)
        self.narrowed_frames = self.watched_frames = 0
        self._bigram, self._base_lang = bigram, base_lang or lang
        self._seconds: defaultdict[str | Trial, float] = defaultdict(float)
        self._k2: LatticeSearch | None = None
        self._load()

    def decode(self, log_probs: Tensor, lengths: Tensor) -> list[list[str]]:
        """The words of each utterance of (N, T, V) `log_probs`, without the unknown word."""
        decoded = self.decode_all(log_probs, lengths)
        if decoded.partial and self.config.search == "fused":
            logger.warning(
                "%d utterance(s) reached no final state, so the best partial path stands in; "
                "a wider search_beam may help",
                len(decoded.partial),
            )
        return decoded.words[self.trials[0]]

    def decode_all(
        self,
        log_probs: Tensor,
        lengths: Tensor,
        references: Sequence[Sequence[str]] | None = None,
        keep_lattices: bool = False,
    ) -> Decoded:
        """Every trial. Only the oracle reads `references`."""
        scores, sizes = checked_scores(log_probs, lengths, len(self.lang.tokens))
        decoded = Decoded({}, [], set())
        if keep_lattices or any("lattices" in self._stages(method) for method in self.methods):
            decoded.lattices.extend(self._word_lattices(scores, sizes, decoded.partial))
        if self.config.search == "k2" and sizes and self.methods != ["lexicon-free"]:
            self._watch_k2_beam(scores, sizes)
        ready = self._second_passes(decoded.lattices)
        for trial in self.trials:
            if "lattices" in self._stages(trial.method):
                with self._timed(trial):
                    ids = self._choose(trial, ready[self._stages(trial.method)[-1]], references)
            else:
                paths = self._best_paths(trial, scores, sizes)
                decoded.partial.update(i for i, path in enumerate(paths) if not path.complete)
                ids = [path.words for path in paths]
            spell = self.speller if trial.method == "lexicon-free" else self._spell
            decoded.words[trial] = [spell(row) for row in ids]
        return decoded

    def seconds(self, trial: Trial) -> dict[str, float]:
        """The wall time so far of each stage that `trial` needs, also if others share it."""
        stages = {stage: self._seconds[stage] for stage in self._stages(trial.method)}
        return {**stages, trial.method: self._seconds[trial]}

    def _stages(self, method: str) -> list[str]:
        rescored = ["lattices", "lattice_rescoring"] if self.config.rescore_lm else ["lattices"]
        stages: Mapping[str, list[str]] = {
            "best-path": ["lattices"] if self._best_path_from_lattices else [],
            "nbest-rescore": ["lattices", "nbest_rescoring"],
            "lattice-rescore": rescored,
            "neural-rescore": [*rescored, "neural_rescoring"],
            "consensus": rescored,
            "oracle": ["lattices"],
        }
        return stages.get(method, [])

    @cached_property
    def _best_path_from_lattices(self) -> bool:
        """A sweep would need a search for each point, and lattices made anyway hold the answer."""
        points = [trial.weights for trial in self.trials if trial.method == "best-path"]
        made_anyway = bool(set(self.methods) - {"best-path", "lexicon-free"})
        return len(points) > 1 or (made_anyway and points == [self.search_weights])

    def _load(self) -> None:
        """Read the graph and the models now, so that a fault shows early and is not timed."""
        config = self.config
        for method in ("nbest-rescore", "lattice-rescore"):
            if method in self.methods and not config.rescore_lm:
                raise InputError(f"{method} needs a larger LM; give one with --rescore-lm ARPA")
        self._wanted = {stage for method in self.methods for stage in self._stages(method)}
        if "neural_rescoring" in self._wanted:
            if not config.neural_lm:
                raise InputError("neural-rescore needs a model; give one with --neural-lm NAME")
            self._neural_lm = NeuralLm(config.neural_lm, config.neural_batch_tokens, self.device)
        if self._wanted - {"lattices"}:
            base = self._base_lang
            grammar = Grammar.load(base.folder / GRAMMAR_FILE, len(base.words))
            model = read_arpa_cached(config.rescore_lm) if config.rescore_lm else None
            self._rescorer = Rescorer(self.lang.words, grammar, base.words, model)
        if self.methods != ["lexicon-free"]:
            self.lang.search_graph()

    @contextmanager
    def _timed(self, stage: str | Trial) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - start

    def _spell(self, ids: Sequence[int]) -> list[str]:
        return [self.lang.words[word] for word in ids if word != self._unknown_id]

    @cached_property
    def _unknown_id(self) -> int:
        return next((i for i, word in enumerate(self.lang.words) if word.upper() == "<UNK>"), -1)

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        exact = {word: index for index, word in enumerate(self.lang.words) if index}
        return {word.casefold(): index for word, index in exact.items()} | exact

    @cached_property
    def _token_graph(self) -> Graph:
        if self._bigram is None:  # a CTC model has learned the token prior itself
            return token_graph(np.zeros((len(self.lang.tokens),) * 2), modified=False)
        return token_graph(self._bigram.detach().cpu().numpy(), self.lang.topology == "modified")

    def _k2_search(self, graph: Graph, weights: Weights) -> "LatticeSearch":
        from snowfall_like.decoding.lattice import LatticeSearch

        config = replace(self.config, **weights._asdict())
        if self._k2 is None or self._k2.graph is not graph:
            self._k2 = LatticeSearch(graph, config, self.device)
        self._k2.reweight(config)
        return self._k2

    def _best_paths(self, trial: Trial, scores: Tensor, sizes: list[int]) -> list[BestPath]:
        graph = self._token_graph if trial.method == "lexicon-free" else self.lang.search_graph()
        lengths = torch.tensor(sizes)
        if self.config.search == "k2":
            search = self._k2_search(graph, trial.weights)
            with self._timed(trial):
                return search.best_paths(scores, lengths)
        config = replace(self.config, **trial.weights._asdict())
        with self._timed(trial):
            return fused_best_paths(graph, scores, lengths, config)

    def _word_lattices(
        self, scores: Tensor, sizes: list[int], partial: set[int]
    ) -> list[WordLattice]:
        graph, config, weights = self.lang.search_graph(), self.config, self.search_weights
        frames = scores.cpu().numpy()
        by_k2: list[FrameLattice] = []
        if config.search == "k2":
            search = self._k2_search(graph, weights)
            with self._timed("lattices"):
                by_k2 = search.frame_lattices(scores, torch.tensor(sizes))

        def search_one(i: int) -> FrameLattice:
            found = by_k2[i] if by_k2 else fused_lattice(graph, frames[i, : sizes[i]], config)
            return found._replace(
                lattice=remove_epsilons(found.lattice, weights, config.output_beam)
            )

        with self._timed("lattices"):
            results = map_threads(search_one, range(len(sizes)))
        partial.update(i for i, found in enumerate(results) if not found.complete)
        if not by_k2:
            self.narrowed_frames += sum(found.narrowed_frames for found in results)
            self.watched_frames += sum(sizes)
        return [found.lattice for found in results]

    def _watch_k2_beam(self, scores: Tensor, sizes: list[int]) -> None:
        """k2 narrows its beam past max_active and tells nobody, so the fused search counts the
        frames where that happens, on one utterance of each batch."""
        frames = scores[0, : sizes[0]].cpu().numpy()
        found = fused_lattice(self.lang.search_graph(), frames, self.config)
        self.narrowed_frames += found.narrowed_frames
        self.watched_frames += sizes[0]

    def _second_passes(self, lattices: list[WordLattice]) -> dict[str, list[WordLattice]]:
        """The lattices after each rescoring stage that some method needs."""
        config, weights = self.config, self.search_weights

        def whole(lattice: WordLattice) -> WordLattice:
            bounds = config.output_beam, config.max_histories
            return self._rescorer.add_scores(lattice, _SWAP_LMS, weights, *bounds)

        def listed(lattice: WordLattice) -> WordLattice:
            tree = as_lattice(nbest(lattice, weights, config.nbest))
            return self._rescorer.add_scores(tree, _SWAP_LMS, weights, math.inf, 1)

        ready = {"lattices": lattices}
        passes: dict[str, Callable[[WordLattice], WordLattice]]
        passes = {"lattice_rescoring": whole, "nbest_rescoring": listed}
        for stage, rescore in passes.items():
            if stage in self._wanted:
                with self._timed(stage):
                    ready[stage] = map_threads(rescore, lattices)
        if "neural_rescoring" in self._wanted:
            with self._timed("neural_rescoring"):
                best = ready.get("lattice_rescoring", lattices)
                ready["neural_rescoring"] = self._rescore_neurally(best)
        return ready

    def _rescore_neurally(self, lattices: list[WordLattice]) -> list[WordLattice]:
        config, weights, share = self.config, self.search_weights, self.config.neural_weight
        lists = [nbest(lattice, weights, config.neural_nbest) for lattice in lattices]
        # A hypothesis with no rival wins whatever its score.
        sentences = [self._spell(h.words) for rivals in lists if rivals[1:] for h in rivals]
        scores = iter(self._neural_lm.scores(sentences))
        factors = (0.0, -share) if config.rescore_lm else (-share, 0.0)
        rescored = []
        for rivals in lists:
            if rivals[1:]:
                rivals = [h._replace(graph=h.graph + share * next(scores)) for h in rivals]
            tree = as_lattice(rivals)
            rescored.append(self._rescorer.add_scores(tree, factors, weights, math.inf, 1))
        return rescored

    def _choose(
        self, trial: Trial, lattices: list[WordLattice], references: Sequence[Sequence[str]] | None
    ) -> list[list[int]]:
        weights, cells = trial.weights, self.config.max_alignment_cells

        def consensus(lattice: WordLattice) -> list[int]:
            slots = 2 * len(best_words(lattice, weights)) + 2
            lattice = prune_to_size(lattice, weights, cells // slots)
            return consensus_words(lattice, weights, self.config.posterior_scale)

        def oracle(lattice: WordLattice, reference: Sequence[str]) -> list[int]:
            lattice = prune_to_size(lattice, weights, cells // (len(reference) + 1))
            shown = np.where(lattice.words == self._unknown_id, np.int32(0), lattice.words)
            known = self._word_ids
            ids = [known.get(word, known.get(word.casefold(), -1)) for word in reference]
            return oracle_words(lattice._replace(words=shown), ids)

        if trial.method == "consensus":
            return map_threads(consensus, lattices)
        if trial.method == "oracle":
            if references is None:
                raise InputError("the oracle needs reference transcripts; choose another method")
            return [oracle(*pair) for pair in zip(lattices, references, strict=True)]
        return [best_words(lattice, weights) for lattice in lattices]
