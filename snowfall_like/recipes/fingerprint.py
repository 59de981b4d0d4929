"""A digest of files and folders that changes when they do."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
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


def corpus_fingerprint(
    sources: Iterable[Path], encoding: str | None, tiers: tuple[str, ...] = ()
) -> str:
    """The digest of the utterances that these corpora list, with their audio's sizes and dates.

    A manifest's own bytes say nothing of its audio, or of the `text` beside a `wav.scp`.
    """
    from snowfall_like.data.sources import read_corpus
    from snowfall_like.data.sources.reading import Reading
    from snowfall_like.data.utterance import LeftOut

    left_out, total = LeftOut(), 0
    left_out.is_quiet = True
    for source in dict.fromkeys(sources):
        for found in read_corpus(source, Reading(left_out, None, encoding, tiers=tiers)):
            files = [track.source for track in found.audio.tracks if not track.is_command]
            # Any word of a command may be a file that it reads.
            files += [word for command in found.audio.commands for word in _paths_in(command)]
            stamps = [_stamp(Path(file)) for file in files if os.path.isfile(file)]
            described = ascii((found.id, found.start, found.duration, stamps))
            described += ascii([tuple(segment) for segment in found.segments])
            # A sum, since the utterances come in no particular order.
            total += int(hashlib.sha256(described.encode()).hexdigest(), 16)
    return f"{total:x}"


def _paths_in(command: str) -> list[str]:
    return ["".join(found) for found in re.findall(r"""'(.*?)'|"(.*?)"|([^\s'"|<>=;]+)""", command)]


def _stamp(file: Path) -> bytes:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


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
        if file.suffix.lower() in _AUDIO_SUFFIXES or not 0 < file.stat().st_size <= _MAX_READ_BYTES:
            return _stamp(file)
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        # The stage that reads the file says what is wrong with it.
        return b"unreadable"
