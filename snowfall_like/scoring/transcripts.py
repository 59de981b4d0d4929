"""Kaldi's `text` files: an utterance's id and then its words, one utterance a line."""

import re
from collections.abc import Mapping, Sequence

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import write_text
from snowfall_like.base.textio import StrPath, read_lines, reread_lines

Transcripts = Mapping[str, Sequence[str]]


def read_transcripts(path: StrPath) -> dict[str, list[str]]:
    """Words by id. An id alone on its line has no words."""
    transcripts: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        name, *words = line.split()
        if transcripts.setdefault(name, words) != words:
            message = f"the id {name!r} is here twice with different words"
            raise InputError(f"{message}; begin each line with an id of its own", path, number)
    return transcripts


def write_transcripts(path: StrPath, transcripts: Transcripts) -> None:
    """Write in the order of the ids. White space in an id is written as in a URL: %20."""
    lines = (" ".join([as_field(name), *transcripts[name]]) + "\n" for name in sorted(transcripts))
    write_text(path, "".join(lines))


def read_speakers(path: StrPath) -> dict[str, str]:
    """Kaldi's utt2spk: the speaker of each utterance."""
    speakers = read_transcripts(path)
    for name, fields in speakers.items():
        if not fields:
            message = f"{name!r} has no speaker; write each line as `ID SPEAKER`"
            raise InputError(message, path, line_of(name, path))
    return {name: " ".join(fields) for name, fields in speakers.items()}


def line_of(name: str, path: StrPath | None) -> int | None:
    """Where the id `name` first stands, for an error."""
    return next((number for number, line in reread_lines(path) if line.split()[0] == name), None)


def as_field(name: str) -> str:
    return re.sub(r"\s", lambda space: f"%{ord(space[0]):02X}", name)
