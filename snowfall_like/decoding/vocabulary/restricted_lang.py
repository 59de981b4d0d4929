"""A lang that allows only the phrases of a user's grammar, and refuses all other speech.

Beside the phrases, its graph has one state that reads any frame and puts out no word. That state
follows the network's own best tokens, but pays `reject_cost` for each frame that is not blank. So
a phrase wins only if it explains the whole sentence nearly as well as the network can.
"""

from collections.abc import Sequence

import numpy as np

from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.vocabulary.grammar_file import read_grammar_file
from snowfall_like.decoding.vocabulary.word_lists import Lines, NewWords, Vocabulary
from snowfall_like.graphs.graph import Graph
from snowfall_like.lang.lang_dir import Lang


def restricted_lang(vocabulary: Vocabulary, words: Sequence[Lines], config: DecodeConfig) -> Lang:
    """With the tokens and pronunciations of the lang. Its LM and its graph are not read."""
    assert config.grammar is not None
    lang, new, ids, path = vocabulary.lang, NewWords(vocabulary), {"<eps>": 0}, config.grammar
    for lines in words:
        new.add_list(lines)

    def word_ids(text: str, line: int) -> list[int]:
        return [ids.setdefault(word, len(ids)) for word in new.pronounced(text, path, line)]

    grammar = read_grammar_file(config.grammar, word_ids, config.encoding)
    layout = lang.topology, lang.separator, lang.columns
    small = Lang(new.lexicon(), list(ids), grammar, lang.lm, *layout)
    small._graph = _with_refusal(small.search_graph(), config.reject_cost)
    return small


def _with_refusal(graph: Graph, cost: float) -> Graph:
    state, labels = graph.num_states, np.tile(np.arange(graph.num_tokens), 2)
    zeros = np.zeros_like(labels)
    return Graph.from_arcs(
        np.append(graph.sources(), np.repeat([0, state], graph.num_tokens)),
        np.append(graph.destinations, zeros + state),
        np.append(graph.labels, labels),
        np.append(graph.scores, -cost * (labels > 0)).astype(np.float32),
        np.append(graph.final_scores, np.float32(0)),
        words=np.append(graph.words, zeros),
        onsets=np.append(graph.onsets, zeros > 0),
    )
