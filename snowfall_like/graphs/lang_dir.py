"""A lang folder: tokens, words, lexicon, language model and decoding graph. Opens without k2."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_json
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.graphs.graph import Graph
from snowfall_like.lang.lexicon import Lexicon

FORMAT_VERSION = 1
SUMMARY_FILE = "lang.json"
WORDS_FILE = "words.txt"
ARPA_FILE = "G.arpa.gz"
GRAMMAR_FILE = "G.safetensors"
LEXICON_FST_FILE = "L.fst.txt"
GRAPH_FILE = "HLG.safetensors"

_REMEDY = "run `snowfall-like lang` again"


class LangDir:
    """Each part is read when it is first asked for, and then kept."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        if not (self.folder / SUMMARY_FILE).is_file():
            message = f"is not a lang folder (it has no {SUMMARY_FILE})"
            raise InputError(f"{message}; make one with `snowfall-like lang`", folder)
        summary = read_json(self.folder / SUMMARY_FILE, FORMAT_VERSION)
        kinds = {"topology": str, "digest": str, "words": int, "tokens": int, "separator": int}
        sound = all(isinstance(summary.get(key), kind) for key, kind in kinds.items())
        if not sound or summary["topology"] not in ("standard", "modified"):
            raise InputError(f"is damaged; {_REMEDY}", self.folder / SUMMARY_FILE)
        self.summary = summary
        self.topology: Literal["standard", "modified"] = summary["topology"]
        self.digest: str = summary["digest"]  # differs whenever the lexicon or the graph does
        self.separator: int = summary["separator"]  # the token between words, or 0 for none
        self.arpa = self.folder / ARPA_FILE

    def __repr__(self) -> str:
        return f"LangDir({str(self.folder)!r})"

    @cached_property
    def lexicon(self) -> Lexicon:
        """Every word with a pronunciation, also those that the language model lacks."""
        return Lexicon.load(self.folder)

    @cached_property
    def tokens(self) -> list[str]:
        """The same as `lexicon.tokens`, without reading the lexicon."""
        return self._symbols("tokens.txt", self.summary["tokens"])

    @cached_property
    def words(self) -> list[str]:
        """The words that the graph can put out, by id, in the lexicon's spelling. 0 is `<eps>`."""
        return self._symbols(WORDS_FILE, self.summary["words"])

    def search_graph(self) -> Graph:
        return self._graph

    @cached_property
    def _graph(self) -> Graph:
        path = self.folder / GRAPH_FILE
        graph = Graph.load(path, self.summary["words"])
        if (graph.num_tokens, graph.num_arcs) != (self.summary["tokens"], self.summary.get("arcs")):
            raise InputError(f"belongs to another lang folder; {_REMEDY}", path)
        return graph

    def _symbols(self, name: str, count: int) -> list[str]:
        path = self.folder / name
        symbols: list[str] = []
        for number, line in read_lines(path, compose=False):
            symbol, *rest = line.split()
            if rest != [str(len(symbols))]:
                raise InputError(f"expected `SYMBOL {len(symbols)}`; {_REMEDY}", path, number)
            symbols.append(symbol)
        if len(symbols) != count:
            raise InputError(f"has {len(symbols):,} lines and not {count:,}; {_REMEDY}", path)
        return symbols
