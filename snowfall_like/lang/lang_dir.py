"""`Lang`: tokens, words, lexicon, language model and decoding graph, in memory or in a folder."""

import json
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import (
    atomic_path,
    check_replaceable,
    digest,
    link_or_copy,
    read_json,
    write_json,
    write_symbols,
    write_text,
)
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang.disambiguation import disambiguation_symbols
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.guessing import Guesser
from snowfall_like.lang.letter_case import Case, usual_case
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.lexicon_grammar import compose_lexicon
from snowfall_like.lang.lm_text import split_sentences
from snowfall_like.lang.open_vocabulary import (
    PROBABILITY,
    SPELT,
    spell_out,
    spelling_probability,
    spelling_tokens,
)
from snowfall_like.lang.token_table import TokenTable, token_table
from snowfall_like.lang.tokenizer import is_tokenizer_file
from snowfall_like.lm.arpa import read_arpa, write_arpa
from snowfall_like.lm.ngram_model import NgramModel

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUMMARY_FILE = "lang.json"
WORDS_FILE = "words.txt"
ARPA_FILE = "G.arpa.gz"
GRAMMAR_FILE = "G.safetensors"
LEXICON_FST_FILE = "L.fst.txt"
GRAPH_FILE = "HLG.safetensors"
REMEDY = "run `snowfall-like lang` again"

# A model's tokens: a file, a list in the order of its columns, or a mapping to them (vocab.json).
Tokens = StrPath | Sequence[str] | Mapping[str, int]


class Lang:
    """What a `Decoder` searches: `tokens`, `words`, a `lexicon`, an LM and their graph."""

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
        any_pieces: bool = False,
    ) -> None:
        """Compose the graph of a `grammar` over the ids of `words`, which was made from `lm`.

        A `separator` token is needed between words only, wherever the pronunciations end with it.
        `columns` has each token's place in the model's output, if that has another order. With
        `any_pieces`, the words may be cut into tokens in any way.
        """
        self.lexicon, self.tokens, self.words = lexicon.with_columns(columns), lexicon.tokens, words
        self.grammar, self.lm, self.topology, self.separator = grammar, lm, topology, separator
        self.columns = list(columns or range(len(self.tokens)))
        self.has_lm = True  # without one, a model's own best tokens are its words
        graph = Topology(topology).expand(self._token_graph(any_pieces))
        self._graph = replace(graph, num_tokens=len(self.tokens))

    @staticmethod
    def build(
        lexicon: Lexicon | Tokens | Any,
        lm: StrPath | NgramModel | Iterable[str] | None = None,
        *,
        tokens: Tokens | None = None,
        blank: int | None = None,
        topology: TopologyName = "standard",
        open_vocabulary: bool | None = None,
    ) -> "Lang":
        """Build a `Lang` in memory, with the words that both the lexicon and the LM have.

        Args:
            lexicon: a `Lexicon` or its file. Or what spells the LM's words: a transformers
                tokenizer, a SentencePiece model or its file, or the model's tokens as a list or a
                mapping to columns. With tokens alone, any way to cut a word into them is accepted.
            lm: an ARPA file, or sentences to train a trigram on. Without it, a model of letters or
                pieces is decoded greedily, but for the words that a call lists.
            tokens: the model's tokens, if `lexicon` is a lexicon.
            blank: the blank's column, if its name does not tell.
            topology: "standard" or "modified".
            open_vocabulary: let letters or word pieces also spell words that the LM lacks. They do
                by default, unless there is a lexicon.
        """
        if not isinstance(topology, str):
            raise InputError("a Lang has one of CTC's topologies; give 'standard' or 'modified'")
        if not isinstance(lexicon, Lexicon | str | os.PathLike | None) or is_tokenizer_file(
            lexicon
        ):
            lexicon, tokens = None, lexicon
        table = None if tokens is None else token_table(tokens, blank)
        if table is None and (blank is not None or lexicon is None):
            raise InputError("without a lexicon, or with `blank`, give the model's `tokens`")
        if lm is None:
            if table is None or lexicon is not None or not table.marks_words:
                raise InputError("a lexicon or phones need an LM; give an ARPA file or sentences")
            return lang_without_lm(table)
        if isinstance(lexicon, str | os.PathLike):
            lexicon = Lexicon.read(lexicon, table.tokens if table else None)
        model = _language_model(lm, lexicon.words if isinstance(lexicon, Lexicon) else [])
        if table and lexicon is None:
            is_open = table.marks_words if open_vocabulary is None else open_vocabulary
            layout = topology, table.separator, table.columns
            spelling = is_open, table.guesses_pieces, spelling_probability(model)
            return from_ngrams(table.spell(model.words), model, *layout, *spelling)
        assert isinstance(lexicon, Lexicon)
        is_open = bool(open_vocabulary)
        if table is None:
            return from_ngrams(lexicon, model, topology, 0, lexicon.columns, is_open)
        if lexicon.tokens != table.tokens:
            entries = (
                (word, [lexicon.tokens[token] for token in spelling], math.exp(log_prob))
                for word in lexicon.words
                for spelling, log_prob in lexicon.pronunciations(word)
                if word != lexicon.unknown
            )
            lexicon = Lexicon.from_entries(entries, table.tokens)
        return from_ngrams(lexicon, model, topology, table.separator, table.columns, is_open)

    @staticmethod
    def load(folder: StrPath) -> "LangDir":
        """Open the `folder` that `save` or the `lang` command wrote."""
        return LangDir(folder)

    def save(self, folder: StrPath) -> "LangDir":
        """Write `folder`, and return the stored `Lang`. Loading is far quicker than building."""
        check_output(folder)
        graph, words = self.search_graph(), self.words
        summary: dict[str, Any] = {"topology": self.topology, "separator": self.separator}
        if self.columns != list(range(len(self.tokens))):
            summary["columns"] = self.columns
        if not self.has_lm:
            summary["has_lm"] = False
        summary |= {"tokens": len(self.tokens), "words": len(words)}
        summary |= {"states": graph.num_states, "arcs": graph.num_arcs}
        with atomic_path(folder) as new:
            new.mkdir()
            self.lexicon.save(new)
            write_symbols(new / WORDS_FILE, words)
            write_text(new / LEXICON_FST_FILE, "".join(_lexicon_fst(self.lexicon, words)))
            if isinstance(self.lm, Path):
                link_or_copy(self.lm, new / ARPA_FILE)
            else:
                write_arpa(self.lm, new / ARPA_FILE)
            self.grammar.save(new / GRAMMAR_FILE)
            graph.save(new / GRAPH_FILE)
            summary["digest"] = _digest(new, summary)
            write_json(new / SUMMARY_FILE, summary, FORMAT_VERSION)
        return LangDir(folder)

    def search_graph(self) -> Graph:
        return self._graph

    @cached_property
    def is_open(self) -> bool:
        return SPELT in self.words

    @cached_property
    def case(self) -> Case:
        return usual_case(self.words if self.has_lm else self.tokens)

    @cached_property
    def guesser(self) -> Guesser:
        return Guesser(self.lexicon)

    def _token_graph(self, any_pieces: bool) -> TokenGraph:
        graph = compose_lexicon(self.lexicon, self.words, self.grammar, self.separator, any_pieces)
        if self.is_open:
            spelt = self.words.index(SPELT)
            ending = float(self.grammar.scores[self.grammar.words == spelt].max())
            graph = spell_out(graph, [spelt], self.tokens, self.separator, ending)
        return graph


class LangDir(Lang):
    """A stored lang. Each part is read when it is first asked for, and then kept."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self.summary = summary = _read_summary(self.folder)
        self.topology, self.separator = summary["topology"], summary["separator"]
        self.columns = summary.get("columns") or list(range(summary["tokens"]))
        self.has_lm = summary.get("has_lm", True)
        self.digest: str = summary["digest"]  # differs whenever the lexicon or the graph does
        self.lm: Path = self.folder / ARPA_FILE

    def __repr__(self) -> str:
        return f"Lang.load({str(self.folder)!r})"

    @cached_property
    def lexicon(self) -> Lexicon:  # type: ignore[override]
        return Lexicon.load(self.folder).with_columns(self.columns)

    @cached_property
    def tokens(self) -> list[str]:  # type: ignore[override]
        return _read_symbols(self.folder / "tokens.txt", self.summary["tokens"])

    @cached_property
    def words(self) -> list[str]:  # type: ignore[override]
        return _read_symbols(self.folder / WORDS_FILE, self.summary["words"])

    @cached_property
    def grammar(self) -> Grammar:  # type: ignore[override]
        return Grammar.load(self.folder / GRAMMAR_FILE, self.summary["words"])

    @cached_property
    def _graph(self) -> Graph:  # type: ignore[override]
        path = self.folder / GRAPH_FILE
        graph = Graph.load(path, self.summary["words"])
        if (graph.num_tokens, graph.num_arcs) != (self.summary["tokens"], self.summary.get("arcs")):
            raise InputError(f"belongs to another lang folder; {REMEDY}", path)
        return graph


def check_output(out: StrPath, inputs: Iterable[StrPath | None] = ()) -> None:
    """The folder is replaced whole, so it must be new, empty or nothing but a lang folder."""
    lexicon = "tokens.txt", "lexicon.txt", "lexicon.json", LEXICON_FST_FILE
    graphs = WORDS_FILE, ARPA_FILE, GRAMMAR_FILE, GRAPH_FILE
    check_replaceable(out, SUMMARY_FILE, *lexicon, *graphs, inputs=inputs)
    is_edited = False
    with suppress(FileNotFoundError, ValueError):  # a damaged folder is there to be built again
        summary = json.loads(Path(out, SUMMARY_FILE).read_text("utf-8"))
        stored, _ = summary.pop("digest", None), summary.pop("format_version", None)
        is_edited = stored and stored != _digest(Path(out), summary)
    if is_edited:
        raise InputError("was edited since it was written; move it, or choose another --out", out)


def _digest(folder: Path, summary: Mapping[str, Any]) -> str:
    sources = "tokens.txt", "lexicon.txt", WORDS_FILE, GRAMMAR_FILE
    return digest((folder / name for name in sources), repr(summary))


def from_ngrams(
    lexicon: Lexicon,
    model: NgramModel,
    topology: TopologyName = "standard",
    separator: int = 0,
    columns: Sequence[int] | None = None,
    open_vocabulary: bool = False,
    any_pieces: bool = False,
    spelt_probability: float = PROBABILITY,
) -> Lang:
    words, word_ids = _shared_words(lexicon, model)
    grammar = Grammar.from_ngrams(model, word_ids)
    if open_vocabulary:
        firsts, _ = spelling_tokens(lexicon.tokens, separator)
        lexicon = lexicon.extended([(SPELT, [lexicon.tokens[firsts[0]]])])
        grammar = grammar.with_unigrams(np.array([len(words)]), math.log(spelt_probability))
        words.append(SPELT)
    return Lang(lexicon, words, grammar, model, topology, separator, columns, any_pieces)


def lang_without_lm(table: TokenTable) -> Lang:
    """It has one word, since a graph needs one. Where the tokens allow, all others are spelt."""
    word = next((t for t in table.tokens[1:] if t.isalpha() and table.spelling(t)), None)
    word = word or next(
        (t[1:] for t in table.tokens if t[1:].isalpha() and table.spelling(t[1:])), None
    )
    if word is None:
        raise InputError("no token of this model is made of letters; give --lexicon and an LM")
    parts = table.spell([word]), _language_model([word], [word])
    lang = from_ngrams(*parts, "standard", table.separator, table.columns, table.marks_words)
    lang.has_lm = False
    return lang


def _language_model(lm: StrPath | NgramModel | Iterable[str], known: list[str]) -> NgramModel:
    if isinstance(lm, str | os.PathLike):
        return read_arpa(lm)
    if isinstance(lm, NgramModel):
        return lm
    from snowfall_like.lm.kneser_ney import train_ngram

    return train_ngram(split_sentences(lm, known))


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


def _read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / SUMMARY_FILE).is_file():
        message = f"is not a lang folder (it has no {SUMMARY_FILE})"
        raise InputError(f"{message}; make one with `snowfall-like lang`", folder)
    summary = read_json(folder / SUMMARY_FILE, FORMAT_VERSION)
    kinds = {"topology": str, "digest": str, "words": int, "tokens": int, "separator": int}
    sound = all(isinstance(summary.get(key), kind) for key, kind in kinds.items())
    if not sound or summary["topology"] not in ("standard", "modified"):
        raise InputError(f"is damaged; {REMEDY}", folder / SUMMARY_FILE)
    return summary


def _read_symbols(path: Path, count: int) -> list[str]:
    symbols: list[str] = []
    for number, line in read_lines(path, compose=False):
        symbol, *rest = line.split()
        if rest != [str(len(symbols))]:
            raise InputError(f"expected `SYMBOL {len(symbols)}`; {REMEDY}", path, number)
        symbols.append(symbol)
    if len(symbols) != count:
        raise InputError(f"has {len(symbols):,} lines and not {count:,}; {REMEDY}", path)
    return symbols


def _lexicon_fst(lexicon: Lexicon, words: Sequence[str]) -> Iterator[str]:
    """L with disambiguation symbols, in OpenFst's text form, to compose with a G of one's own.

    The symbols #0, #1, ... follow the last token's id, and the word #0 follows the last word's.
    """
    rows = [(i, p) for i in range(1, len(words)) for p in lexicon.pronunciations(words[i])]
    symbols = disambiguation_symbols([pronunciation.tokens for _, pronunciation in rows])
    backoff, state = len(lexicon.tokens), 0
    yield f"0 0 {backoff} {len(words)}\n"
    for (word, (tokens, log_prob)), symbol in zip(rows, symbols, strict=True):
        labels = [*tokens, backoff + symbol] if symbol else tokens
        path = [0, *range(state + 1, state + len(labels)), 0]
        state += len(labels) - 1
        yield f"0 {path[1]} {labels[0]} {word} {abs(log_prob):g}\n"
        for place in range(1, len(labels)):
            yield f"{path[place]} {path[place + 1]} {labels[place]} 0\n"
    yield "0\n"
