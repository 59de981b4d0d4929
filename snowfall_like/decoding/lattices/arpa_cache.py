"""Large ARPA files are parsed once: reading one takes longer than rescoring hours of speech."""

import logging
from contextlib import suppress
from pathlib import Path

from snowfall_like import __version__
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path, read_arrays, read_json, write_arrays, write_json
from snowfall_like.base.textio import StrPath
from snowfall_like.base.user_cache import cache_folder, entry_name, forget_oldest, is_cached
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.ngram_model import Level, NgramModel

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SMALLEST_BYTES = 10_000_000
_KEPT = 2
_SUMMARY, _ARRAYS = "model.json", "levels.safetensors"


def read_arpa_cached(path: StrPath, encoding: str | None = None) -> NgramModel:
    """`read_arpa`. A cache that is damaged or cannot be written costs only time."""
    path = Path(path)
    if not path.is_file() or path.stat().st_size < SMALLEST_BYTES:
        return read_arpa(path, encoding)
    entry = cache_folder("arpa") / entry_name(f"{__version__} {encoding or 'utf-8'}", path)
    with suppress(InputError, KeyError, OSError):
        if is_cached(entry, _SUMMARY):
            return _load(entry)
    logger.info("reading %s", path)
    model = read_arpa(path, encoding)
    try:
        _save(model, entry)
        logger.info("kept its arrays in %s, for a quick start next time", entry)
    except OSError as error:
        logger.warning("cannot keep it in %s (%s); set XDG_CACHE_HOME", entry.parent, error)
    forget_oldest(entry.parent, _SUMMARY, _KEPT)
    return model


def _save(model: NgramModel, entry: Path) -> None:
    arrays = {
        f"{order}.{name}": array
        for order, level in enumerate(model.levels)
        for name, array in level._asdict().items()
    }
    with atomic_path(entry) as folder:
        write_arrays(folder / _ARRAYS, arrays, FORMAT_VERSION)
        write_json(folder / _SUMMARY, {"order": model.order, "words": model.words}, FORMAT_VERSION)


def _load(entry: Path) -> NgramModel:
    summary = read_json(entry / _SUMMARY, FORMAT_VERSION)
    arrays = read_arrays(entry / _ARRAYS, FORMAT_VERSION)
    levels = [
        Level(*(arrays[f"{order}.{name}"] for name in Level._fields))
        for order in range(summary["order"])
    ]
    return NgramModel(summary["words"], levels)
