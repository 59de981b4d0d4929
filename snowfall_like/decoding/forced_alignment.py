"""The best path through one known transcript, and whether that transcript fits the audio."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.best_path import BestPath, StreamingSearch
from snowfall_like.decoding.recognizer_config import RecognizerConfig
from snowfall_like.decoding.word_times import Span, word_spans
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang.lexicon import Lexicon, Pronunciation


def force_alignment(
    log_probs: Iterable[np.ndarray],
    words: Sequence[str],
    lexicon: Lexicon,
    topology: TopologyName,
    frame_seconds: float,
    config: RecognizerConfig,
) -> list[Span]:
    """Align `words` to blocks of (frames, tokens) scores, or say why they do not fit.

    A word without a pronunciation is spelt with one more token, the last id, that matches any
    sound at a small cost. The unknown word's own token is of no use: models hardly ever emit it.
    """
    if not words:
        raise InputError("the transcript has no words; give the words that are spoken")
    wildcard = len(lexicon.tokens)
    spellings = [
        (Pronunciation((wildcard,)),)
        if lexicon.resolve(word) == lexicon.unknown
        else lexicon.pronunciations(word)
        for word in words
    ]
    graph = transcript_graph(spellings, wildcard + 1, topology)
    search = StreamingSearch(
        graph,
        dataclasses.replace(
            config,
            lm_scale=1.0,
            search_beam=config.align_beam,
            min_active=config.align_min_active,
            max_active=max(config.max_active, config.align_min_active + 1),
        ),
    )
    blocks = [np.zeros((0, wildcard + 1), np.float32)]
    for block in log_probs:
        blocks.append(np.column_stack([block, block.max(axis=1) - config.unknown_word_cost]))
        search.advance(blocks[-1])
    scores, path = np.concatenate(blocks), search.best_path()
    if not path.complete:
        raise InputError(
            f"the transcript does not fit: only {len(path.words)} of its {len(words)} words have "
            f"room in the {len(scores) * frame_seconds:.1f} s of audio; check that they belong "
            "together"
        )
    mismatch, first, end = _worst_stretch(path, scores, config.mismatch_tokens)
    if mismatch > config.max_mismatch:
        raise InputError(
            f"the transcript does not fit the audio from {first * frame_seconds:.1f} s to "
            f"{end * frame_seconds:.1f} s (mismatch {mismatch:.1f} a token, over the limit of "
            f"{config.max_mismatch:g}); correct it, or raise --max-mismatch"
        )
    return word_spans(path, words, [[each.tokens for each in options] for options in spellings])


def transcript_graph(
    spellings: Sequence[Sequence[Pronunciation]], num_tokens: int, topology: TopologyName
) -> Graph:
    """The CTC paths through words with these pronunciations. Word ids count the words from 1."""
    arcs: list[tuple[int, int, int, float, int]] = []
    between, nodes = 0, 1
    for number, options in enumerate(spellings, 1):
        before, between, nodes = between, nodes, nodes + 1
        for tokens, log_prob in options:
            source = before
            for token in tokens[:-1]:
                arcs.append((source, nodes, token, 0.0, 0))
                source, nodes = nodes, nodes + 1
            arcs.append((source, between, tokens[-1], log_prob, number))
    sources, targets, labels, weights, words = map(np.array, zip(*arcs, strict=True))
    final = np.where(np.arange(nodes) == between, 0.0, -np.inf)
    scores = weights.astype(np.float32), final.astype(np.float32)
    graph = Topology(topology).expand(TokenGraph(sources, targets, labels, *scores, words))
    return dataclasses.replace(graph, num_tokens=num_tokens)


def _worst_stretch(path: BestPath, scores: np.ndarray, size: int) -> tuple[float, int, int]:
    """The highest mismatch a token over any `size` tokens, and that stretch's first and end frame.

    A token here is one that the path or the network itself begins, so that missing words count as
    much as spare ones. A whole-file average would hide a missing paragraph in a long recording.
    """
    heard = scores.argmax(axis=1)
    begun = np.cumsum((heard != 0) & (np.diff(heard, prepend=0) != 0))
    forced = np.cumsum(path.onsets)
    gaps = scores.max(axis=1) - scores[np.arange(len(scores)), path.tokens]
    gaps[path.tokens == scores.shape[1] - 1] = 0
    begun, forced, cost = (np.append(0, sums) for sums in (begun, forced, gaps.cumsum(dtype=float)))
    # From each frame to where either count has grown by `size`; the whole, if it never does.
    ends = np.minimum(*(np.searchsorted(count, count + size) for count in (begun, forced)))
    ends[0] = min(ends[0], len(scores))
    firsts = np.flatnonzero(ends <= len(scores))
    ends = ends[firsts]
    tokens = np.maximum(begun[ends] - begun[firsts], forced[ends] - forced[firsts])
    mismatches = (cost[ends] - cost[firsts]) / np.maximum(tokens, 1)
    worst = mismatches.argmax()
    return float(mismatches[worst]), int(firsts[worst]), int(ends[worst])
