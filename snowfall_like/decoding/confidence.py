"""How likely each recognised word is to be right.

A word's posterior is the share of the lattice's probability on paths that hold the same word at
the same time. Paths differ by a frame here and there, so all arcs of the word within its time are
pooled. A lattice cannot doubt a word that has no rival in the graph, which is what a word outside
the vocabulary turns into; the network's own disagreement with the word's tokens covers that case.
"""

import math
from collections.abc import Sequence

import numpy as np

from snowfall_like.decoding.decode_config import DecodeConfig, SearchConfig
from snowfall_like.decoding.search import Search
from snowfall_like.decoding.word_times import Span
from snowfall_like.graphs.graph import Graph


def with_confidences(
    spans: Sequence[Span],
    word_ids: Sequence[int],
    log_probs: np.ndarray,
    tokens: np.ndarray,
    graph: Graph,
    frame_seconds: float,
    config: DecodeConfig,
) -> list[Span]:
    """For the words of a path through `log_probs` (T, V) that reads `tokens` (T,)."""
    max_active = max(min(config.max_active, config.confidence_max_active), config.min_active + 1)
    search_beam = max(config.beams[0], min(config.search_beam, config.confidence_beam))
    beams = search_beam, config.confidence_beam, config.min_active, max_active
    scale, penalty = config.trial("best-path").weights
    wide = SearchConfig(scale, penalty, *beams)
    lattice = Search(graph, wide).advance(log_probs).lattice()
    marked = lattice.words > 0
    posteriors = lattice.posteriors(config.confidence_scale)[marked]
    frames, words = lattice.frames[lattice.sources[marked]], lattice.words[marked]
    gaps = log_probs.max(axis=1) - log_probs[np.arange(len(log_probs)), tokens]
    slack = round(config.confidence_slack_seconds / frame_seconds)

    judged = []
    for index, span in enumerate(spans):
        low, high = span.start - slack, span.end + slack
        posterior = posteriors[(words == word_ids[index]) & (frames >= low) & (frames < high)].sum()
        # Sounds that the path skips between two words count against both.
        first = max(low, spans[index - 1].end if index else 0)
        last = min(high, spans[index + 1].start if index + 1 < len(spans) else len(gaps))
        mismatch = gaps[first:last].sum() / len(span.tokens)
        discount = math.exp(-config.confidence_mismatch_weight * mismatch)
        judged.append(span._replace(confidence=min(float(posterior), 1.0) * discount))
    return judged
