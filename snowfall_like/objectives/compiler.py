"""`GraphCompiler`: every graph that the loss intersects, as arrays from which all engines work."""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.engines.intersect import check_graph
from snowfall_like.engines.paths import BATCHES_AHEAD, IMPOSSIBLE
from snowfall_like.graphs.bigram import Sequences
from snowfall_like.graphs.composition import Restriction
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import check_can_end
from snowfall_like.graphs.token_graph import (
    TokenGraph,
    bigram_among,
    bigram_graph,
    with_optional_last,
)
from snowfall_like.graphs.topology import (
    Expansion,
    Topology,
    TopologyName,
    as_graph,
    check_token_graph,
)
from snowfall_like.lang.lexicon import Lexicon, transcript_words
from snowfall_like.lang.open_vocabulary import SPELT
from snowfall_like.lang.token_table import TokenTable
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.objectives.bigram import DENSE_TOKENS, Estimate
from snowfall_like.objectives.competitors import LM_NGRAMS, PrunedLm, Unigram, scaled

if TYPE_CHECKING:
    import k2

logger = logging.getLogger(__name__)
_MANY_UNKNOWN = 0.2
_Edges = tuple[int, ...]  # the first, or the last, token of each of a word's pronunciations


class GraphCompiler:
    """Builds the loss's graphs: numerators H∘P∘L∘text, the denominator H∘P, and H∘L∘G.

    Args:
        lexicon: a `Lexicon`, which is L.
        transcripts: the training texts. They are read once, to start the token bigram P and to
            count the word unigram G.
        topology: "standard", "modified" or a `Topology`, which is H.
        lm: an ARPA file, to be G in place of the unigram.
        lm_ngrams: how many n-grams of `lm` to keep beyond its unigrams. At 0, `lm` is not used.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        transcripts: Iterable[str],
        topology: TopologyName | Topology = "standard",
        *,
        lm: StrPath | NgramModel | None = None,
        lm_ngrams: int = LM_NGRAMS,
    ) -> None:
        if isinstance(transcripts, str):
            raise InputError("transcripts must be a list of texts, not one text")
        if lm_ngrams < 0:
            raise InputError(f"lm_ngrams cannot be negative, and is {lm_ngrams}")
        self.lexicon, self._size = lexicon, len(lexicon.tokens)
        self.topology = topology if isinstance(topology, Topology) else Topology(topology)
        if not self.topology.ctc:
            self._check_token_order("a topology of your own")
        self.width = self.topology.columns(self._size)  # of the network's output
        self._separator = _closing_separator(lexicon)
        self.first_bigram, words, sentences = _count(lexicon, transcripts, self._separator)
        self.grammar: Unigram | PrunedLm = Unigram(lexicon, words, sentences)
        if lm is not None and lm_ngrams:
            model = lm if isinstance(lm, NgramModel) else read_arpa(lm)
            self.grammar = PrunedLm(lexicon, model, sorted(words), lm_ngrams)
        self.own_weights: Tensor | None = None  # the scores of a user's denominator
        self._ahead: dict[tuple[str, ...], list[Graph | Expansion]] = {}
        self._own_decoding: Graph | TokenGraph | None = None
        self._decoding: dict[float, Graph | Expansion] = {}
        self._decoding_fsas: dict[torch.device, k2.Fsa] = {}
        [self._unknown_id], self._warned = lexicon.word_ids(lexicon.unknown), False
        self._words_read = self._words_unknown = 0

    def __init_subclass__(cls) -> None:
        for name in "numerator_fsa", "denominator_fsa", "decoding_fsa":
            if name in vars(cls):
                raise InputError(
                    f"the loss does not call {name}; give it `Graph.from_k2(fsa)` as "
                    "denominator=, decoding= or numerators="
                )

    def with_graphs(
        self, denominator: Graph | TokenGraph | None, decoding: Graph | TokenGraph | None
    ) -> "GraphCompiler":
        """A copy with a user's graphs, where given, in the place of P and of L∘G."""
        other = copy.copy(self) if denominator or decoding else self
        if denominator:
            graph, other.own_weights = _scores_as_weights(self._checked(denominator))
            other._denominator, other._ahead = self._over_frames(graph), {}
            other._restriction = Restriction(graph, by_onset=self.topology.ctc == "modified")
        if decoding:
            other._own_decoding = self._checked(decoding)
            other._decoding, other._decoding_fsas = {}, {}
        return other

    def weights(self, bigram: Tensor) -> Tensor:
        """What the numerators' and denominators' cells index: the flat (V, V) `bigram` P."""
        if self.own_weights is None:
            return bigram.flatten()
        self.own_weights = to_device(self.own_weights, bigram.device)
        return self.own_weights

    def numerators(self, texts: Sequence[str], ahead: bool = False) -> list[Graph | Expansion]:
        """For each text, every alignment of its pronunciations, with the denominator's scores.

        Those that a loader's thread builds `ahead` are kept for the next call with these texts.
        """
        if not ahead and (graphs := self._ahead.pop(tuple(texts), None)) is not None:
            return graphs
        sentences = [self.lexicon.word_ids(text) for text in texts]
        self._warn_of_unknown_words(texts, sentences)
        # A chain comes with the cells of P.
        finish = self._over_frames if self.own_weights is None else self._within_denominator
        graphs = [finish(self.as_written(self.lexicon.chain(ids))) for ids in sentences]
        if ahead:
            self._ahead[tuple(texts)] = graphs
            for old in list(self._ahead)[:-BATCHES_AHEAD]:
                self._ahead.pop(old, None)
        return graphs

    def as_written(self, graph: TokenGraph) -> TokenGraph:
        """Tokenizers write `|` between words, where a lexicon has it after the last one too."""
        return with_optional_last(graph, self._separator) if self._separator else graph

    def sequences(self, texts: Sequence[str]) -> Sequences:
        """CTC's numerators: each text as a tokenizer writes it, with its words' first spellings."""
        lexicon, spelt, scores = self.lexicon, [], []
        for text in texts:
            words = [lexicon.pronunciations(word) for word in transcript_words(lexicon, text)]
            tokens = [token for ways in words if ways for token in ways[0].tokens]
            spelt.append(tokens[:-1] if tokens[-1:] == [self._separator] else tokens)
            scores.append(0.0 if all(words) else IMPOSSIBLE)
        lengths = np.array([len(tokens) for tokens in spelt], np.int32)
        padded = np.zeros((len(spelt), lengths.max()), np.int32)
        for row, tokens in zip(padded, spelt, strict=True):
            row[: len(tokens)] = tokens
        return Sequences(Topology(), padded, lengths, np.array(scores))

    def own_numerators(self, graphs: Sequence[Graph | TokenGraph]) -> list[Graph | Expansion]:
        """A `TokenGraph` is treated as a text is. A `Graph` keeps its own scores."""
        return [
            replace(graph, cells=None, final_cells=None)
            if isinstance(graph, Graph)
            else self._within_denominator(graph)
            for graph in map(self._checked, graphs)
        ]

    def denominators(
        self, numerators: Sequence[Graph | Expansion], pruned: bool
    ) -> list[Graph | Expansion]:
        """One for each numerator. A `pruned` P has the transcripts' pairs and the numerator's."""
        if not pruned or self.own_weights is not None:
            return [self._denominator] * len(numerators)
        return [
            self._denominator if isinstance(graph, Graph) else self._with_pairs(graph.token_graph)
            for graph in numerators
        ]

    def decoding(self, lm_scale: float) -> Graph | Expansion:
        """H∘L∘G, with G's scores multiplied by `lm_scale`."""
        if lm_scale not in self._decoding:
            own = self._own_decoding
            graph = scaled(own, lm_scale) if own else self.as_written(self.grammar.graph(lm_scale))
            self._decoding[lm_scale] = self._over_frames(graph)
        return self._decoding[lm_scale]

    def numerator_fsa(self, texts: Sequence[str], bigram: Tensor | None = None) -> "k2.Fsa":
        """A k2 FSA for each of `texts`, with a gradient to the (V, V) log-probabilities `bigram`.

        Without `bigram`, P is left out. As in the next two, labels are tokens with 0 for the blank,
        and `phones` has the token that an arc begins.
        """
        device = torch.device("cpu") if bigram is None else bigram.device
        weights = None if bigram is None else self.weights(bigram)
        return _acceptors(self.numerators(texts), weights, device)

    def denominator_fsa(self, bigram: Tensor) -> "k2.Fsa":
        """H∘P as a vector of one FSA, on the device of the (V, V) `bigram`, with no gradient."""
        return _acceptors([self._denominator], self.weights(bigram).detach(), bigram.device)

    def decoding_fsa(self, device: torch.device | str = "cpu") -> "k2.Fsa":
        """H∘L∘G as a vector of one FSA on `device`. Its `word` indexes `lexicon.words`."""
        device = torch.device(device)
        if device not in self._decoding_fsas:
            self._decoding_fsas[device] = _acceptors([self.decoding(1.0)], None, device, True)
        return self._decoding_fsas[device]

    @cached_property
    def _all_pairs(self) -> TokenGraph:
        return bigram_graph(np.ones((self._size, self._size), bool))

    @cached_property
    def _denominator(self) -> Graph | Expansion:
        return Expansion(self.topology, self._all_pairs)

    @cached_property
    def _restriction(self) -> Restriction:
        return Restriction(self._all_pairs, by_onset=False)

    @cached_property
    def _seen_pairs(self) -> tuple[np.ndarray, Expansion]:
        """The pairs in the transcripts, and H∘P with those. Any token may start or end a text."""
        seen = np.zeros((self._size, self._size), bool)
        seen.ravel()[self.first_bigram.pairs] = True
        seen[0, :] = seen[:, 0] = True
        return seen.ravel(), Expansion(self.topology, bigram_graph(seen))

    def _with_pairs(self, numerator: TokenGraph) -> Expansion:
        seen, graph = self._seen_pairs
        if seen[numerator.cells].all():
            return graph
        allowed = seen.copy()
        allowed[numerator.cells] = True
        return Expansion(self.topology, bigram_graph(allowed.reshape(self._size, self._size)))

    def _within_denominator(self, graph: TokenGraph) -> Graph | Expansion:
        if self.own_weights is None and self._size > DENSE_TOKENS:
            pairs = Restriction(bigram_among(graph.tokens, self._size), by_onset=False)
            return Expansion(self.topology, pairs(graph))
        if isinstance(self._denominator, Graph):
            return self._restriction(self.topology.expand(graph))
        return Expansion(self.topology, self._restriction(graph))

    def _over_frames(self, graph: Graph | TokenGraph) -> Graph | Expansion:
        return graph if isinstance(graph, Graph) else Expansion(self.topology, graph)

    def _checked(self, graph: Graph | TokenGraph) -> Graph | TokenGraph:
        if not isinstance(graph, TokenGraph):
            check_graph(graph, self.width)
            self._check_token_order("a Graph, as opposed to a TokenGraph,")
            return graph
        check_token_graph(graph)
        if (token := graph.tokens.max(initial=0)) >= self._size:
            message = f"the graph has token {token}, and the lexicon has {self._size} tokens"
            raise InputError(message)
        check_can_end(graph.final_scores)
        return graph

    def _check_token_order(self, what: str) -> None:
        if self.lexicon.columns:
            raise InputError(
                f"{what} needs the network's columns in the order of the tokens; give the loss "
                "`log_probs[..., lexicon.columns]`, and the compiler `lexicon.with_columns(None)`"
            )

    def _warn_of_unknown_words(self, texts: Sequence[str], sentences: list[list[int]]) -> None:
        counts = [ids.count(self._unknown_id) for ids in sentences]
        self._words_read += sum(map(len, sentences))
        self._words_unknown += sum(counts)
        if self._words_unknown > _MANY_UNKNOWN * self._words_read and not self._warned:
            self._warned = True
            logger.warning(
                "%d of the %d words given to the loss are not in the lexicon, and are read as %s; "
                "for example in %r",
                *(self._words_unknown, self._words_read, self.lexicon.unknown),
                texts[int(np.argmax(counts))][:80],
            )


def _closing_separator(lexicon: Lexicon) -> int:
    """The token that stands between words, if every word's spelling ends with it. Else 0."""
    separator = TokenTable.in_order(lexicon.tokens).separator
    words = (word for word in lexicon.words if word not in (lexicon.unknown, SPELT))
    lasts = (spoken.tokens[-1] for word in words for spoken in lexicon.pronunciations(word))
    return separator if all(last == separator for last in lasts) else 0


def _count(
    lexicon: Lexicon, transcripts: Iterable[str], separator: int
) -> tuple[Estimate, Counter[int], int]:
    """P, the counts of word ids, and the number of texts."""
    closing: Counter[int] = Counter()
    words: Counter[int] = Counter()
    joins: Counter[tuple[_Edges, _Edges]] = Counter()
    edges: dict[int, tuple[_Edges, _Edges]] = {-1: ((0,), (0,))}
    spellings, sentences = {}, 0
    for text in transcripts:
        ids = lexicon.word_ids(text)
        for word in set(ids).difference(edges):
            spellings[word] = own = [
                p.tokens for p in lexicon.pronunciations(lexicon.words[word - 1])
            ]
            edges[word] = tuple(s[0] for s in own), tuple(s[-1] for s in own)
        words.update(ids)
        closing.update(ids[-1:])
        joins.update((edges[a][1], edges[b][0]) for a, b in pairwise([-1, *ids, -1]))
        sentences += 1

    # A word's pronunciations share its count.
    pairs: defaultdict[tuple[int, ...], float] = defaultdict(float)
    for (lasts, firsts), count in joins.items():
        for pair in product(lasts, firsts):
            pairs[pair] += count / (len(lasts) * len(firsts))
    for word, count in words.items():
        for spelling in spellings[word]:
            for pair in pairwise(spelling):
                pairs[pair] += count / len(spellings[word])
            if len(spelling) > 1 and spelling[-1] == separator and closing[word]:
                # A text ends with its separator or without, and each way counts for half.
                half = closing[word] / len(spellings[word]) / 2
                pairs[spelling[-2], 0] += half
                pairs[spelling[-2:]] -= half
                pairs[separator, 0] -= half
    size, rising = len(lexicon.tokens), sorted(pairs)
    keys = np.array([first * size + second for first, second in rising], np.int64)
    return Estimate.of(keys, np.array([pairs[pair] for pair in rising]), size), words, sentences


def _scores_as_weights(graph: Graph | TokenGraph) -> tuple[Graph | TokenGraph, Tensor]:
    """`graph` with a cell in the place of each score, so that the scores are used as P's are."""
    scores = np.concatenate([graph.scores, graph.final_scores])
    barred, arcs = scores == -np.inf, len(graph.scores)
    rest, cells = np.where(barred, -np.inf, 0).astype(np.float32), np.arange(len(scores))
    graph = replace(graph, scores=rest[:arcs], final_scores=rest[arcs:])
    graph = replace(graph, cells=cells[:arcs], final_cells=cells[arcs:])
    return graph, torch.tensor(np.where(barred, 0, scores))


def _acceptors(
    graphs: Sequence[Graph | Expansion],
    weights: Tensor | None,
    device: torch.device,
    with_words: bool = False,
) -> "k2.Fsa":
    from snowfall_like.engines.k2.intersection import to_fsa_vec, with_weights

    fsas = with_weights(to_fsa_vec(list(map(as_graph, graphs)), device), weights)
    if with_words:
        fsas.word = (fsas.aux_labels - 1).clamp(min=-1)
    del fsas.aux_labels
    return fsas
