"""Trees of audio files, with LibriSpeech's `*.trans.txt` or a .txt or .lab beside each file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from snowfall_like.base.textio import read_lines
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import AUDIO_SUFFIXES
from snowfall_like.data.sources.reading import Reading, name_by_file
from snowfall_like.data.utterance import NO_AUDIO, Audio, Utterance
from snowfall_like.lang.normalise import without_sample_numbers

_TRANSCRIPT = re.compile(r"(.+?)(\.trans)?\.(txt|lab)(?:\.gz|\.xz)?", re.IGNORECASE | re.DOTALL)
_NOTES = {"readme", "license", "licence", "speakers", "chapters", "books"}
_TIMED_LABEL = re.compile(r"\s*[\d.]+\s+[\d.]+\s+(\S+)\s*")


def has_transcripts(folder: Path) -> bool:
    matches = (_TRANSCRIPT.fullmatch(path.name) for path in _walk(folder))
    return any(match and match[1].lower() not in _NOTES for match in matches)


def read_folder(folder: Path, reading: Reading) -> Iterator[Utterance]:
    return name_by_file(_pair(folder, reading))


def _pair(folder: Path, reading: Reading) -> Iterator[Utterance]:
    """Every table's key is the path within `folder`, without its suffix."""
    with DiskTable() as audio, DiskTable() as beside, DiskTable() as listed:
        for path in _walk(folder):
            within = path.relative_to(folder)
            if path.suffix.lower() in AUDIO_SUFFIXES:
                _keep_best(
                    audio, within.with_suffix(""), path, AUDIO_SUFFIXES.index(path.suffix.lower())
                )
            elif (match := _TRANSCRIPT.fullmatch(path.name)) and match[2]:
                for number, line in read_lines(path, encoding=reading.encoding):
                    name, *words = line.split()
                    listed.add(
                        str(within.parent / name), " ".join(words), Origin(str(path), number)
                    )
            elif match:
                _keep_best(beside, within.parent / match[1], path, match[3].lower() != "txt")
        for key, _, origin in audio:
            speaker, text = key.partition("/")[0], None
            if row := listed.get(key):
                speaker, text = Path(key).name.partition("-")[0], row.value
            elif row := beside.get(key):
                text = _read_transcript(row.origin.path, reading.encoding)
            yield Utterance.whole(
                key, speaker, text, Audio.file(str(Path(origin.path).absolute())), origin
            )
        for table in (listed, beside):
            for key, _, origin in table:
                if audio.get(key) is None and Path(key).name.lower() not in _NOTES:
                    reading.left_out.add(NO_AUDIO, origin)


def _keep_best(table: DiskTable, key: Path, path: Path, rank: int) -> None:
    earlier = table.get(str(key))
    if earlier is None or (rank, str(path)) < (earlier.value, earlier.origin.path):
        table.put(str(key), rank, Origin(str(path)))


def _read_transcript(path: str, encoding: str | None) -> str:
    lines = [line for _, line in read_lines(path, encoding=encoding)]
    # HTK's label files give a start and an end before each word.
    labels = [match[1] for line in lines if (match := _TIMED_LABEL.fullmatch(line))]
    is_timed = ".lab" in Path(path).name.lower() and len(labels) == len(lines)
    return " ".join(labels) if is_timed else without_sample_numbers(" ".join(lines))


def _walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Files that are not hidden. Links are followed, except back into a folder being walked."""
    real = folder.resolve()
    if real in ancestors:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry):
                yield from _walk(folder / entry.name, (*ancestors, real))
            else:
                yield folder / entry.name
