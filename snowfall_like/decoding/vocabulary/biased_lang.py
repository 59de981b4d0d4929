"""A lang with a user's new words and boosted phrases. It shares the graph of the plain one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from snowfall_like.decoding.vocabulary.biased_graph import (
    BiasedGraph,
    Biaser,
    phrase_automaton,
)
from snowfall_like.decoding.vocabulary.word_lists import Lines, NewWords, Vocabulary, read_phrases
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Topology
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.lexicon_grammar import compose_lexicon
from snowfall_like.lang.spelling import splitter

# With no context a listed word is at least this likely, and a new one as likely as the average.
NEW_WORD_PROBABILITY = 1e-4
# With no LM any spelling is free, so a listed word needs a lead to win against a close one.
_LEAD_FOR_A_LETTER, _MOST_LEAD = 1.0, 8.0
_WORD_CREDIT = 2.0  # more finds more names in a narrow beam, but pushes other words out of it


class BiasedLang(Lang):
    """Its tokens and word ids are those of `plain`, and its new words follow them."""

    def __init__(
        self, plain: Lang, lexicon: Lexicon, new: list[str], graph: Callable[[], BiasedGraph]
    ) -> None:
        self.lexicon, self.words, self._make_graph = lexicon, plain.words + new, graph
        self.tokens, self.columns, self.separator = plain.tokens, plain.columns, plain.separator
        self.topology, self.lm, self.has_lm = plain.topology, plain.lm, plain.has_lm
        self.case, self.is_open = plain.case, plain.is_open

    @cached_property
    def _graph(self) -> BiasedGraph:  # type: ignore[override]
        return self._make_graph()  # not before a search needs it, as alignment does not


class Biasing(Vocabulary):
    """Gives `lang` any lists, from any thread. What does not depend on them is done only once."""

    def biased(self, words: Sequence[Lines], boosts: Sequence[Lines]) -> Lang:
        if not words and not boosts:
            return self.lang
        new, known = NewWords(self), self.ids
        listed = [word for lines in words for word in new.add_list(lines)]
        weights = {
            phrase: weight
            for lines in boosts
            for text, weight, line in read_phrases(lines)
            if (phrase := tuple(new.pronounced(text, lines.source, line)))
        }
        listed += [word for phrase in weights for word in phrase if word not in known]
        added = [word for word in dict.fromkeys(listed) if word not in known]
        lexicon = new.lexicon()
        graph = partial(self._graph, lexicon, listed, added, weights)
        return BiasedLang(self.lang, lexicon, added, graph)

    def _graph(
        self,
        lexicon: Lexicon,
        listed: list[str],
        added: list[str],
        weights: dict[tuple[str, ...], float],
    ) -> BiasedGraph:
        own = {word: index for index, word in enumerate(added, len(self.lang.words))}
        size, least = len(self.lang.words) + len(added), math.log(NEW_WORD_PROBABILITY)

        def number(word: str) -> int:
            return own.get(word) or self.ids[word]

        # A phrase of one word is whole as soon as it is said, so it counts as a listed word too.
        singles = [phrase[0] for phrase in weights if len(phrase) == 1]
        scores = {w: least for w in singles if w not in own and self._unigrams[number(w)] < least}
        floor = max(least, -math.log(size))
        scores |= {w: floor if w in own else max(floor, self._alone[number(w)]) for w in listed}
        if not self.lang.has_lm:
            scores = {word: min(_LEAD_FOR_A_LETTER * len(word), _MOST_LEAD) for word in scores}
        ids = np.array([0, *map(number, scores)])
        loop = self._loop(lexicon, scores, ids) if scores else None
        phrases = {tuple(map(number, phrase)): weight for phrase, weight in weights.items()}
        return self._biaser(loop, phrase_automaton(phrases, size))

    def _loop(self, lexicon: Lexicon, scores: dict[str, float], ids: np.ndarray) -> Graph:
        """Any sequence of the words of `scores`. A credit carries each up to its last token."""
        lang, zeros = self.lang, np.zeros(len(scores))
        credit = _WORD_CREDIT if lang.has_lm else 0.0
        arcs = zeros, zeros, np.arange(1, len(ids)), np.add(credit, [*scores.values()])
        grammar = Grammar(0, np.array([-1]), zeros[:1], zeros[:1], *arcs)
        # A model has not seen these words, so it may well cut them in a way of its own.
        any_pieces = lang.guesser.spells and bool(splitter(tuple(lang.tokens)).pieces)
        tokens = compose_lexicon(lexicon, ["<eps>", *scores], grammar, lang.separator, any_pieces)
        repaid = (tokens.scores - credit * (tokens.words > 0)).astype(np.float32)
        return Topology(lang.topology).expand(
            replace(tokens, scores=repaid, words=ids[tokens.words])
        )

    @cached_property
    def _unigrams(self) -> np.ndarray:
        """Each word's score after the empty history."""
        return self._by_word(self.lang.grammar.scores)

    @cached_property
    def _alone(self) -> np.ndarray:
        """That, and the back-off to the empty history again."""
        grammar = self.lang.grammar
        return self._by_word(grammar.scores + grammar.backoff_scores[grammar.destinations])

    def _by_word(self, values: np.ndarray) -> np.ndarray:
        grammar, table = self.lang.grammar, np.full(len(self.lang.words), -np.inf)
        table[grammar.words[grammar.sources == 0]] = values[grammar.sources == 0]
        return table

    @cached_property
    def _biaser(self) -> Biaser:
        lang, graph = self.lang, self.lang.search_graph()
        if not graph.onsets[0]:  # the first release stored its states in another order
            parts = lang.lexicon, lang.words, lang.grammar, lang.lm, lang.topology, lang.separator
            graph = Lang(*parts).search_graph()
        if not lang.has_lm:  # all but the listed words are then the model's own best tokens
            ends = np.where(graph.final_scores > -np.inf, 0, -np.inf).astype(np.float32)
            graph = replace(graph, scores=np.zeros_like(graph.scores), final_scores=ends)
        return Biaser(lang, graph)
