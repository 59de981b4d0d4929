"""The numerator, denominator and decoding graphs of the training objective."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise, product
from typing import TYPE_CHECKING, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.graphs.chain import Chain, PackedLexicon
from snowfall_like.graphs.topology import (
    FrameGraph,
    TokenGraph,
    Topology,
    expand,
    for_pruning,
    to_fsa,
)
from snowfall_like.graphs.unigram import word_loop
from snowfall_like.kernels.pruned import PrunedGraph
from snowfall_like.lang.lexicon import Lexicon

if TYPE_CHECKING:
    import k2


class DecodingGraph(NamedTuple):
    frames: FrameGraph
    pruned: PrunedGraph
    words: np.ndarray  # the word id on each arc of L∘G


class GraphSource:
    """The graphs as arrays, from which both engines work. What never changes is built once."""

    def __init__(self, lexicon: Lexicon, transcripts: Iterable[str], topology: Topology) -> None:
        self.lexicon, self.topology = lexicon, topology
        self.size = len(lexicon.tokens)
        self.packed = PackedLexicon(lexicon)
        words: Counter[int] = Counter()
        joins: Counter[tuple[tuple[int, ...], tuple[int, ...]]] = Counter()
        edges: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {-1: ((0,), (0,))}
        sentences = 0
        for text in transcripts:
            ids = self.packed.word_ids(text)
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

        # With no training words, G is flat over the lexicon.
        counts = np.zeros(len(lexicon.words)) if words else np.ones(len(lexicon.words))
        counts[list(words)] = list(words.values())
        total = counts.sum() + max(sentences, 1)
        with np.errstate(divide="ignore"):
            self.word_log_probs = np.log(counts / total)
        self.log_end = float(np.log(max(sentences, 1) / total))
        self._decoding: dict[float, DecodingGraph] = {}

    def _spellings(self, word: int) -> list[tuple[int, ...]]:
        return [tokens for tokens, _ in self.lexicon.pronunciations(self.lexicon.words[word])]

    @cached_property
    def seen_pairs(self) -> np.ndarray:
        """(V, V) mask of the pairs in the transcripts. Any token may start or end an utterance."""
        seen = self.pair_counts > 0
        seen[0, :] = seen[:, 0] = True
        return seen

    def denominator(self, pruned: bool) -> tuple[FrameGraph, tuple[np.ndarray, np.ndarray]]:
        """H∘P without its scores, and the bigram cells of P's arcs and ends."""
        allowed = self.seen_pairs if pruned else np.ones((self.size, self.size), bool)
        source, column = np.nonzero(allowed[:, 1:])
        token = column + 1
        graph = TokenGraph(source, token, token, np.zeros(len(token)), np.zeros(self.size))
        return expand(graph, self.topology), (
            source * self.size + token,
            np.arange(self.size) * self.size,
        )

    def decoding(self, lm_scale: float) -> DecodingGraph:
        """H∘L∘G with G's scores scaled."""
        if lm_scale not in self._decoding:
            graph, words = word_loop(
                self.lexicon, lm_scale * self.word_log_probs, lm_scale * self.log_end
            )
            frames = expand(graph, self.topology)
            pruned = for_pruning(frames, self.topology)
            self._decoding[lm_scale] = DecodingGraph(frames, pruned, words)
        return self._decoding[lm_scale]


class FsaSource:
    """The same graphs for k2. The constant ones are kept on each device that asked for them."""

    def __init__(self, graphs: GraphSource) -> None:
        self._graphs = graphs
        self._kept: dict[tuple[object, ...], k2.Fsa] = {}

    def numerator(self, chains: Sequence[Chain], bigram: Tensor) -> "k2.Fsa":
        from snowfall_like.k2_engine.loading import k2

        fsas = []
        for chain in chains:
            cells = (chain.cell[: len(chain.source)], chain.cell[len(chain.source) :])
            fsas.append(to_fsa(expand(chain.token_graph(), self._graphs.topology), cell=cells))
        return _with_bigram(k2.create_fsa_vec(fsas).to(bigram.device), bigram)

    def denominator(self, bigram: Tensor, pruned: bool) -> "k2.Fsa":
        from snowfall_like.k2_engine.loading import k2

        key = ("denominator", pruned, bigram.device)
        if key not in self._kept:
            graph, cells = self._graphs.denominator(pruned)
            self._kept[key] = k2.create_fsa_vec([to_fsa(graph, cell=cells)]).to(bigram.device)
        return _with_bigram(self._kept[key].clone(), bigram.detach())

    def decoding(self, lm_scale: float, device: torch.device) -> "k2.Fsa":
        from snowfall_like.k2_engine.loading import k2

        key = ("decoding", lm_scale, device)
        if key not in self._kept:
            graph, _, words = self._graphs.decoding(lm_scale)
            fsa = to_fsa(graph, word=(words, np.full(len(graph.node), -1)))
            self._kept[key] = k2.create_fsa_vec([fsa]).to(device)
        return self._kept[key]


def _with_bigram(fsa: "k2.Fsa", bigram: Tensor) -> "k2.Fsa":
    # Blanks and repeats have cell -1, which reads the appended zero.
    scores = torch.cat([bigram.flatten(), bigram.new_zeros(1)]).float()
    fsa.scores = fsa.scores + scores[fsa.cell.long()]
    del fsa.cell
    return fsa


class GraphCompiler:
    """Builds the objective's graphs from a lexicon and the training transcripts.

    The transcripts, which are read once, give the unigram G and the first values of the bigram P.
    The FSAs read tokens, 0 being blank, and carry `phones`: the token on the arc that begins it.
    Where a method takes `bigram`, that is P as (V, V) log-probabilities, and the result is on its
    device.
    """

    def __init__(
        self, lexicon: Lexicon, transcripts: Iterable[str], topology: Topology = "standard"
    ) -> None:
        if topology not in get_args(Topology):
            raise InputError(
                f"unknown topology {topology!r}; {suggest(topology, get_args(Topology))}"
            )
        if isinstance(transcripts, str):
            raise InputError("transcripts must be a list of texts, not one text")
        self.lexicon = lexicon
        self._graphs = GraphSource(lexicon, transcripts, topology)
        self._fsas = FsaSource(self._graphs)

    def numerator_fsa(self, texts: Sequence[str], bigram: Tensor | None = None) -> "k2.Fsa":
        """H∘P∘L∘text for each text, with a gradient to `bigram`. Without one, P is left out."""
        packed, size = self._graphs.packed, self._graphs.size
        chains = [packed.chain(packed.word_ids(text)) for text in texts]
        return self._fsas.numerator(chains, torch.zeros(size, size) if bigram is None else bigram)

    def denominator_fsa(self, bigram: Tensor) -> "k2.Fsa":
        """H∘P as a vector of one FSA, with no gradient to `bigram`."""
        return self._fsas.denominator(bigram, pruned=False)

    def decoding_fsa(self, device: torch.device | str = "cpu") -> "k2.Fsa":
        """H∘L∘G as a vector of one FSA. `word` indexes `lexicon.words` on a word's last token."""
        return self._fsas.decoding(1.0, torch.device(device))
