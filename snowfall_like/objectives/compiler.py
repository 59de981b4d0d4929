"""The numerator, denominator and decoding graphs of the training objective."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs.composition import Restriction
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph, bigram_graph
from snowfall_like.graphs.topology import Expansion, Topology, TopologyName
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.objectives.bigram import smoothed
from snowfall_like.objectives.competitors import competitor_graph, word_loop

if TYPE_CHECKING:
    import k2

logger = logging.getLogger(__name__)
_MANY_UNKNOWN = 0.2


class GraphSource:
    """The graphs as arrays, from which every engine works. What never changes is built once."""

    def __init__(self, lexicon: Lexicon, transcripts: Iterable[str], topology: Topology) -> None:
        self.lexicon, self.topology = lexicon, topology
        self.size = len(lexicon.tokens)
        self.columns = topology.columns(self.size)
        self._unknown_id = lexicon.words.index(lexicon.unknown) + 1
        self._read, self._unknown, self._warned = 0, 0, False
        words: Counter[int] = Counter()
        joins: Counter[tuple[tuple[int, ...], tuple[int, ...]]] = Counter()
        edges: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {-1: ((0,), (0,))}
        sentences = 0
        for text in transcripts:
            ids = self.lexicon.word_ids(text)
            for word in set(ids).difference(edges):
                spellings = self._spellings(word)
                edges[word] = (tuple(s[0] for s in spellings), tuple(s[-1] for s in spellings))
            words.update(ids)
            joins.update((edges[a][1], edges[b][0]) for a, b in pairwise([-1, *ids, -1]))
            sentences += 1

        # A word's pronunciations share its count.
        self.pair_counts = np.zeros((self.size, self.size))
        for (lasts, firsts), count in joins.items():
            for pair in product(lasts, firsts):
                self.pair_counts[pair] += count / (len(lasts) * len(firsts))
        for word, count in words.items():
            spellings = self._spellings(word)
            for spelling in spellings:
                for pair in pairwise(spelling):
                    self.pair_counts[pair] += count / len(spellings)

        self.first_bigram = smoothed(self.pair_counts)

        # With no training words, G is flat over the lexicon.
        counts = np.append(0, np.full(len(lexicon.words), 0.0 if words else 1.0))
        counts[list(words)] = list(words.values())
        total = counts.sum() + max(sentences, 1)
        with np.errstate(divide="ignore"):
            self.word_log_probs = np.log(counts / total)
        self.log_end = float(np.log(max(sentences, 1) / total))
        self._spoken = np.array(sorted(words), np.int64)
        self._decoding: dict[float, Expansion] = {}
        self.with_lm: TokenGraph | None = None  # L∘G, if G is not that unigram

    def use_lm(self, model: NgramModel, max_ngrams: int) -> None:
        self.with_lm = competitor_graph(self.lexicon, model, self._spoken, max_ngrams)

    def _spellings(self, word: int) -> list[tuple[int, ...]]:
        return [tokens for tokens, _ in self.lexicon.pronunciations(self.lexicon.words[word - 1])]

    def chain(self, word_ids: list[int]) -> TokenGraph:
        """L∘words, with the cells of P."""
        return self.lexicon.chain(word_ids)

    def chains(self, texts: Sequence[str]) -> list[TokenGraph]:
        sentences = [self.lexicon.word_ids(text) for text in texts]
        self._read += sum(map(len, sentences))
        self._unknown += sum(ids.count(self._unknown_id) for ids in sentences)
        if self._unknown > _MANY_UNKNOWN * self._read and not self._warned:
            self._warned = True
            logger.warning(
                "%d of the %d words given to the loss are not in the lexicon, and are read as %s; "
                "for example in %r",
                *(self._unknown, self._read, self.lexicon.unknown),
                texts[int(np.argmax([ids.count(self._unknown_id) for ids in sentences]))][:80],
            )
        return [self.chain(ids) for ids in sentences]

    @cached_property
    def full(self) -> Expansion:
        """H∘P, whose scores are all in its cells."""
        return Expansion(self.topology, bigram_graph(np.ones((self.size, self.size), bool)))

    @cached_property
    def with_bigram(self) -> Restriction:
        return Restriction(self.full.token_graph, by_onset=False)

    @cached_property
    def _pruned(self) -> tuple[np.ndarray, Expansion]:
        """The pairs in the transcripts, and H∘P with those. Any token may start or end a text."""
        seen = self.pair_counts > 0
        seen[0, :] = seen[:, 0] = True
        return seen.ravel(), Expansion(self.topology, bigram_graph(seen))

    def covering(self, numerator: Graph | Expansion) -> Expansion:
        """H∘P with the transcripts' pairs and the numerator's, so that it has all its paths."""
        if isinstance(numerator, Graph):
            return self.full
        (seen, graph), cells = self._pruned, numerator.token_graph.cells
        if seen[cells].all():
            return graph
        allowed = seen.copy()
        allowed[cells] = True
        return Expansion(self.topology, bigram_graph(allowed.reshape(self.size, self.size)))

    def decoding(self, lm_scale: float) -> Expansion:
        """H∘L∘G with G's scores scaled."""
        if lm_scale not in self._decoding:
            if graph := self.with_lm:
                scores, final_scores = lm_scale * graph.scores, lm_scale * graph.final_scores
                graph = replace(graph, scores=scores, final_scores=final_scores)
            else:
                unigram = lm_scale * self.word_log_probs, lm_scale * self.log_end
                graph = word_loop(self.lexicon, *unigram)
            self._decoding[lm_scale] = Expansion(self.topology, graph)
        return self._decoding[lm_scale]


class GraphCompiler:
    """Builds the objective's graphs from a lexicon and the training transcripts.

    The transcripts, which are read once, give the unigram G and the first values of the bigram P.
    An `lm`, such as the decoder's ARPA file, is G in that unigram's place, pruned to `lm_ngrams`.
    The FSAs read tokens, 0 being blank, and carry `phones`: the token on the arc that begins it.
    Where a method takes `bigram`, that is P as (V, V) log-probabilities, and the result is on its
    device. The loss uses the result of any of the three methods that a subclass overrides.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        transcripts: Iterable[str],
        topology: TopologyName | Topology = "standard",
        *,
        lm: StrPath | NgramModel | None = None,
        lm_ngrams: int = 300_000,
    ) -> None:
        topology = topology if isinstance(topology, Topology) else Topology(topology)
        if isinstance(transcripts, str):
            raise InputError("transcripts must be a list of texts, not one text")
        if lm_ngrams < 0:
            raise InputError(f"lm_ngrams cannot be negative, and is {lm_ngrams}")
        self.lexicon = lexicon
        self._graphs = GraphSource(lexicon, transcripts, topology)
        if lm is not None:
            self._graphs.use_lm(lm if isinstance(lm, NgramModel) else read_arpa(lm), lm_ngrams)
        self._decoding_fsas: dict[torch.device, k2.Fsa] = {}

    def numerator_fsa(self, texts: Sequence[str], bigram: Tensor | None = None) -> "k2.Fsa":
        """H∘P∘L∘text for each text, with a gradient to `bigram`. Without one, P is left out."""
        graphs = [self._graphs.topology.expand(chain) for chain in self._graphs.chains(texts)]
        return _acceptors(graphs, bigram, torch.device("cpu") if bigram is None else bigram.device)

    def denominator_fsa(self, bigram: Tensor) -> "k2.Fsa":
        """H∘P as a vector of one FSA, with no gradient to `bigram`."""
        return _acceptors([self._graphs.full.graph], bigram.detach(), bigram.device)

    def decoding_fsa(self, device: torch.device | str = "cpu") -> "k2.Fsa":
        """H∘L∘G as a vector of one FSA. `word` indexes `lexicon.words` on a word's last token."""
        device = torch.device(device)
        if device not in self._decoding_fsas:
            graph = self._graphs.decoding(1.0).graph
            self._decoding_fsas[device] = _acceptors([graph], None, device, with_words=True)
        return self._decoding_fsas[device]


def _acceptors(
    graphs: list[Graph], bigram: Tensor | None, device: torch.device, with_words: bool = False
) -> "k2.Fsa":
    from snowfall_like.engines.k2.fsas import to_fsa_vec, with_weights

    fsas = with_weights(to_fsa_vec(graphs, device), None if bigram is None else bigram.flatten())
    if with_words:
        fsas.word = (fsas.aux_labels - 1).clamp(min=-1)
    del fsas.aux_labels
    return fsas
