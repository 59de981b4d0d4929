"""A numerator for transcripts with errors: it may skip a word, or take speech that has no text.

The arcs are those of omni-temporal classification (Gao and others, 2023). Their penalties follow
from a model of the transcriber, who at each word substitutes, adds or omits one with a third of
`rate` each, and draws a wrong word from the token bigram. A word is therefore replaced only when
the audio clearly contradicts it, and an untrained network learns from the text as it stands.

Speech with no text is read by one more token, the filler. It stands for any token sequence, so its
score at a frame is the denominator's, and MMI has no gradient there.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines.paths import Engine, Graphs, Paths
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Expansion
from snowfall_like.lang.lexicon import Lexicon, transcript_words
from snowfall_like.objectives.bigram import Estimate
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.output import UsableBatch


def word_frames(frames: int, words: int) -> float:
    """The mean of the geometric distribution of a filler's length."""
    return max(frames / max(words, 1), 2.0)


def faulty_chain(
    lexicon: Lexicon, words: Sequence[str], frames: int, rate: float, bigram: Estimate
) -> TokenGraph:
    """The chain of `words` with a filler after each, and with the cells of P.

    A wrong word is spelt with the probabilities of `bigram`.
    """
    filler = size = len(lexicon.tokens)
    slip = math.log(rate / 3)
    speech = slip - math.log(word_frames(frames, len(words)))
    arcs: list[tuple[int, int, int, float, int]] = []
    rows = [0]  # each state's row of P; after a filler, a word begins as a sentence does

    def add_state(
        ways: list[tuple[int, float]], token: int, score: float
    ) -> list[tuple[int, float]]:
        for source, penalty in ways:
            cell = -1 if token == filler else rows[source] * size + token
            arcs.append((source, len(rows), token, score + penalty, cell))
        rows.append(0 if token == filler else token)
        return [(len(rows) - 1, 0.0)]

    # The ways to have dealt with the words so far, as (state, penalty): by reading or replacing
    # the last one, or by skipping it.
    read = [(0, 0.0), *add_state([(0, 0.0)], filler, speech)]
    skipped: list[tuple[int, float]] = []
    for word in words:
        variants, ends = lexicon.pronunciations(word), []
        for (first, *rest), log_prob in variants:
            ways = add_state(read + skipped, first, log_prob)
            for token in rest:
                ways = add_state(ways, token, 0.0)
            ends += ways
        # The unknown word may have no tokens. The filler then reads it, at no cost for a spelling.
        invented = sum(bigram[pair] for way in variants[:1] for pair in pairwise((0, *way.tokens)))
        replaced = [(state, invented) for state, _ in read]
        skipped = [(state, invented + slip) for state, _ in read]
        read = ends + add_state(ends + replaced, filler, speech)
    final_scores = np.full(len(rows), -np.inf)
    for state, penalty in read + skipped:
        final_scores[state] = penalty
    sources, destinations, tokens, scores, cells = map(np.array, zip(*arcs, strict=True))
    final_cells = np.array(rows) * size
    return TokenGraph(
        sources, destinations, tokens, scores, final_scores, cells=cells, final_cells=final_cells
    )


def tolerant_numerator(
    intersect: Engine,
    compiler: GraphCompiler,
    batch: UsableBatch,
    texts: Sequence[str],
    rate: float,
    with_bigram: Callable[[list[Graph | Expansion]], tuple[Graphs, Tensor]],
    denominator: Paths,
) -> Paths:
    """The texts' paths through the scores and a last column, the filler's.

    There a frame gets the score that the denominator expects, and an even share of its remainder.
    """
    scores, lexicon, sizes = batch.scores, compiler.lexicon, []
    graphs: list[Graph | Expansion] = []
    for text, length in zip(texts, batch.lengths, strict=True):
        words = transcript_words(lexicon, text)
        chain = faulty_chain(lexicon, words, length, rate, compiler.first_bigram)
        graphs.append(Expansion(compiler.topology, compiler.as_written(chain)))
        sizes.append((length, word_frames(length, len(words))))
    frames, mean = to_device(torch.tensor(sizes, dtype=scores.dtype), scores.device).T
    expected = (denominator.occupancy() * scores).sum(2)
    share = ((denominator.totals - expected.sum(1)) / frames).detach().nan_to_num(0.0, 0.0, 0.0)
    filler = expected + (share.to(scores.dtype) + torch.log1p(-1 / mean))[:, None]
    columns = torch.cat([scores, filler[..., None]], dim=2)
    return intersect(columns, batch.lengths, *with_bigram(graphs))


def weighted_gradient(scores: Tensor, occupancy: Tensor | None) -> Tensor:
    """`scores`, with each frame's gradient multiplied by its sum of `occupancy`, if given."""
    if occupancy is None:
        return scores
    return scores.detach() + occupancy.sum(2, keepdim=True) * (scores - scores.detach())
