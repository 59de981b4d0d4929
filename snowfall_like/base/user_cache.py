"""The user's cache: folders named by a digest of what they were made from."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from snowfall_like.base.storage import digest

_NAME_LENGTH = 32
_ENTRY = re.compile(f"[0-9a-f]{{{_NAME_LENGTH}}}")


def cache_folder(kind: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "snowfall-like" / kind


def entry_name(key: str, *files: Path) -> str:
    return digest(files, key)[:_NAME_LENGTH]


def is_cached(entry: Path, summary: str) -> bool:
    """Whether `entry` is whole, as its `summary` file shows. If so, it counts as just used."""
    if not (entry / summary).is_file():
        return False
    with suppress(OSError):
        os.utime(entry)
    return True


def forget_oldest(cache: Path, summary: str, kept: int) -> None:
    with suppress(OSError):
        ours = [path for path in cache.iterdir() if _ENTRY.fullmatch(path.name)]
        for path in sorted(ours, key=lambda path: path.stat().st_mtime)[:-kept]:
            # Without its summary, what a killed process leaves here is not taken for whole.
            (path / summary).unlink(missing_ok=True)
            shutil.rmtree(path)
