"""Which graphs the loss intersects for one batch: the compiler's, or those that the user gave."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.engines.intersect import check_graph
from snowfall_like.engines.paths import Graphs
from snowfall_like.graphs.composition import Restriction
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import check_can_end
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Expansion, check_token_graph
from snowfall_like.lang.lexicon import transcript_words
from snowfall_like.objectives.compiler import GraphCompiler, GraphSource
from snowfall_like.objectives.faulty import faulty_chain


class Weighted(NamedTuple):
    graphs: Graphs
    weights: Tensor | None

    def scaled(self, factor: float) -> "Weighted":
        if factor == 1 or self.weights is None:
            return self
        return Weighted(self.graphs, factor * self.weights)


class OwnDenominator:
    """A user's graph with its scores moved into weights, so that they can be scaled like P's."""

    def __init__(self, graph: Graph | TokenGraph, source: GraphSource) -> None:
        _check(graph, source)
        scores = np.concatenate([graph.scores, graph.final_scores])
        barred, arcs = scores == -np.inf, len(graph.scores)
        rest, cells = np.where(barred, -np.inf, 0).astype(np.float32), np.arange(len(scores))
        parts: dict[str, Any] = dict(scores=rest[:arcs], final_scores=rest[arcs:])
        graph = replace(graph, **parts, cells=cells[:arcs], final_cells=cells[arcs:])
        self.graph = graph if isinstance(graph, Graph) else Expansion(source.topology, graph)
        self._topology, self._weights = source.topology, torch.tensor(np.where(barred, 0, scores))
        modified = Expansion(source.topology, source.chain([])).ctc == "modified"
        self._restriction = Restriction(graph, by_onset=modified)

    def weights(self, device: torch.device) -> Tensor:
        self._weights = to_device(self._weights, device)
        return self._weights

    def numerator(self, transcript: TokenGraph) -> Graph | Expansion:
        if isinstance(self.graph, Graph):
            return self._restriction(self._topology.expand(transcript))
        return Expansion(self._topology, self._restriction(transcript))


class BatchGraphs:
    def __init__(
        self,
        compiler: GraphCompiler,
        own: OwnDenominator | None,
        pruned_bigram: bool,
        bigram: Tensor,
        texts: Sequence[str],
        numerators: Sequence[Graph | TokenGraph] | None,
    ) -> None:
        self._compiler, self._bigram, self._texts = compiler, bigram, texts
        self.source = source = compiler._graphs
        weights = bigram.flatten() if own is None else own.weights(bigram.device)
        graphs: list[Graph | Expansion] = []
        for given in source.chains(texts) if numerators is None else numerators:
            if numerators is not None:
                _check(given, source)
            if isinstance(given, Graph):
                graphs.append(replace(given, cells=None, final_cells=None))
            elif own:
                graphs.append(own.numerator(given))
            else:
                scored = given if numerators is None else source.with_bigram(given)
                graphs.append(Expansion(source.topology, scored))
        self._numerators = Weighted(graphs, weights)
        if numerators is None and overrides(compiler, "numerator_fsa"):
            self._numerators = _from_k2(compiler.numerator_fsa(texts, bigram), source)

        if overrides(compiler, "denominator_fsa"):
            self._denominators = _from_k2(compiler.denominator_fsa(bigram), source)
        elif own is None and pruned_bigram:
            self._denominators = Weighted(list(map(source.covering, graphs)), weights.detach())
        else:
            self._denominators = Weighted(own.graph if own else source.full, weights.detach())

    def numerators(self, lm_scale: float) -> Weighted:
        return self._numerators.scaled(lm_scale)

    def faulty_numerators(self, lengths: list[int], rate: float) -> tuple[Weighted, list[int]]:
        """The texts' graphs with a filler, and their numbers of words."""
        source, lexicon = self.source, self.source.lexicon
        texts = [transcript_words(lexicon, text) for text in self._texts]
        chains = (
            faulty_chain(lexicon, words, frames, rate, source.first_bigram)
            for words, frames in zip(texts, lengths, strict=True)
        )
        graphs = [Expansion(source.topology, chain) for chain in chains]
        return Weighted(graphs, self._bigram.flatten()), list(map(len, texts))

    def denominators(self, lm_scale: float) -> Weighted:
        return self._denominators.scaled(lm_scale)

    def decoding(self, lm_scale: float) -> Weighted:
        if overrides(self._compiler, "decoding_fsa"):
            fsa = self._compiler.decoding_fsa(self._bigram.device)
            return _from_k2(fsa, self.source).scaled(lm_scale)
        return Weighted(self.source.decoding(lm_scale), None)


def overrides(compiler: GraphCompiler, method: str) -> bool:
    function = getattr(getattr(compiler, method), "__func__", None)
    return function is not getattr(GraphCompiler, method)


def _from_k2(fsas: Any, source: GraphSource) -> Weighted:
    from snowfall_like.engines.k2.fsas import from_fsa_vec

    graphs, weights = from_fsa_vec(fsas)
    for graph in graphs:
        check_graph(graph, source.columns)
    return Weighted(graphs[0] if len(graphs) == 1 else graphs, weights)


def _check(graph: Graph | TokenGraph, source: GraphSource) -> None:
    if not isinstance(graph, TokenGraph):
        return check_graph(graph, source.columns)
    check_token_graph(graph)
    if (token := graph.tokens.max(initial=0)) >= source.size:
        raise InputError(f"the graph has token {token}, and the lexicon has {source.size} tokens")
    check_can_end(graph.final_scores)
