"""Words that no lexicon has, spelt out by a model whose tokens are letters or word pieces.

The lang gets one more word, `SPELT`, as a unigram with a single token. In LG each of its arcs then
gives way to a loop over the tokens, all equally likely. Its spelling is read off the best path.
"""

import math
from collections.abc import Sequence

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.letter_case import Case, in_case
from snowfall_like.lang.spelling import WORD_START, is_noise, pieces_text
from snowfall_like.lm.ngram_model import NgramModel

SPELT = "<spelt>"
# A spelt word pays to begin and again to end, but only a share of what a token costs among equally
# likely ones, since the network has judged the spelling already. Were it to pay more on the way,
# it would drop out of the beam while a word of the LM still has the same letters.
PROBABILITY, _TOKEN_SHARE = 1e-3, 0.25
# Arcs grow with the square of the tokens, and a free spelling takes only a frame's likeliest.
_LIKELIEST = 3


def spelling_probability(model: NgramModel) -> float:
    """What a spelt word pays, each time, for a network that spells well without this LM.

    By Good and Turing, new words are as common as those that were seen once, which here are those
    that follow only one word. A small LM that forbade them would do worse than no LM.
    """
    if model.order < 2:
        return PROBABILITY
    contexts = np.bincount(model.levels[1].keys % len(model.words), minlength=len(model.words))
    seen_once = np.sum(10.0 ** model.levels[0].log_probs[contexts == 1])
    return float(np.clip(seen_once**2, PROBABILITY, 1))


def spelling_tokens(tokens: Sequence[str], separator: int) -> tuple[list[int], list[int]]:
    """Those that can begin a word, and those that can continue one."""
    plain = [i for i, token in enumerate(tokens) if i not in (0, separator) and not is_noise(token)]
    marked = [i for i in plain if tokens[i].startswith(WORD_START)]
    if separator:
        return plain, plain
    if not marked:
        raise InputError(
            "an open vocabulary needs letters or word pieces that mark where words end"
        )
    return marked, [i for i in plain if i not in marked]


def spell_out(
    graph: TokenGraph,
    words: Sequence[int],
    tokens: Sequence[str],
    separator: int,
    ending: float = math.log(PROBABILITY),
    heard: np.ndarray | None = None,
) -> TokenGraph:
    """`graph` with any spelling, which scores `ending` at its end, for each arc of `words`.

    If it is for one sentence, `heard` is that sentence's (frames, tokens) scores.
    """
    firsts, laters = spelling_tokens(tokens, separator)
    replaced, arcs = np.isin(graph.words, words), []
    loops: dict[tuple[int, int], int] = {}
    columns = graph.sources, graph.destinations, graph.tokens, graph.scores, graph.words

    def add(source: int, choices: list[int], score: float, goal: tuple[int, int]) -> None:
        """Each token either ends the word, or leads to the state that goes on spelling it."""
        for token in choices if heard is None else _likely(choices, heard):
            cost = score - _TOKEN_SHARE * math.log(len(choices))
            arcs.append((source, goal[0], token, cost + ending, goal[1]))
            arcs.append((source, loops[goal], token, cost, 0))

    for source, target, _, score, word in zip(
        *(c[replaced].tolist() for c in columns), strict=True
    ):
        if (goal := (target, word)) not in loops:
            loops[goal] = len(graph.final_scores) + len(loops)
            add(loops[goal], laters, 0.0, goal)
        add(source, firsts, score, goal)
    sources, targets, read, scores, labels = (
        np.append(column[~replaced], np.array(added, column.dtype))
        for column, added in zip(columns, zip(*arcs, strict=True), strict=True)
    )
    final_scores = np.pad(graph.final_scores, (0, len(loops)), constant_values=-np.inf)
    return TokenGraph(sources, targets, read, scores, final_scores, labels)


def _likely(tokens: list[int], heard: np.ndarray) -> list[int]:
    if len(tokens) <= _LIKELIEST or not len(heard):
        return tokens
    places = np.argpartition(heard[:, tokens], -_LIKELIEST)[:, -_LIKELIEST:]
    return [tokens[place] for place in np.unique(places)]


def spelt_word(pieces: Sequence[str], case: Case, turkic: bool = False) -> str:
    return in_case(pieces_text(pieces), case, turkic)
