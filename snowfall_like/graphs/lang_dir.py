"""`Lang`: tokens, words, lexicon, language model and decoding graph, in memory or in a folder."""

import logging
import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_json
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs import lang_files
from snowfall_like.graphs.grammar import Grammar
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.lexicon_grammar import compose_lexicon
from snowfall_like.graphs.token_table import token_table
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang import lexicon as lexicon_module
from snowfall_like.lang.arpa import NgramModel, read_arpa
from snowfall_like.lang.lexicon import Lexicon, Pronunciation

logger = logging.getLogger(__name__)

# A model's tokens: a file, a list in the order of its columns, or a mapping to them (vocab.json).
Tokens = StrPath | Sequence[str] | Mapping[str, int]


class Lang:
    """What a `Decoder` searches. Get one from `Lang.build` or `Lang.load`."""

    lexicon: Lexicon  # every word with a pronunciation, also those that the language model lacks
    tokens: list[str]  # the blank first
    words: list[str]  # those that the graph can put out, by id; 0 is `<eps>`
    grammar: Grammar

    def __init__(
        self,
        lexicon: Lexicon,
        words: list[str],
        grammar: Grammar,
        lm: NgramModel | Path,
        topology: TopologyName = "standard",
        separator: int = 0,
        columns: Sequence[int] | None = None,
    ) -> None:
        """Compose the graph of a `grammar` over the ids of `words`, which was made from `lm`.

        A `separator` token is needed between words only, wherever the pronunciations end with it.
        `columns` has each token's place in the model's output, if that has another order.
        """
        self.lexicon, self.tokens, self.words = lexicon, lexicon.tokens, words
        self.grammar, self.lm, self.topology, self.separator = grammar, lm, topology, separator
        self.columns = list(columns or range(len(self.tokens)))
        graph = Topology(topology).expand(compose_lexicon(lexicon, words, grammar, separator))
        self._graph = replace(graph, num_tokens=len(self.tokens))

    @staticmethod
    def build(
        lexicon: Lexicon | Tokens,
        lm: StrPath | NgramModel | Iterable[str],
        *,
        tokens: Tokens | None = None,
        blank: int | None = None,
        topology: TopologyName = "standard",
    ) -> "Lang":
        """In memory, what the `lang` command makes. The graph gets the words that both have.

        `lexicon` is a `Lexicon` or its file, and then `tokens` may give the model's own. Or it is
        the model's tokens, as a list or a mapping, and the LM's words are spelt with them. `blank`
        is the blank's column, where its name does not tell. `lm` is an ARPA file, or sentences to
        train a trigram on.
        """
        if not isinstance(lexicon, Lexicon | str | os.PathLike | None):
            tokens = lexicon
        table = None if tokens is None else token_table(tokens, blank)
        if table is None and (blank is not None or lexicon is None):
            raise InputError("without a lexicon, or with `blank`, give the model's `tokens`")
        model = _language_model(lm)
        if isinstance(lexicon, str | os.PathLike):
            lexicon = Lexicon.read(lexicon, table.tokens if table else None)
        elif table and not isinstance(lexicon, Lexicon):
            lexicon = table.spell(model.words)
        assert isinstance(lexicon, Lexicon)
        if table is None:
            return from_ngrams(lexicon, model, topology)
        if lexicon.tokens != table.tokens:
            entries = (
                (word, [lexicon.tokens[token] for token in spelling], math.exp(log_prob))
                for word in lexicon.words
                for spelling, log_prob in lexicon.pronunciations(word)
                if word != lexicon.unknown
            )
            lexicon = Lexicon.from_entries(entries, table.tokens)
        return from_ngrams(lexicon, model, topology, table.separator, table.columns)

    @staticmethod
    def load(folder: StrPath) -> "LangDir":
        """Open what `save` or the `lang` command wrote."""
        return LangDir(folder)

    def save(self, folder: StrPath) -> "LangDir":
        lang_files.check_output(folder)
        settings = {"topology": self.topology, "separator": self.separator}
        if self.columns != list(range(len(self.tokens))):
            settings["columns"] = self.columns
        parts = self.lexicon, self.words, self.grammar, self.search_graph(), self.lm
        lang_files.write_lang(folder, *parts, **settings)
        return LangDir(folder)

    def search_graph(self) -> Graph:
        return self._graph

    def pronunciations(self, word: str) -> Sequence[Pronunciation]:
        """Of one of `words`."""
        return self.lexicon.pronunciations(word)


class LangDir(Lang):
    """A stored lang. Each part is read when it is first asked for, and then kept."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self.summary = summary = lang_files.read_summary(self.folder)
        self.topology, self.separator = summary["topology"], summary["separator"]
        self.columns = summary.get("columns") or list(range(summary["tokens"]))
        self.digest: str = summary["digest"]  # differs whenever the lexicon or the graph does
        self.lm = self.arpa = self.folder / lang_files.ARPA_FILE
        self._pronunciations: dict[str, Sequence[Pronunciation]] = {}

    def __repr__(self) -> str:
        return f"Lang.load({str(self.folder)!r})"

    @cached_property
    def lexicon(self) -> Lexicon:  # type: ignore[override]
        return Lexicon.load(self.folder)

    @cached_property
    def tokens(self) -> list[str]:  # type: ignore[override]
        return lang_files.read_symbols(self.folder / "tokens.txt", self.summary["tokens"])

    @cached_property
    def words(self) -> list[str]:  # type: ignore[override]
        return lang_files.read_symbols(self.folder / lang_files.WORDS_FILE, self.summary["words"])

    @cached_property
    def grammar(self) -> Grammar:  # type: ignore[override]
        return Grammar.load(self.folder / lang_files.GRAMMAR_FILE, self.summary["words"])

    @cached_property
    def _graph(self) -> Graph:  # type: ignore[override]
        path = self.folder / lang_files.GRAPH_FILE
        graph = Graph.load(path, self.summary["words"])
        if (graph.num_tokens, graph.num_arcs) != (self.summary["tokens"], self.summary.get("arcs")):
            raise InputError(f"belongs to another lang folder; {lang_files.REMEDY}", path)
        return graph

    def pronunciations(self, word: str) -> Sequence[Pronunciation]:
        """Bisects lexicon.txt, as parsing a large one takes seconds."""
        if word not in self._pronunciations:
            lines, ids = self._lexicon_lines
            first = bisect_left(lines, word.encode(), key=_first_field)
            end = bisect_right(lines, word.encode(), first, key=_first_field)
            try:
                found = [
                    Pronunciation(tuple(ids[t] for t in tokens), math.log(float(probability)))
                    for _, probability, *tokens in map(bytes.split, lines[first:end])
                ]
            except (KeyError, ValueError):
                found = []
            # If the file was changed, the full reader copes with that, or says what is wrong.
            self._pronunciations[word] = found or self.lexicon.pronunciations(word)
        return self._pronunciations[word]

    @cached_property
    def _lexicon_lines(self) -> tuple[list[bytes], dict[bytes, int]]:
        """Sorted lines of `WORD PROBABILITY TOKEN...`, and the tokens' ids."""
        path = self.folder / "lexicon.txt"
        lines = path.read_bytes().splitlines() if path.is_file() else []
        summary = read_json(self.folder / "lexicon.json", lexicon_module.FORMAT_VERSION)
        ids = {token.encode(): index for index, token in enumerate(self.tokens) if index}
        return (lines if len(lines) == summary.get("pronunciations") else []), ids


def from_ngrams(
    lexicon: Lexicon,
    model: NgramModel,
    topology: TopologyName = "standard",
    separator: int = 0,
    columns: Sequence[int] | None = None,
) -> Lang:
    words, word_ids = _shared_words(lexicon, model)
    grammar = Grammar.from_ngrams(model, word_ids)
    return Lang(lexicon, words, grammar, model, topology, separator, columns)


def _language_model(lm: StrPath | NgramModel | Iterable[str]) -> NgramModel:
    if isinstance(lm, str | os.PathLike):
        return read_arpa(lm)
    if isinstance(lm, NgramModel):
        return lm
    from snowfall_like.lang.kneser_ney import train_ngram

    return train_ngram(sentence.split() for sentence in lm)


def _first_field(line: bytes) -> bytes:
    return line.partition(b" ")[0]


def _shared_words(lexicon: Lexicon, model: NgramModel) -> tuple[list[str], np.ndarray]:
    """The graph's words in the lexicon's spelling, and the id among them of each of the model's."""
    model.check_shares_words(lexicon.words)
    spellings = {
        word: lexicon.resolve(word)
        for word in model.words
        if word in lexicon and lexicon.pronunciations(word)
    }
    recased = [w for w, spelling in spellings.items() if w != spelling != lexicon.unknown]
    if recased:
        logger.info(
            "%d words of the LM were matched to the lexicon in another letter case, such as %r "
            "to %r",
            *(len(recased), recased[0], spellings[recased[0]]),
        )
    marks = (model.start_id, model.end_id, model.unknown_id)
    lost = [i for i, word in enumerate(model.words) if word not in spellings and i not in marks]
    if lost:
        lost.sort(key=lambda index: -model.levels[0].log_probs[index])
        logger.warning(
            "%s of the LM's %s words have no pronunciation and cannot be recognised; the "
            "likeliest: %s",
            *(f"{len(lost):,}", f"{len(model.words):,}"),
            " ".join(model.words[index] for index in lost[:10]),
        )
    words = ["<eps>", *sorted(set(spellings.values()))]
    ids = {word: index for index, word in enumerate(words)}
    return words, np.array([ids[spellings.get(word, "<eps>")] for word in model.words], np.int32)
