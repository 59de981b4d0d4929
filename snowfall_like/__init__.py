"""Lattice-free MMI and minimum Bayes risk training of speech recognisers.

The names in `__all__` are the public interface; the modules behind them are internal. They load
on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snowfall_like.decoding.recognizer import Recognizer
    from snowfall_like.errors import InputError
    from snowfall_like.graphs.compiler import GraphCompiler
    from snowfall_like.lang.lexicon import Lexicon
    from snowfall_like.objectives.config import LossConfig
    from snowfall_like.objectives.loss import MmiMbrLoss
    from snowfall_like.objectives.sparse import create_sparse
    from snowfall_like.pretrain.extractor import RepresentationExtractor

__version__ = "0.1.0"
__all__ = [
    "GraphCompiler",
    "InputError",
    "Lexicon",
    "LossConfig",
    "MmiMbrLoss",
    "Recognizer",
    "RepresentationExtractor",
    "create_sparse",
]

_HOMES = {
    "GraphCompiler": "graphs.compiler",
    "InputError": "errors",
    "Lexicon": "lang.lexicon",
    "LossConfig": "objectives.config",
    "MmiMbrLoss": "objectives.loss",
    "Recognizer": "decoding.recognizer",
    "RepresentationExtractor": "pretrain.extractor",
    "create_sparse": "objectives.sparse",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
