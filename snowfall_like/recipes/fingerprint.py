"""A digest of files and folders that changes when they do."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from snowfall_like.base.errors import InputError

# Reading a whole corpus at every start would take too long, so these count by size and date.
_AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aiff", ".au"}
_AUDIO_SUFFIXES |= {".m4a", ".aac", ".wma", ".webm", ".mp4", ".mkv", ".mov"}
_MAX_READ_BYTES = 64 * 2**20


def fingerprint(path: Path, ignore: Path) -> str:
    """The digest of a file, or of a folder without hidden entries and the subfolder `ignore`."""
    if not path.exists():
        raise InputError("no such file or folder; check the path", path)
    digest = hashlib.sha256()
    for file in _files(path, ignore) if path.is_dir() else [path]:
        digest.update(os.fsencode(file.relative_to(path)) + b"\0" + _describe(file))
    return digest.hexdigest()


def _files(folder: Path, ignore: Path) -> Iterator[Path]:
    visited = {ignore.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".") and Path(parent, name).resolve() not in visited
        ]
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _describe(file: Path) -> bytes:
    try:
        status = file.stat()
        if file.suffix.lower() in _AUDIO_SUFFIXES or not 0 < status.st_size <= _MAX_READ_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}".encode()
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        # The stage that reads the file says what is wrong with it.
        return b"unreadable"
