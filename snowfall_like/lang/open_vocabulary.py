"""Words that no lexicon has, spelt out by a model whose tokens are letters or word pieces.

The lang gets one more word, `SPELT`, as a unigram with a single token. In LG each of its arcs then
gives way to a loop over the tokens, all equally likely. Its spelling is read off the best path.
"""

import math
from collections.abc import Sequence

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import put_together
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.lang.letter_case import Case, in_case
from snowfall_like.lang.spelling import WORD_START, is_noise

SPELT = "<spelt>"
# A spelt word pays to begin and again to end, but only a share of what a token costs among equally
# likely ones, since the network has judged the spelling already. Were it to pay more on the way,
# it would drop out of the beam while a word of the LM still has the same letters.
PROBABILITY, _TOKEN_SHARE = 1e-3, 0.25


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
    graph: TokenGraph, words: Sequence[int], tokens: Sequence[str], separator: int
) -> TokenGraph:
    """`graph` with any spelling in place of each arc that carries one of `words`."""
    firsts, laters = spelling_tokens(tokens, separator)
    replaced, arcs = np.isin(graph.words, words), []
    loops: dict[tuple[int, int], int] = {}
    columns = graph.sources, graph.destinations, graph.tokens, graph.scores, graph.words

    def add(source: int, choices: list[int], score: float, goal: tuple[int, int]) -> None:
        """Each token either ends the word, or leads to the state that goes on spelling it."""
        for token in choices:
            cost = score - _TOKEN_SHARE * math.log(len(choices))
            arcs.append((source, goal[0], token, cost + math.log(PROBABILITY), goal[1]))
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


def spelt_word(pieces: Sequence[str], case: Case, turkic: bool = False) -> str:
    return in_case(put_together("".join(pieces).replace(WORD_START, "")), case, turkic)
