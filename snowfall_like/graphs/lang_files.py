"""The files of a lang folder. docs/graphs.md describes them."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import (
    atomic_path,
    check_replaceable,
    read_json,
    write_json,
    write_text,
)
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.graphs.grammar import Grammar
from snowfall_like.graphs.graph import Graph
from snowfall_like.lang.arpa import NgramModel, write_arpa
from snowfall_like.lang.disambiguation import disambiguation_symbols
from snowfall_like.lang.lexicon import Lexicon

FORMAT_VERSION = 1
SUMMARY_FILE = "lang.json"
WORDS_FILE = "words.txt"
ARPA_FILE = "G.arpa.gz"
GRAMMAR_FILE = "G.safetensors"
LEXICON_FST_FILE = "L.fst.txt"
GRAPH_FILE = "HLG.safetensors"
REMEDY = "run `snowfall-like lang` again"


def check_output(out: StrPath) -> None:
    """The folder is replaced whole, so it must be new, empty or nothing but a lang folder."""
    lexicon = "tokens.txt", "lexicon.txt", "lexicon.json", LEXICON_FST_FILE
    check_replaceable(out, SUMMARY_FILE, *lexicon, WORDS_FILE, ARPA_FILE, GRAMMAR_FILE, GRAPH_FILE)


def write_lang(
    out: StrPath,
    lexicon: Lexicon,
    words: Sequence[str],
    grammar: Grammar,
    graph: Graph,
    lm: NgramModel | Path,
    **settings: Any,
) -> None:
    """Store all parts at once. `settings` go into the summary."""
    with atomic_path(out) as folder:
        folder.mkdir()
        lexicon.save(folder)
        write_text(folder / WORDS_FILE, "".join(f"{word} {i}\n" for i, word in enumerate(words)))
        write_text(folder / LEXICON_FST_FILE, "".join(_lexicon_fst(lexicon, words)))
        if isinstance(lm, Path):
            _link_or_copy(lm, folder / ARPA_FILE)
        else:
            write_arpa(lm, folder / ARPA_FILE)
        grammar.save(folder / GRAMMAR_FILE)
        graph.save(folder / GRAPH_FILE)
        summary = settings | {"tokens": len(lexicon.tokens), "words": len(words)}
        summary |= {"states": graph.num_states, "arcs": graph.num_arcs}
        summary["digest"] = _digest(folder, repr(summary))
        write_json(folder / SUMMARY_FILE, summary, FORMAT_VERSION)


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / SUMMARY_FILE).is_file():
        message = f"is not a lang folder (it has no {SUMMARY_FILE})"
        raise InputError(f"{message}; make one with `snowfall-like lang`", folder)
    summary = read_json(folder / SUMMARY_FILE, FORMAT_VERSION)
    kinds = {"topology": str, "digest": str, "words": int, "tokens": int, "separator": int}
    sound = all(isinstance(summary.get(key), kind) for key, kind in kinds.items())
    if not sound or summary["topology"] not in ("standard", "modified"):
        raise InputError(f"is damaged; {REMEDY}", folder / SUMMARY_FILE)
    return summary


def read_symbols(path: Path, count: int) -> list[str]:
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


def _digest(folder: Path, settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for name in ("tokens.txt", "lexicon.txt", WORDS_FILE, GRAMMAR_FILE):
        with open(folder / name, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
