"""What the methods do with the search's lattices: rescoring by larger LMs, and consensus."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.lattices.arpa_cache import read_arpa_cached
from snowfall_like.decoding.lattices.consensus import consensus_words
from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.lattices.neural_lm import NeuralLm
from snowfall_like.decoding.lattices.rescoring import Rescorer
from snowfall_like.decoding.transcript import is_shown
from snowfall_like.kernels.threads import map_threads
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.open_vocabulary import SPELT

_SWAP_LMS = (-1.0, 1.0)


def stages(method: str, config: DecodeConfig) -> list[str]:
    """The lattices on the way to the one that `method` reads, each made from the one before."""
    rescored = ["lattices", "lattice_rescoring"] if config.rescore_lm else ["lattices"]
    return {
        "nbest-rescore": ["lattices", "nbest_rescoring"],
        "lattice-rescore": rescored,
        "neural-rescore": [*rescored, "neural_rescoring"],
        "consensus": rescored,
    }.get(method, ["lattices"])


def list_source(method: str, config: DecodeConfig) -> str | None:
    """The method whose lattice and weights give the n-best list that `method` rescores, if any."""
    best = "lattice-rescore" if config.rescore_lm else "best-path"
    return {"nbest-rescore": "best-path", "neural-rescore": best}.get(method)


def consensus(lattice: Lattice, config: DecodeConfig) -> list[int]:
    slots = 2 * len(lattice.best_words()) + 2
    lattice = lattice.pruned_to_size(config.max_alignment_cells // slots)
    return consensus_words(lattice, config.posterior_scale)


class SecondPass:
    """The LMs of `config`, each read when first needed. Lattices may have new words too."""

    def __init__(self, lang: Lang, config: DecodeConfig, device: Any) -> None:
        self._lang, self._config, self._device = lang, config, device

    def load(self, wanted: Sequence[str]) -> list[object]:
        """Read what the stages `wanted` need."""
        neural = [self._neural_lm] if "neural_rescoring" in wanted else []
        return [*neural, self._rescorer] if wanted[1:] else []

    def rescore(
        self, earlier: Sequence[Mapping[str, Lattice]], stage: str, config: DecodeConfig
    ) -> list[Lattice]:
        """Each sentence's lattice of `stage`, from those that it has, with `config`'s weights."""
        add_scores = self._rescorer.add_scores
        if stage == "lattice_rescoring":
            bounds = config.output_beam, config.max_histories
            return map_threads(lambda own: add_scores(own["lattices"], _SWAP_LMS, *bounds), earlier)
        method = "neural-rescore" if stage == "neural_rescoring" else "nbest-rescore"
        source, weights = config.trial(list_source(method, config) or method)
        lattices = [own[stages(source, config)[-1]].weighted(weights) for own in earlier]
        if method == "neural-rescore":
            return self._neurally(lattices)
        return map_threads(
            lambda each: add_scores(each.only(each.paths(config.nbest)), _SWAP_LMS, math.inf, 1),
            lattices,
        )

    def _neurally(self, lattices: list[Lattice]) -> list[Lattice]:
        share, names = self._config.neural_weight, lattices[0].symbols
        lists = [(lattice, lattice.paths(self._config.neural_nbest)) for lattice in lattices]
        # A hypothesis with no rival wins whatever its score.
        rivals = (each.words_on(path) for each, paths in lists if paths[1:] for path in paths)
        texts = [[names[word] for word in ids if is_shown(names[word])] for ids in rivals]
        scores = iter(self._neural_lm.scores(texts))
        factors = (0.0, -share) if self._config.rescore_lm else (-share, 0.0)
        rescored = []
        for lattice, paths in lists:
            listed = lattice.only(paths)
            if paths[1:]:
                listed.graph[: len(paths)] += [share * next(scores) for _ in paths]
            rescored.append(self._rescorer.add_scores(listed, factors, math.inf, 1))
        return rescored

    @cached_property
    def _rescorer(self) -> Rescorer:
        path, encoding = self._config.rescore_lm, self._config.rescore_lm_encoding
        model = read_arpa_cached(path, encoding) if path else None
        # The G that is taken out is the one before new words and boosts, which so remain.
        known = ["" if word == SPELT else word for word in self._lang.words]
        return Rescorer(self._lang.words, self._lang.grammar, known, model)

    @cached_property
    def _neural_lm(self) -> NeuralLm:
        assert self._config.neural_lm
        return NeuralLm(self._config.neural_lm, self._config.neural_batch_tokens, self._device)
