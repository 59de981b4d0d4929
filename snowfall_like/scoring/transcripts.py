"""Transcript files: Kaldi's `text`, with an id and then its words on each line, and sclite's."""

import re
from collections.abc import Iterable, Mapping, Sequence

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import write_result
from snowfall_like.base.textio import StrPath, read_lines, reread_lines
from snowfall_like.scoring.timed import Tracks, by_recording, by_segment, parse_tracks

Transcripts = Mapping[str, Sequence[str]]
_Lines = Sequence[tuple[int, str]]

_TRN_ID = re.compile(r"\(([^()\s]+)(?:\s+-?\d+)?\)\s*$")  # Sphinx puts a score after the id
_ALTERNATIVES = re.compile(r"(?<!\S)\{\s[^{}]*\s/\s")


def read_transcripts(path: StrPath, encoding: str | None = None) -> dict[str, list[str]]:
    """Words by id from a Kaldi or trn file, or by recording from a CTM or STM."""
    return _read(path, encoding)[0]


def read_sides(
    ref_path: StrPath, hyp_path: StrPath, encoding: str | None = None
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """References and hypotheses. Times are used if an STM meets a CTM."""
    (refs, segments), (hyps, words) = _read(ref_path, encoding), _read(hyp_path, encoding)
    if segments and words is not None and next(iter(segments.values()))[0].speaker:
        return by_segment(segments, words)
    return refs, hyps


def read_kaldi_text(path: StrPath, encoding: str | None = None) -> dict[str, list[str]]:
    """Words by id. An id alone on its line has no words."""
    return _by_id(((n, line.split()) for n, line in read_lines(path, encoding=encoding)), path)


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


def _read(path: StrPath, encoding: str | None) -> tuple[dict[str, list[str]], Tracks | None]:
    lines = list(read_lines(path, encoding=encoding))
    trn = _trn_rows(lines, path)
    tracks = None if trn else parse_tracks(lines, path)
    if not trn and tracks is None:
        return _by_id(((number, line.split()) for number, line in lines), path), None
    for number, line in lines:
        if _ALTERNATIVES.search(line) and line[:2] != ";;":
            raise InputError("alternatives such as { A / B } are not read; keep one", path, number)
    return (_by_id(trn, path) if tracks is None else by_recording(tracks)), tracks


def _trn_rows(lines: _Lines, path: StrPath) -> list[tuple[int, list[str]]]:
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
        rows.append((number, [match[1], *words]))
    return rows


def _by_id(rows: Iterable[tuple[int, list[str]]], path: StrPath) -> dict[str, list[str]]:
    transcripts: dict[str, list[str]] = {}
    for number, (name, *words) in rows:
        if transcripts.setdefault(name, words) != words:
            message = f"the id {name!r} is here twice with different words"
            raise InputError(f"{message}; give each line an id of its own", path, number)
    return transcripts
