"""Composing a word lattice with two language models at once, on the models' own arrays.

Both models are made deterministic on demand, for one lattice at a time, so nothing the size of a
model is ever built.

- The grammar G takes its back-off arcs freely, as in the HLG, and so scores a sentence by its best
  path. That can exceed the ARPA probability, and it is what must be taken out of a lattice. A
  history is the set of G's states that the words can reach, each with how far it lags the best.
- The n-gram model backs off only where it must. A history is the index, in each level, of the
  last one, two, ... words.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.search.frontier import find

NEW_WORD = -2  # in `NgramArrays.word_ids`: a word that G lacks, so that neither model scores it
_LN_10 = np.log(10.0)
_LAG_STEPS = 1e4  # lags that agree to this many parts of a nat make one history


class GrammarArrays(NamedTuple):
    start: int
    num_words: int
    keys: np.ndarray  # source * num_words + word, ascending
    destinations: np.ndarray
    scores: np.ndarray
    backoff_states: np.ndarray
    backoff_scores: np.ndarray
    final_scores: np.ndarray
    word_ids: np.ndarray  # G's id for each of the lattice's


class NgramArrays(NamedTuple):
    """An `NgramModel`, in base-10 logs. The tuples may run on past `order`."""

    order: int
    start_id: int
    end_id: int
    absent_score: float  # of a word with the id -1
    keys: tuple[np.ndarray, ...]
    log_probs: tuple[np.ndarray, ...]
    backoffs: tuple[np.ndarray, ...]
    word_ids: np.ndarray  # the model's id for each of the lattice's


@njit(cache=True, nogil=True)
def expand(
    arcs: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    grammar: GrammarArrays,
    ngrams: NgramArrays,
    factors: tuple[float, float],
    pruning: tuple[float, float, int],
) -> np.ndarray:
    """Split each state by its histories, and add `factors` times the two models' natural logs.

    `arcs` is (sources, targets, words, scores), sorted by target. `pruning` is (LM scale, beam,
    most): a state keeps its best `most` histories within the beam. Returns rows of (source,
    target, index in `arcs`, added score), in which the last target is the final state.
    """
    sources, targets, words, scores = arcs
    lm_scale, beam, most = pruning
    final = targets[-1]

    # A set of G's states is a chain of (state, lag, rest). Equal chains are stored once.
    chains, chain_ids = [(-1, 0.0, 0)], {(-1, 0, 0): 0}
    start_chain = _store_chain(grammar, [(grammar.start, 0.0)], chains, chain_ids)[1]
    start_context = np.full(ngrams.order - 1, -1, np.int64)
    start_context[:1] = ngrams.start_id
    contexts, context_ids = [start_context], {(-1, -1): 0}
    grammar_steps, ngram_steps = {(-1, -1): (0.0, 0)}, {(-1, -1): (0.0, 0)}

    copies = [(0.0, start_chain, 0)]  # (forward score, chain, context)
    first_copy = np.ones(final + 2, np.int64)
    first_copy[0] = 0
    rows = [(0, 0, 0, 0.0)][:0]
    arc = 0
    for state in range(1, final + 1):
        arrivals = [(0.0, 0, 0, 0, 0, 0.0)][:0]
        while arc < len(targets) and targets[arc] == state:
            word = int(np.int64(words[arc]))
            for copy in range(first_copy[sources[arc]], first_copy[sources[arc] + 1]):
                forward, chain, context = copies[copy]
                old = new = 0.0
                if word > 0:
                    if (chain, word) not in grammar_steps:
                        grammar_steps[chain, word] = _grammar_step(
                            grammar, chain, grammar.word_ids[word], chains, chain_ids
                        )
                    if (context, word) not in ngram_steps:
                        ngram_steps[context, word] = _ngram_step(
                            ngrams, context, ngrams.word_ids[word], contexts, context_ids
                        )
                    old, chain = grammar_steps[chain, word]
                    new, context = ngram_steps[context, word]
                if state == final:
                    old += _grammar_end(grammar, chain, chains)
                    new += _ngram_step(ngrams, context, ngrams.end_id, contexts, context_ids)[0]
                    chain = context = 0
                added = factors[0] * old + factors[1] * new
                forward += scores[arc] + lm_scale * added
                arrivals.append((forward, chain, context, copy, arc, added))
            arc += 1

        first = len(copies)
        for index in np.argsort(np.array([-arrival[0] for arrival in arrivals])):
            forward, chain, context, source, through, added = arrivals[index]
            if len(copies) > first and forward < copies[first][0] - beam:
                break
            copy = first
            while copy < len(copies) and copies[copy][1:] != (chain, context):
                copy += 1
            if copy - first < most:
                if copy == len(copies):
                    copies.append((forward, chain, context))
                rows.append((source, copy, through, added))
        first_copy[state + 1] = len(copies)

    table = np.empty((len(rows), 4))
    for index, row in enumerate(rows):
        table[index, 0], table[index, 1], table[index, 2], table[index, 3] = row
    return table


@njit(cache=True, nogil=True)
def _store_chain(
    grammar: GrammarArrays, reached: list[tuple[int, float]], chains: list, chain_ids: dict
) -> tuple[float, int]:
    """The best score of the `reached` states and their back-offs, and the chain of them all."""
    closure = reached[:0]
    best = -np.inf
    for state, score in reached:
        while state >= 0:
            closure.append((state, score))
            best = max(best, score)
            score += grammar.backoff_scores[state]
            state = int(np.int64(grammar.backoff_states[state]))
    chain, previous = 0, -1
    while True:
        # The next higher state with its best score. So few are reached that a sort would not pay.
        lowest, top = len(grammar.final_scores), -np.inf
        for state, score in closure:
            if previous < state < lowest or (state == lowest and score > top):
                lowest, top = state, score
        if top == -np.inf:
            return best, chain
        key = (lowest, round((top - best) * _LAG_STEPS), chain)
        if key not in chain_ids:
            chain_ids[key] = len(chains)
            chains.append((lowest, top - best, chain))
        chain, previous = chain_ids[key], lowest


@njit(cache=True, nogil=True)
def _grammar_step(
    grammar: GrammarArrays, chain: int, word: int, chains: list, chain_ids: dict
) -> tuple[float, int]:
    reached = [(0, 0.0)][:0]
    while chain:
        state, lag, chain = chains[chain]
        arc = find(grammar.keys, state * grammar.num_words + word)
        if arc >= 0:
            reached.append((int(np.int64(grammar.destinations[arc])), lag + grammar.scores[arc]))
        elif word == 0 and state == 0:
            # A new word was added to the empty history, so the HLG backed off all the way to it.
            reached.append((0, lag))
    if not reached:
        reached.append((0, 0.0))
    return _store_chain(grammar, reached, chains, chain_ids)


@njit(cache=True, nogil=True)
def _grammar_end(grammar: GrammarArrays, chain: int, chains: list) -> float:
    best = -np.inf
    while chain:
        state, lag, chain = chains[chain]
        best = max(best, lag + grammar.final_scores[state])
    return best if best > -np.inf else 0.0


@njit(cache=True, nogil=True)
def _ngram_step(
    ngrams: NgramArrays, context: int, word: int, contexts: list, context_ids: dict
) -> tuple[float, int]:
    history = contexts[context]
    found = np.full(ngrams.order, -1, np.int64)
    score = 0.0 if word == NEW_WORD else ngrams.absent_score
    if word >= 0:
        found[0], score = word, float(np.float64(ngrams.log_probs[0][word]))
    for level in range(1, ngrams.order):
        if history[level - 1] < 0:
            continue
        if word >= 0:
            found[level] = find(ngrams.keys[level], history[level - 1] * len(ngrams.keys[0]) + word)
        if found[level] >= 0:
            score = float(np.float64(ngrams.log_probs[level][found[level]]))
        else:
            score += ngrams.backoffs[level - 1][history[level - 1]]
    # The longest n-gram found holds all the shorter ones, so it names the history.
    key = (0, -1)
    for level in range(ngrams.order - 1):
        if found[level] >= 0:
            key = (level, found[level])
    if key not in context_ids:
        context_ids[key] = len(contexts)
        contexts.append(found[:-1].copy())
    return score * _LN_10, context_ids[key]
