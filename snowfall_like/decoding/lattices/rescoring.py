"""Replacing the first pass's LM score in a lattice by a larger n-gram model's."""

import logging
from collections.abc import Sequence

import numpy as np

from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.kernels.search.lm_expansion import NEW_WORD, GrammarArrays, NgramArrays, expand
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lm.ngram_model import NgramModel

logger = logging.getLogger(__name__)

# numba compiles once for each length of tuple, so all the usual orders are padded to one.
_PADDED_ORDER = 6


class Rescorer:
    """Adds multiples of two LMs' scores to each path, and so leaves the rest of its score alone.

    `grammar` is the first pass's G over `grammar_words`, before any new word or boost. `words`
    names the lattices' ids, and any higher one is a new word. Without a `model`, the second
    LM scores 0.
    """

    def __init__(
        self,
        words: Sequence[str],
        grammar: Grammar,
        grammar_words: Sequence[str],
        model: NgramModel | None,
    ) -> None:
        ids = {word: index for index, word in enumerate(grammar_words)}
        word_ids = np.array([ids.get(word, 0) for word in words], np.int64)
        keys = grammar.sources.astype(np.int64) * len(grammar_words) + grammar.words
        order = np.argsort(keys, kind="stable")
        self._grammar = GrammarArrays(
            grammar.start,
            len(grammar_words),
            keys[order],
            grammar.destinations[order],
            grammar.scores[order],
            grammar.backoff_states,
            grammar.backoff_scores,
            grammar.final_scores,
            word_ids,
        )
        self._ngrams = _ngram_arrays(model, words, is_new=word_ids == 0)

    def add_scores(
        self, lattice: Lattice, factors: tuple[float, float], beam: float, max_histories: int
    ) -> Lattice:
        """Add `factors` times (G's score, the model's score); (-1, 1) swaps one for the other.

        `beam` and `max_histories` choose which histories and paths to keep.
        """
        order = np.argsort(lattice.targets, kind="stable")
        columns = lattice.sources, lattice.targets, lattice.words, lattice.arcs.scores
        grammar, ngrams = self._grammar, self._ngrams
        if (new := lattice.words.max() + 1 - len(grammar.word_ids)) > 0:
            grammar = grammar._replace(word_ids=np.pad(grammar.word_ids, (0, new)))
            ngrams = ngrams._replace(word_ids=np.append(ngrams.word_ids, [NEW_WORD] * new))
        rows = expand(
            tuple(column[order] for column in columns),  # type: ignore[arg-type]
            grammar,
            ngrams,
            (float(factors[0]), float(factors[1])),
            (float(lattice.weights.lm_scale), float(beam), max_histories),
        )
        sources, targets, places = rows[:, :3].T.astype(np.int64)
        origins, frames = order[places], np.zeros(targets[-1] + 1)
        frames[targets] = lattice.frames[lattice.targets[origins]]
        scores = lattice.acoustic[origins], lattice.graph[origins] + rows[:, 3]
        expanded = lattice.with_arcs(frames, sources, targets, lattice.words[origins], *scores)
        return expanded.pruned(beam)


def _ngram_arrays(
    model: NgramModel | None, words: Sequence[str], is_new: np.ndarray
) -> NgramArrays:
    levels = [] if model is None else model.levels
    padding = max(0, _PADDED_ORDER - len(levels))
    keys, log_probs, backoffs = (
        (
            *(np.require(level[part], kind, ["C", "W"]) for level in levels),
            *[np.zeros(0, kind)] * padding,
        )
        for part, kind in enumerate((np.int64, np.float32, np.float32))
    )
    if model is None:
        return NgramArrays(1, -1, -1, 0.0, keys, log_probs, backoffs, np.full(len(words), -1))
    model.check_shares_words(words[1:])
    absent = [word for word, new in zip(words, is_new, strict=True) if not (new or word in model)]
    if absent:
        logger.info(
            "the rescoring LM lacks %d of the graph's words, such as %s; they are unknown to it",
            *(len(absent), " ".join(absent[:3])),
        )
    word_ids = np.where(is_new, NEW_WORD, [model.word_id(word) for word in words])
    absent_score = float(model.log_probs(np.array([[-1]]))[0])
    marks = model.start_id, model.end_id
    return NgramArrays(model.order, *marks, absent_score, keys, log_probs, backoffs, word_ids)
