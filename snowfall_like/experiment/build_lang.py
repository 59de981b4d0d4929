"""Making a lang folder from a lexicon and an n-gram model."""

from collections.abc import Sequence

from snowfall_like.base.textio import StrPath
from snowfall_like.graphs.lang_dir import LangDir, from_ngrams
from snowfall_like.graphs.lang_files import check_output
from snowfall_like.graphs.topology import TopologyName
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.ngram_model import NgramModel

__all__ = ["build_lang", "check_output"]


def build_lang(
    out: StrPath,
    lexicon: Lexicon,
    ngram_model: NgramModel,
    topology: TopologyName = "standard",
    *,
    separator: int = 0,
    columns: Sequence[int] | None = None,
) -> LangDir:
    check_output(out)
    return from_ngrams(lexicon, ngram_model, topology, separator, columns).save(out)
