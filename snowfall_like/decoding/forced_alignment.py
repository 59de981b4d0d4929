"""The best path through one known transcript, and whether that transcript fits the audio."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.decoding.decode_config import AlignConfig, SearchConfig
from snowfall_like.decoding.search import BestPath, Search
from snowfall_like.decoding.text_words import TextWord, text_words
from snowfall_like.decoding.wildcards import (
    COLUMNS,
    Arc,
    as_one_token,
    could_be,
    heard_columns,
    wildcard_arcs,
)
from snowfall_like.decoding.word_times import Span, with_posteriors, word_spans
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Topology
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import Pronunciation
from snowfall_like.lang.open_vocabulary import spell_out

# The ways to say each word of a sentence.
Spellings = Sequence[Sequence[Pronunciation]]
_CHANCE = 2.0
# A weak model mishears a right text near its tokens. Speech far from them all is not in the text.
_NEAR_SECONDS, _FAR_WEIGHT = 0.4, 2.0


def force_alignment(
    log_probs: Iterable[np.ndarray],
    text: str,
    lang: Lang,
    frame_seconds: float,
    config: AlignConfig,
) -> list[Span]:
    """Align `text` to blocks of (frames, tokens) scores, or say why it does not fit."""
    words = text_words(text, lang)
    network = np.concatenate([*log_probs])
    heard = heard_columns(network, lang.separator, frame_seconds)
    scores = np.column_stack([network, heard - config.unknown_word_cost])
    spellings, wildcards = [word.spellings for word in words], wildcard_arcs(words, lang)
    path = best_alignment(scores, spellings, lang, config, more_arcs=wildcards)
    if not path.complete and wildcards:
        # Where the model is poor, to stay in a wildcard costs less than to follow the text, and
        # the beam may lose the right path for good.
        scores[:, -COLUMNS:] -= config.gap_token_cost
        path = best_alignment(scores, spellings, lang, config, more_arcs=wildcards)
    if not path.complete:
        raise InputError(
            f"the transcript does not fit: only {len(path.words)} of its {len(words)} words have "
            f"room in the {len(scores) * frame_seconds:.1f} s of audio; check that they belong "
            "together, or use --loose"
        )
    scores[:, -COLUMNS:] = heard
    weights = _frame_weights(path, lang.separator, round(_NEAR_SECONDS / frame_seconds))
    mismatch, first, end = _worst_stretch(path, scores, weights, config.mismatch_tokens)
    if mismatch > config.max_mismatch:
        raise InputError(
            f"the transcript does not fit the audio from {first * frame_seconds:.1f} s to "
            f"{end * frame_seconds:.1f} s (mismatch {mismatch:.1f} a token, over the limit of "
            f"{config.max_mismatch:g}); correct it, use --loose, or raise --max-mismatch"
        )
    spans, possible = text_spans(path, words, network, lang, frame_seconds)
    for word, span, is_possible in zip(words, spans, possible, strict=True):
        if not is_possible:
            raise InputError(
                f"the transcript does not fit the audio from {span.start * frame_seconds:.1f} s to "
                f"{span.end * frame_seconds:.1f} s, where there is more or less speech than "
                f"{word.word!r} can be; write out what is said there, or use --loose"
            )
    return spans


def text_spans(
    path: BestPath,
    words: Sequence[TextWord],
    log_probs: np.ndarray,
    lang: Lang,
    frame_seconds: float,
) -> tuple[list[Span], list[bool]]:
    """The spans of the path's `words`, and whether each could be that word."""
    names, width = [word.word for word in words], log_probs.shape[1]
    spans, possible = word_spans(path, names, lang), []
    for place, (word, span) in enumerate(zip(words, spans, strict=True)):
        is_wild = bool(word.letters) and span.tokens[0] >= width
        kept = could_be(word, span, log_probs, lang, frame_seconds) if is_wild else span
        possible.append(kept is not None)
        if is_wild:
            as_one_token(path, place, span, kept or span, width)
    spans = with_posteriors(word_spans(path, names, lang), path, log_probs, scored=True)
    pairs = zip(spans, words, strict=True)
    return [span._replace(written=word.written, line=word.line) for span, word in pairs], possible


def best_alignment(
    log_probs: np.ndarray,
    spellings: Spellings,
    lang: Lang,
    config: AlignConfig,
    spelt: Sequence[int] = (),
    more_arcs: Iterable[Arc] = (),
) -> BestPath:
    """The best path through these words, whose ids count them from 1.

    Those whose ids are in `spelt` may have any spelling.
    """
    tokens = transcript_graph(spellings, lang.separator, more_arcs)
    if spelt:
        tokens = spell_out(tokens, spelt, lang.tokens, lang.separator, heard=log_probs)
    graph = dataclasses.replace(
        Topology(lang.topology).expand(tokens), num_tokens=log_probs.shape[1]
    )
    active = config.align_min_active, max(config.max_active, config.align_min_active + 1)
    beams = SearchConfig(1.0, config.word_penalty, config.align_beam, config.output_beam, *active)
    return Search(graph, beams).advance(log_probs).best_path()


def transcript_graph(spellings: Spellings, separator: int, more_arcs: Iterable[Arc]) -> TokenGraph:
    """Word after word, by any of its pronunciations, with any number of separators around each."""
    arcs = list(more_arcs)
    nodes = 1 + max([len(spellings), *(target for _, target, *_ in arcs)])
    for number, options in enumerate(spellings, 1):
        for spelling, log_prob in options:
            source, tokens = number - 1, [t for t in spelling if t != separator]
            for token in tokens[:-1]:
                arcs.append((source, nodes, token, 0.0, 0))
                source, nodes = nodes, nodes + 1
            arcs.append((source, number, tokens[-1], log_prob, number))
    arcs += [(node, node, separator, 0.0, 0) for node in range(len(spellings) + 1) if separator]
    sources, targets, labels, scores, words = map(np.array, zip(*arcs, strict=True))
    final = np.where(np.arange(nodes) == len(spellings), 0.0, -np.inf).astype(np.float32)
    return TokenGraph(sources, targets, labels, scores.astype(np.float32), final, words)


def _frame_weights(path: BestPath, separator: int, reach: int) -> np.ndarray:
    sounds = (path.tokens != 0) & (path.tokens != separator)
    near = np.convolve(np.append(sounds, False), np.ones(2 * reach + 1))[reach:][: len(sounds)]
    return np.where(near > 0, 1.0, _FAR_WEIGHT)


def _worst_stretch(
    path: BestPath, scores: np.ndarray, weights: np.ndarray, size: int
) -> tuple[float, int, int]:
    """The highest mismatch a token over any `size` tokens, and that stretch's first and end frame.

    A token here is one that the path or the network itself begins, so that missing words count as
    much as spare ones. A whole-file average would hide a missing paragraph in a long recording.
    A mean over n tokens varies by chance in step with 1 / √n, so a short stretch is given room.
    """
    heard = scores.argmax(axis=1)
    begun = np.cumsum((heard != 0) & (np.diff(heard, prepend=0) != 0))
    forced = np.cumsum(path.onsets)
    gaps = weights * (scores.max(axis=1) - scores[np.arange(len(scores)), path.tokens])
    begun, forced, cost = (np.append(0, sums) for sums in (begun, forced, gaps.cumsum(dtype=float)))
    # From each frame to where either count has grown by `size`; the whole, if it never does.
    ends = np.minimum(*(np.searchsorted(count, count + size) for count in (begun, forced)))
    ends[0] = min(ends[0], len(scores))
    firsts = np.flatnonzero(ends <= len(scores))
    ends = ends[firsts]
    tokens = np.maximum(begun[ends] - begun[firsts], forced[ends] - forced[firsts])
    mismatches = (cost[ends] - cost[firsts]) / np.maximum(tokens + _CHANCE * np.sqrt(tokens), 1)
    worst = mismatches.argmax()
    return float(mismatches[worst]), int(firsts[worst]), int(ends[worst])
