"""Transcript files: Kaldi's `text`, with an id and then its words on a line, sclite's, and JSON.

JSON is an object on each line, a list of them, or one object from ids to texts.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from snowfall_like.base import file_kinds
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import write_result
from snowfall_like.base.textio import StrPath, read_lines, reread_lines
from snowfall_like.scoring.alternatives import NULL, OPEN
from snowfall_like.scoring.timed import Tracks, by_recording, parse_tracks, sclite_fields

Transcripts = Mapping[str, Sequence[str]]
Lines = Sequence[tuple[int, str]]
Words = dict[str, list[str]]

_EXPECTED = "lines of `ID WORDS`, JSON Lines, or sclite's trn, STM or CTM"
_ID_KEYS = "id", "utt_id", "utterance_id", "key", "audio_filepath", "audio", "path", "file"
_TEXT_KEYS = "text", "sentence", "transcript", "transcription"
REF_KEYS = "ref", "reference", *_TEXT_KEYS
HYP_KEYS = "pred_text", "hyp", "hypothesis", "prediction", *_TEXT_KEYS
_HEADER = re.compile(
    rf'"?(?:{"|".join(_ID_KEYS)})"?\s*[,;|\t].*\b(?:{"|".join(REF_KEYS + HYP_KEYS)})\b',
    re.IGNORECASE,
)
_CELLS = re.compile(r'[^\s,;|]*\d[^\s,;|]*[,;|]"?[^\W\d]')
_TRN_ID = re.compile(r"\(([^()\s]+)(?:\s+-?\d+)?\)\s*$")  # Sphinx puts a score after the id


class Side(NamedTuple):
    """`words` is None for plain lines, which may or may not begin with ids."""

    path: StrPath
    lines: Lines  # with the blank ones
    words: Words | None = None
    is_sclites: bool = False
    tracks: Tracks | None = None

    @property
    def rows(self) -> list[tuple[int, list[str]]]:
        return [(number, line.split()) for number, line in self.lines if line.strip()]

    def by_id(self) -> Words:
        return by_id(self.rows, self.path) if self.words is None else self.words


def read_transcripts(path: StrPath, encoding: str | None = None) -> Words:
    """Words by id, or by recording from a CTM or STM."""
    side = read_side(path, encoding, REF_KEYS)
    if not side.is_sclites:
        return side.by_id()
    if any(OPEN in words for words in side.by_id().values()):
        raise InputError("only `score` reads alternatives such as { A / B }; keep one", path)
    return {name: [w for w in words if w != NULL] for name, words in side.by_id().items()}


def read_kaldi_text(path: StrPath, encoding: str | None = None) -> dict[str, list[str]]:
    """Words by id. An id alone on its line has no words."""
    lines = read_lines(path, encoding=encoding, expected="lines that begin with an id")
    return by_id(((number, line.split()) for number, line in lines), path)


def write_transcripts(path: StrPath, transcripts: Transcripts) -> None:
    """Write in the order of the ids. White space in an id is written as in a URL: %20."""
    lines = (" ".join([as_field(name), *transcripts[name]]) + "\n" for name in sorted(transcripts))
    write_result(path, "".join(lines))


def read_speakers(path: StrPath, encoding: str | None = None) -> dict[str, str]:
    """Kaldi's utt2spk: the speaker of each utterance."""
    speakers = read_kaldi_text(path, encoding)
    for name, fields in speakers.items():
        if not fields:
            message = f"{name!r} has no speaker; write each line as `ID SPEAKER`"
            raise InputError(message, path, line_of(name, path))
    return {name: " ".join(fields) for name, fields in speakers.items()}


def line_of(name: str, path: StrPath | None) -> int | None:
    """Where the id `name` first stands, for an error."""
    lines = reread_lines(path)
    return next((n for n, line in lines if line.split()[0] == name or f"({name})" in line), None)


def as_field(name: str) -> str:
    return re.sub(r"\s", lambda space: f"%{ord(space[0]):02X}", name)


def read_side(path: StrPath, encoding: str | None, text_keys: tuple[str, ...]) -> Side:
    lines = list(read_lines(path, encoding=encoding, keep_blank=True))
    filled = [(number, line) for number, line in lines if line.strip()]
    head = "".join(f"{line}\n" for _, line in filled[:20])
    if (kind := file_kinds.text_kind(head)) == file_kinds.JSON:
        return Side(path, lines, by_id(_json_rows(filled, text_keys, path), path))
    if _HEADER.match(head) or 2 * sum(bool(_CELLS.match(x)) for _, x in filled) > len(filled):
        kind = "a table"
    if kind:
        raise InputError(f"is {kind}; give {_EXPECTED}", path)
    if trn := _trn_rows(filled, path):
        return Side(path, lines, by_id(trn, path), True)
    if (tracks := parse_tracks(filled, path)) is not None:
        return Side(path, lines, by_recording(tracks), True, tracks)
    return Side(path, lines)


def _json_rows(
    lines: Lines, text_keys: tuple[str, ...], path: StrPath
) -> Iterator[tuple[int, list[str]]]:
    if not all(line.strip()[0] + line.strip()[-1] == "{}" for _, line in lines[:1]):
        lines = [(lines[0][0], "\n".join(line for _, line in lines))]
    count = 0
    for number, line in lines:
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON ({error}); mend it", path, number) from None
        if (
            isinstance(value, dict)
            and not lines[1:]
            and value.keys().isdisjoint(REF_KEYS + HYP_KEYS + _ID_KEYS)
        ):
            value = [
                {"id": k, **(v if isinstance(v, dict) else {"text": v})} for k, v in value.items()
            ]
        for row in value if isinstance(value, list) else [value]:
            row, count = row if isinstance(row, dict) else {"text": row}, count + 1
            if not isinstance(text := _first(row, text_keys), str):
                raise InputError('there is no text; write {"id": ..., "text": ...}', path, number)
            name = str(_first(row, _ID_KEYS, count))
            if row.get("offset") and "id" not in row:
                name += f"+{row['offset']}"
            yield number, [name, *unicodedata.normalize("NFC", text).split()]


def _first(row: Mapping[str, Any], keys: Iterable[str], default: Any = None) -> Any:
    return next((row[key] for key in keys if row.get(key) is not None), default)


def _trn_rows(lines: Lines, path: StrPath) -> list[tuple[int, list[str]]]:
    """The id and words of each line, or nothing unless most lines end in an `(ID)`."""
    found = [(n, line, _TRN_ID.search(line)) for n, line in lines if line[:2] != ";;"]
    ids = [match[1] for _, _, match in found if match]
    # Kaldi's lines may end in (laughter), but that repeats, and their first fields do not.
    firsts = {line.split()[0] for _, line, _ in found}
    if 2 * len(ids) <= len(found) or (len(set(ids)) < len(ids) and len(firsts) == len(found)):
        return []
    rows = []
    for number, line, match in found:
        if match is None:
            raise InputError("expected `WORDS (ID)`, as on the other lines; add it", path, number)
        words = [word for word in line[: match.start()].split() if word not in ("<s>", "</s>")]
        rows.append((number, [match[1], *sclite_fields(words, path, number)]))
    return rows


def by_id(rows: Iterable[tuple[int | None, list[str]]], path: StrPath) -> dict[str, list[str]]:
    transcripts: dict[str, list[str]] = {}
    for number, (name, *words) in rows:
        if transcripts.setdefault(name, words) != words:
            message = f"the id {name!r} is here twice with different words"
            raise InputError(f"{message}; give each line an id of its own", path, number)
    return transcripts
