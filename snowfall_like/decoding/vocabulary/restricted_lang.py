"""A lang that allows only the phrases of a user's grammar, and refuses all other speech.

Beside the phrases, its graph has one state that reads any frame and puts out no word. That state
follows the network's own best tokens, but pays `reject_cost` for each frame that is not blank. So
a phrase wins only if it explains the whole sentence nearly as well as the network can.
"""

import numpy as np

from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.vocabulary.adapt import NewWords
from snowfall_like.decoding.vocabulary.grammar_file import read_grammar_file
from snowfall_like.graphs.graph import Graph
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lang.open_vocabulary import spelt_word


def restricted_lang(lang: Lang, config: DecodeConfig) -> Lang:
    """With `lang`'s tokens and pronunciations. Its LM and its graph are not read."""
    assert config.grammar is not None
    new, ids = NewWords(lang.lexicon, config.words, config.encoding), {"<eps>": 0}

    def word_ids(text: str, line: int) -> list[int]:
        words = []
        for written in text.split():
            for word in [written] if written in new.known else normalise_text(written).split():
                word = word if word in new.known else spelt_word([word], lang.words)
                words.append(new.add(word, config.grammar, line))
        return [ids.setdefault(word, len(ids)) for word in words]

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
