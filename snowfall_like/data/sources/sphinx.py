"""CMU Sphinx's two lists: `NAME.fileids` and `NAME.transcription`.

The source is either list, their folder, or the folder above `etc/`, and the audio is in `wav/`. A
transcript is `<s> WORDS </s> (FILE)`; `<sil>` and the `(2)` of a pronunciation are dropped.
"""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import find_audio
from snowfall_like.data.sources.reading import Reading, name_by_file
from snowfall_like.data.utterance import NO_AUDIO, Audio, Utterance

SUFFIXES = (".fileids", ".transcription")
_LINE = re.compile(r"(.*)\(([^()]+)\)\s*")
# Sentence marks, silences, and the number of a pronunciation, as in READ(2).
_NOT_SAID = re.compile(r"</?s>|<sil>|(?<=\S)\(\d+\)", re.IGNORECASE)


def read_sphinx(path: Path, reading: Reading) -> Iterator[Utterance]:
    files, transcription = map(path.with_suffix, SUFFIXES)
    return name_by_file(_pair(files, transcription, reading))


def _pair(files: Path, transcription: Path, reading: Reading) -> Iterator[Utterance]:
    """A transcript names only its file, so the n-th of a name goes with the n-th such file."""
    home = files.absolute().parent
    roots = [home.parent / "wav", home / "wav", home, home.parent, Path()]
    with DiskTable() as texts, DiskTable() as texts_named, DiskTable() as files_named:
        for number, line in read_lines(transcription, encoding=reading.encoding):
            origin = Origin(str(transcription), number)
            if not (match := _LINE.fullmatch(line)):
                raise InputError("the line names no file; write `<s> WORDS </s> (FILE)`", *origin)
            texts.put(_numbered(match[2], texts_named), _NOT_SAID.sub(" ", match[1]), origin)
        for number, line in read_lines(files, encoding=reading.encoding, compose=False):
            name, origin = line.strip().replace("\\", "/"), Origin(str(files), number)
            key = _numbered(name, files_named)
            text = texts.value(key)
            texts.put(key, None)
            audio = Audio.file(find_audio(name, roots, any_suffix=True))
            yield Utterance.whole(name, PurePosixPath(name).parent.name, text, audio, origin)
        for _, text, origin in texts:
            if text is not None:
                reading.left_out.add(NO_AUDIO, origin)


def _numbered(path: str, counts: DiskTable) -> str:
    name = unicodedata.normalize("NFC", path.strip().rpartition("/")[2])
    number = counts.value(name, 0) + 1
    counts.put(name, number)
    return f"{name} {number}"
