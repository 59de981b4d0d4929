"""How likely each recognised word is to be right.

A word's posterior is the share of the lattice's probability on paths that hold the same word at
the same time. Paths differ by a frame here and there, so all arcs of the word within its time are
pooled. A lattice cannot doubt a word that has no rival in the graph, which is what a word outside
the vocabulary turns into; the network's own disagreement with the word's tokens covers that case.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from snowfall_like.decoding.fused_lattice import fused_lattice
from snowfall_like.decoding.recognizer_config import RecognizerConfig
from snowfall_like.decoding.word_times import Span
from snowfall_like.graphs.graph import Graph
from snowfall_like.lattices.word_lattice import Weights


def word_confidences(
    graph: Graph,
    log_probs: np.ndarray,
    tokens: np.ndarray,
    word_ids: Sequence[int],
    spans: Sequence[Span],
    frame_seconds: float,
    config: RecognizerConfig,
) -> list[float]:
    """For the words of a path through `log_probs` (T, V) that reads `tokens` (T,)."""
    max_active = max(min(config.max_active, config.confidence_max_active), config.min_active + 1)
    wide = dataclasses.replace(config, output_beam=config.confidence_beam, max_active=max_active)
    lattice = fused_lattice(graph, log_probs, wide).lattice
    scores = lattice.scores(Weights(config.lm_scale, config.word_penalty))
    posteriors, frames = _arc_posteriors(
        lattice.num_states, lattice.sources, lattice.targets, config.confidence_scale * scores
    )
    marked = lattice.words > 0
    posteriors, frames, words = posteriors[marked], frames[marked], lattice.words[marked]
    gaps = log_probs.max(axis=1) - log_probs[np.arange(len(log_probs)), tokens]
    slack = round(config.confidence_slack_seconds / frame_seconds)

    confidences = []
    for index, (word, span) in enumerate(zip(word_ids, spans, strict=True)):
        low, high = span.start - slack, span.end + slack
        posterior = posteriors[(words == word) & (frames >= low) & (frames < high)].sum()
        # Sounds that the path skips between two words count against both.
        first = max(low, spans[index - 1].end if index else 0)
        last = min(high, spans[index + 1].start if index + 1 < len(spans) else len(gaps))
        mismatch = gaps[first:last].sum() / len(span.tokens)
        discount = math.exp(-config.confidence_mismatch_weight * mismatch)
        confidences.append(min(float(posterior), 1.0) * discount)
    return confidences


@njit(cache=True, nogil=True)
def _arc_posteriors(
    num_states: int, sources: np.ndarray, targets: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each arc's posterior and frame, in a lattice that has one arc a frame."""
    forward, backward = np.full(num_states, -np.inf), np.full(num_states, -np.inf)
    forward[0] = backward[-1] = 0.0
    frames = np.zeros(num_states, np.int32)
    for arc in range(len(scores)):
        source, target = sources[arc], targets[arc]
        forward[target] = np.logaddexp(forward[target], forward[source] + scores[arc])
        frames[target] = frames[source] + 1
    for arc in range(len(scores) - 1, -1, -1):
        source, target = sources[arc], targets[arc]
        backward[source] = np.logaddexp(backward[source], scores[arc] + backward[target])
    return np.exp(forward[sources] + scores + backward[targets] - backward[0]), frames[sources]
