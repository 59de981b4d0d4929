"""The user's cache: folders named by a digest of what they were made from."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from snowfall_like.base.cache_places import cache_root
from snowfall_like.base.storage import digest

MOST_BYTES = 8 * 10**9  # of one cache
_MOST_DISK_SHARE = 0.1
_NAME_LENGTH = 32
_ENTRY = re.compile(f"[0-9a-f]{{{_NAME_LENGTH}}}")


def cache_folder(kind: str) -> Path:
    return cache_root() / kind


def entry_name(key: str, *files: Path) -> str:
    return digest(files, key)[:_NAME_LENGTH]


def is_cached(entry: Path, summary: str) -> bool:
    """Whether `entry` is whole, as its `summary` file shows. If so, it counts as just used."""
    if not (entry / summary).is_file():
        return False
    with suppress(OSError):
        os.utime(entry)
    return True


def forget_oldest(cache: Path, summary: str | None = None, kept: int | None = None) -> None:
    """Bring `cache` down to its limit in bytes and to `kept` entries. The newest always stays."""
    with suppress(OSError):
        entries = newest_first(path for path in cache.iterdir() if _ENTRY.fullmatch(path.name))
        for path in entries[max(1, count_that_fit(entries[:kept])) :]:
            if summary:  # without it, what a killed process leaves here is not taken for whole
                (path / summary).unlink(missing_ok=True)
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def newest_first(entries: Iterable[Path]) -> list[Path]:
    return sorted(entries, key=lambda path: path.stat().st_mtime, reverse=True)


def count_that_fit(entries: list[Path]) -> int:
    """How many, from the first on, fit in `MOST_BYTES` and in a tenth of their disk."""
    total = 0
    for count, entry in enumerate(entries):
        total += size_in_bytes(entry)
        if total > min(MOST_BYTES, _MOST_DISK_SHARE * shutil.disk_usage(entry).total):
            return count
    return len(entries)


def size_in_bytes(entry: Path) -> int:
    """Of a file, or of all that a folder holds. Another process may be changing it."""
    total = 0
    for path in entry.rglob("*") if entry.is_dir() else [entry]:
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total
