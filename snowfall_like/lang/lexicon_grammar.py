"""LG, the lexicon composed with the grammar, laid out directly in its compact form.

Composing, determinising and removing epsilons in general would copy the first arcs of every word
into every history, for want of the back-off arc. The wanted result has a simple shape:

- Each history of G is the root of a prefix tree over the pronunciations of the next words.
- An arc of a tree carries the fall in the best score still in reach. So the search learns the LM's
  verdict as early as possible, and a whole word still scores exactly what G gives it.
- Once one pronunciation is left, the tree joins a tail that all histories share if they are bound
  for the same state of G by that pronunciation.
- A word's last token has an arc of its own, which carries the word. Homophones and prefixes of
  other words therefore need no disambiguation symbols.
- That last arc is copied for each history to which its destination backs off. This takes the place
  of the back-off arcs, for at most one copy per order of the LM.

Where a model's tokenizer is not known, the empty history gets a second tree, over the words'
letters, with an arc for each piece that leads down it. That accepts every way to cut a word. A
copy for each history would multiply the graph's size, so there only the likeliest way is taken.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from snowfall_like.graphs.ragged import Arcs, as_labels, check_arcs, pair_keys, row_starts, spread
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.spelling import is_noise, is_unspaced

START, EMPTY_HISTORY = (
    0,
    1,
)  # the states of LG before the first word, and at the root of G's state 0


class _Spellings:
    """The pronunciations of `words`, numbered in the sorted order of their tokens."""

    def __init__(self, lexicon: Lexicon, words: Sequence[str], separator: int) -> None:
        rows = sorted(
            (_stripped(tokens, separator), word, score)
            for word in range(1, len(words))
            for tokens, score in lexicon.pronunciations(words[word])
        )
        self.tokens = as_labels([token for row in rows for token in row[0]])
        self.lengths = np.array([len(row[0]) for row in rows], np.int32)
        self.starts = row_starts(self.lengths)
        self.words = np.array([row[1] for row in rows], np.int32)
        self.scores = np.array([row[2] for row in rows], np.float32)
        self.by_word = np.argsort(self.words, kind="stable").astype(np.int32)
        self.word_counts = np.bincount(self.words, minlength=len(words))


def compose_lexicon(
    lexicon: Lexicon,
    words: Sequence[str],
    grammar: Grammar,
    separator: int = 0,
    any_pieces: bool = False,
) -> TokenGraph:
    """LG for a `grammar` over the ids of `words`.

    A `separator` token stands at least once between two words, and any number of times before the
    first and after the last. After a word in a script without spaces it may be missing. With
    `any_pieces`, a word may also be cut into other tokens than those of its pronunciation.
    """
    spellings = _Spellings(lexicon, words, separator)
    # Until the start is put in front, the states of G keep their numbers as the trees' roots.
    arcs, count = _trees_and_tails(spellings, grammar)
    if any_pieces:
        others, count = _all_cuts(lexicon, words, grammar, separator, count)
        arcs = _joined([arcs, others])
    final_scores = np.full(count, -np.inf, np.float32)
    final_scores[: grammar.num_states] = grammar.final_scores
    arcs = _fold_backoff(arcs, grammar)
    arcs, final_scores = _add_start(arcs, final_scores, grammar)
    if separator:
        spaced = np.array([False, *(not is_unspaced(word) for word in words[1:])])
        arcs, final_scores = _add_separators(
            arcs, final_scores, grammar.num_states, separator, spaced
        )
    return TokenGraph(*arcs[:3], arcs.scores, final_scores, arcs.words)


def _stripped(tokens: tuple[int, ...], separator: int) -> tuple[int, ...]:
    if not separator:
        return tokens
    return tokens[tokens[0] == separator : len(tokens) - (tokens[-1] == separator)] or tokens


def _arcs(*columns: np.ndarray | int | float) -> Arcs:
    types: tuple[Any, ...] = (np.int32, np.int32, as_labels(columns[2]).dtype, np.int32, np.float32)
    full = np.broadcast_arrays(*columns)
    return Arcs(*(column.astype(kind) for column, kind in zip(full, types, strict=True)))


def _joined(parts: list[Arcs]) -> Arcs:
    check_arcs(sum(len(part.sources) for part in parts))
    return Arcs(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def _trees_and_tails(spellings: _Spellings, grammar: Grammar) -> tuple[Arcs, int]:
    """Grow all trees together, a token deeper each round. Returns the arcs and the state count."""
    firsts = row_starts(spellings.word_counts)[grammar.words]
    arc, place = spread(firsts, spellings.word_counts[grammar.words])
    spelling = spellings.by_word[place]
    order = np.argsort(pair_keys(grammar.sources[arc], spelling, len(spellings.words)))
    arc, spelling = arc[order], spelling[order]
    del firsts, place, order
    # One entry for each pronunciation of each arc of G. Entries under one node stay adjacent.
    # As `Arcs`, an entry has its goal in G for a destination and its pronunciation for a word.
    node, target = grammar.sources[arc], grammar.destinations[arc]
    unpaid = grammar.scores[arc] + spellings.scores[spelling]
    parts, exits, exit_depths = [], [], []
    count, depth = grammar.num_states, 0
    while len(node):
        token = spellings.tokens[spellings.starts[spelling] + depth]
        depth += 1
        entries = Arcs(node, target, token, spelling, unpaid)
        last = spellings.lengths[spelling] == depth
        ending, entries = entries.take(last), entries.take(~last)
        parts.append(ending._replace(words=spellings.words[ending.words]))

        fresh = np.ones(len(entries.sources) + 1, np.bool_)
        fresh[1:-1] = (np.diff(entries.sources) != 0) | (np.diff(entries.labels) != 0)
        alone = fresh[:-1] & fresh[1:]
        exits.append(entries.take(alone))
        exit_depths.append(np.full(len(exits[-1].sources), depth, np.int32))

        entries, fresh = entries.take(~alone), fresh[:-1][~alone]
        heads, branch = np.flatnonzero(fresh), np.cumsum(fresh, dtype=np.int32) - 1
        best = np.maximum.reduceat(entries.scores, heads)
        children = count + np.arange(len(heads), dtype=np.int32)
        parts.append(_arcs(entries.sources[heads], children, entries.labels[heads], 0, best))
        count += len(heads)
        node, unpaid = children[branch], entries.scores - best[branch]
        target, spelling = entries.destinations, entries.words
    tails, count = _tails(spellings, _joined(exits), np.concatenate(exit_depths), count)
    return _joined(parts + tails), count


def _tails(
    spellings: _Spellings, exits: Arcs, depths: np.ndarray, count: int
) -> tuple[list[Arcs], int]:
    """The arcs that leave the trees and the chains that they join, numbered from `count`.

    An exit is an entry that was alone under its node, after `depths` tokens.
    """
    total = len(spellings.words)
    keys, tail = np.unique(pair_keys(exits.destinations, exits.words, total), return_inverse=True)
    target, spelling = np.divmod(keys, total)
    first = spellings.lengths[spelling]
    np.minimum.at(first, tail, depths)
    sizes = spellings.lengths[spelling] - first
    starts = count + row_starts(sizes)
    joins = starts[tail] + depths - first[tail]
    entering = _arcs(exits.sources, joins, exits.labels, 0, exits.scores)
    _, places = spread(spellings.starts[spelling] + first, sizes)
    states = np.arange(count, starts[-1], dtype=np.int32)
    chains = _arcs(states, states + 1, spellings.tokens[places], 0, 0.0)
    ends = starts[1:] - count - 1
    chains.destinations[ends], chains.words[ends] = target, spellings.words[spelling]
    return [entering, chains], int(starts[-1])


def _all_cuts(
    lexicon: Lexicon, words: Sequence[str], grammar: Grammar, separator: int, count: int
) -> tuple[Arcs, int]:
    """The tree over the letters of the unigrams, numbered from `count`, and the state count."""
    ids = {t: i for i, t in enumerate(lexicon.tokens) if i and i != separator and not is_noise(t)}
    longest = max(map(len, ids))
    unigrams = np.flatnonzero(grammar.sources == 0)
    columns = grammar.scores[unigrams], grammar.words[unigrams], grammar.destinations[unigrams]
    entries = [
        (
            score + own,
            "".join([lexicon.tokens[t] for t in _stripped(tokens, separator)]),
            word,
            goal,
        )
        for score, word, goal in zip(*(column.tolist() for column in columns), strict=True)
        if not is_noise(words[word])
        for tokens, own in lexicon.pronunciations(words[word])
    ]
    nodes = {"": (0, 0.0)}  # by its letters: a node's state, and the best score under it
    rows: list[tuple[int, int, int, int, float]] = []

    def add_arcs(text: str, target: int, word: int, score: float) -> None:
        for start in range(max(len(text) - longest, 0), len(text)):
            if token := ids.get(text[start:]):
                source, paid = nodes[text[:start]]
                rows.append((source, target, token, word, score - paid))

    for score, text, word, goal in sorted(entries, reverse=True):
        for end in range(1, len(text)):
            if (head := text[:end]) not in nodes:
                nodes[head] = count, score
                add_arcs(head, count, 0, score)
                count += 1
        add_arcs(text, goal, word, score)
    return _arcs(*np.array(rows).reshape(-1, 5).T), count


def _fold_backoff(arcs: Arcs, grammar: Grammar) -> Arcs:
    parts, copies = [arcs], arcs.take(arcs.words > 0)
    while len(copies.sources):
        copies = copies.take(grammar.backoff_states[copies.destinations] >= 0)
        copies = copies._replace(
            destinations=grammar.backoff_states[copies.destinations],
            scores=copies.scores + grammar.backoff_scores[copies.destinations],
        )
        parts.append(copies)
    return _joined(parts)


def _add_start(arcs: Arcs, final_scores: np.ndarray, grammar: Grammar) -> tuple[Arcs, np.ndarray]:
    """No word comes before the start to carry its back-off, so it copies the roots' arcs."""
    parts, final = [], -np.inf
    state, score = grammar.start, 0.0
    while state >= 0:
        leaving = arcs.take(arcs.sources == state)
        parts.append(_arcs(-1, *leaving[1:4], leaving.scores + score))
        final = max(final, score + final_scores[state])
        state, score = grammar.backoff_states[state], score + grammar.backoff_scores[state]
    arcs = _joined([*parts, arcs])
    arcs.sources[:] += 1
    arcs.destinations[:] += 1
    return arcs, np.insert(final_scores, 0, final)


def _add_separators(
    arcs: Arcs, final_scores: np.ndarray, num_roots: int, separator: int, spaced: np.ndarray
) -> tuple[Arcs, np.ndarray]:
    """Make a separator follow each `spaced` word, without asking for one after the last.

    Each root, where a history's next word begins, gets a second state at which words end instead.
    A path may end there with the root's final score, or read a separator to reach the root.
    """
    roots = np.arange(1, num_roots + 1)
    shift = len(final_scores) - 1
    arcs.destinations[spaced[arcs.words]] += shift
    looping = np.append(0, roots)
    parts = [_arcs(roots + shift, roots, separator, 0, 0), _arcs(looping, looping, separator, 0, 0)]
    return _joined([arcs, *parts]), np.append(final_scores, final_scores[roots])
