"""Making a lang folder from a lexicon and an n-gram model."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path, write_json, write_text
from snowfall_like.base.textio import StrPath
from snowfall_like.graphs import lang_dir
from snowfall_like.graphs.grammar import Grammar
from snowfall_like.graphs.lang_dir import LangDir
from snowfall_like.graphs.lexicon_grammar import compose_lexicon
from snowfall_like.graphs.topology import Topology, TopologyName
from snowfall_like.lang.arpa import NgramModel, write_arpa
from snowfall_like.lang.disambiguation import disambiguation_symbols
from snowfall_like.lang.lexicon import Lexicon

logger = logging.getLogger(__name__)

_OUR_FILES = {
    *("tokens.txt", "lexicon.txt", "lexicon.json"),
    *(lang_dir.SUMMARY_FILE, lang_dir.WORDS_FILE, lang_dir.LEXICON_FST_FILE),
    *(lang_dir.ARPA_FILE, lang_dir.GRAMMAR_FILE, lang_dir.GRAPH_FILE),
}


def build_lang(
    out: StrPath,
    lexicon: Lexicon,
    ngram_model: NgramModel,
    topology: TopologyName = "standard",
    *,
    separator: int = 0,
) -> LangDir:
    """The graph gets the words that both have, and the folder keeps the whole lexicon.

    A `separator` token is needed between words only, wherever the pronunciations end with it.
    """
    check_output(out)
    words, word_ids = _shared_words(lexicon, ngram_model)
    grammar = Grammar.from_ngrams(ngram_model, word_ids)
    return write_lang(out, lexicon, words, grammar, ngram_model, topology, separator)


def check_output(out: StrPath) -> None:
    """The folder is replaced whole, so it must be new, empty or nothing but a lang folder."""
    out = Path(out)
    if out.exists() and not out.is_dir():
        raise InputError("is a file; give a folder as --out", out)
    names = {path.name for path in out.iterdir()} if out.is_dir() else set()
    strange = sorted(names - _OUR_FILES if lang_dir.SUMMARY_FILE in names else names)
    if strange:
        message = f"holds {strange[0]}, which would be lost when the folder is replaced"
        raise InputError(f"{message}; move it, or choose another --out", out)


def write_lang(
    out: StrPath,
    lexicon: Lexicon,
    words: Sequence[str],
    grammar: Grammar,
    arpa: NgramModel | Path,
    topology: TopologyName,
    separator: int,
) -> LangDir:
    """Compose the graph of a `grammar` over the ids of `words`, and store all parts at once."""
    graph = Topology(topology).expand(compose_lexicon(lexicon, words, grammar, separator))
    graph = replace(graph, num_tokens=len(lexicon.tokens))
    with atomic_path(out) as folder:
        folder.mkdir()
        lexicon.save(folder)
        word_lines = (f"{word} {index}\n" for index, word in enumerate(words))
        write_text(folder / lang_dir.WORDS_FILE, "".join(word_lines))
        write_text(folder / lang_dir.LEXICON_FST_FILE, "".join(_lexicon_fst(lexicon, words)))
        if isinstance(arpa, Path):
            _link_or_copy(arpa, folder / lang_dir.ARPA_FILE)
        else:
            write_arpa(arpa, folder / lang_dir.ARPA_FILE)
        grammar.save(folder / lang_dir.GRAMMAR_FILE)
        graph.save(folder / lang_dir.GRAPH_FILE)
        summary: dict[str, str | int] = {
            "topology": topology,
            "separator": separator,
            "tokens": len(lexicon.tokens),
            "words": len(words),
            "states": graph.num_states,
            "arcs": graph.num_arcs,
        }
        summary["digest"] = _digest(folder, repr(summary))
        write_json(folder / lang_dir.SUMMARY_FILE, summary, lang_dir.FORMAT_VERSION)
    return LangDir(out)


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
    for name in ("tokens.txt", "lexicon.txt", lang_dir.WORDS_FILE, lang_dir.GRAMMAR_FILE):
        with open(folder / name, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
