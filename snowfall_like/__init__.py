"""Lattice-free MMI and minimum Bayes risk training of speech recognisers.

The names in `__all__` are the public interface; the modules behind them are internal. They load
on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from snowfall_like.base.cache_places import redirect_library_caches

if TYPE_CHECKING:
    from snowfall_like.base.errors import InputError as InputError
    from snowfall_like.data.front_end import FrontEnd as FrontEnd
    from snowfall_like.decoding.decoder import Decoder as Decoder
    from snowfall_like.decoding.lattices.lattice import Lattice as Lattice
    from snowfall_like.decoding.transcript import Transcript as Transcript
    from snowfall_like.engines.intersect import intersect as intersect
    from snowfall_like.engines.k2.sparse import create_sparse as create_sparse
    from snowfall_like.engines.paths import Paths as Paths
    from snowfall_like.graphs.graph import Graph as Graph
    from snowfall_like.graphs.token_graph import TokenGraph as TokenGraph
    from snowfall_like.graphs.topology import Topology as Topology
    from snowfall_like.lang.lang_dir import Lang as Lang
    from snowfall_like.lang.lexicon import Lexicon as Lexicon
    from snowfall_like.models.encoders.extractor import (
        RepresentationExtractor as RepresentationExtractor,
    )
    from snowfall_like.objectives.compiler import GraphCompiler as GraphCompiler
    from snowfall_like.objectives.config import LossConfig as LossConfig
    from snowfall_like.objectives.loss import MmiMbrLoss as MmiMbrLoss
    from snowfall_like.objectives.mmi_loss import MmiLoss as MmiLoss
    from snowfall_like.objectives.output import LossOutput as LossOutput
    from snowfall_like.recognition.recognizer import Recognizer as Recognizer

__version__ = "0.2.0"
_HOMES = {
    "Decoder": "decoding.decoder",
    "FrontEnd": "data.front_end",
    "Graph": "graphs.graph",
    "GraphCompiler": "objectives.compiler",
    "InputError": "base.errors",
    "Lang": "lang.lang_dir",
    "Lattice": "decoding.lattices.lattice",
    "Lexicon": "lang.lexicon",
    "LossConfig": "objectives.config",
    "LossOutput": "objectives.output",
    "MmiLoss": "objectives.mmi_loss",
    "MmiMbrLoss": "objectives.loss",
    "Paths": "engines.paths",
    "Recognizer": "recognition.recognizer",
    "RepresentationExtractor": "models.encoders.extractor",
    "TokenGraph": "graphs.token_graph",
    "Topology": "graphs.topology",
    "Transcript": "decoding.transcript",
    "create_sparse": "engines.k2.sparse",
    "intersect": "engines.intersect",
}
__all__ = list(_HOMES)

# numba chooses its cache folder as soon as a module with a kernel is imported.
redirect_library_caches()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
