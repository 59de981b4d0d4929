"""Manifests with a row an utterance: CSV, TSV and JSON Lines, as of Common Voice and NeMo."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.disk_table import Origin
from snowfall_like.data.sources.fields import (
    duration_until,
    find_audio,
    json_objects,
    seconds,
    string,
)
from snowfall_like.data.sources.naming import name_by_file
from snowfall_like.data.utterance import Audio, Utterance

# The names that each field goes by, best first, in lower case without spaces or punctuation.
_COLUMNS = {
    "audio": (
        *("audiofilepath", "audiopath", "audiofile", "audio", "wavfilename", "wavpath", "wav"),
        *("path", "filepath", "filename", "file"),
    ),
    "text": ("text", "sentence", "transcript", "transcription", "txt", "wrd", "words"),
    "id": ("id", "uttid", "utteranceid", "key"),
    "speaker": ("speaker", "speakerid", "spkid", "spk", "clientid"),
    "start": ("offset", "start", "starttime"),
    "end": ("end", "endtime"),
    "duration": ("duration",),
}
_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 30
_LINES_IN_A_ROW = 20
_DECIMAL_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')

Fields = tuple[dict[str, Any], Origin]


def read_delimited(path: Path) -> Iterator[Utterance]:
    return _utterances(path, _delimited_rows(path))


def read_json_lines(path: Path) -> Iterator[Utterance]:
    rows = (
        ({field: row[key] for field, key in _match_columns(row).items()}, origin)
        for row, origin in json_objects(path)
    )
    return _utterances(path, rows)


def _utterances(path: Path, rows: Iterator[Fields]) -> Iterator[Utterance]:
    # Common Voice keeps its audio in clips/, and NeMo's paths may start from the current folder.
    roots = [path.parent, path.parent / "clips", Path()]
    first = next(rows, None)
    if first is None:
        return
    utterances = (_utterance(fields, origin, roots) for fields, origin in chain([first], rows))
    yield from utterances if "id" in first[0] else name_by_file(utterances)


def _utterance(fields: Mapping[str, Any], origin: Origin, roots: list[Path]) -> Utterance:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    if "audio" not in given:
        raise InputError("no audio file is named; give one under `audio` or `path`", *origin)
    written = string(given["audio"], "the audio path", origin)
    name = os.path.splitext(written.replace("\\", "/"))[0]
    start, duration = 0.0, None
    # A duration alone describes the file, often roughly, and must not shorten it.
    if "start" in given or "end" in given:
        start = seconds(given.get("start", 0), "the start", origin)
        name += f"-{round(start * 1000):08d}"
        if "end" in given:
            duration = duration_until(given["end"], start, origin)
        elif "duration" in given:
            duration = seconds(given["duration"], "the duration", origin)
    name = string(given.get("id", name), "the id", origin)
    speaker = string(given.get("speaker", name), "the speaker", origin)
    text = None if fields.get("text") is None else string(fields["text"], "the text", origin)
    audio = Audio.file(find_audio(written, roots))
    return Utterance.whole(name, speaker, text, audio, origin, start, duration)


def _match_columns(names: Iterable[str]) -> dict[str, str]:
    """Each field that is present, and the name it has here."""
    plain = {re.sub(r"[\W_]", "", name.casefold()): name for name in reversed(list(names))}
    present = {field: [plain[n] for n in known if n in plain] for field, known in _COLUMNS.items()}
    return {field: found[0] for field, found in present.items() if found}


def _delimited_rows(path: Path) -> Iterator[Fields]:
    header_line, delimiter, header = _find_header(path)
    places = {field: header.index(name) for field, name in _match_columns(header).items()}
    width = max(place for place, name in enumerate(header) if name) + 1
    lines = islice(read_lines(path, keep_blank=True, compose=False), header_line, None)

    def fits(cells: list[str]) -> bool:
        return len(cells) > max(places.values()) and not any(cells[len(header) :])

    if delimiter in "\t|":
        rows = _loosely_quoted_rows(path, lines, delimiter, fits)
    else:
        rows = _csv_rows(path, lines, delimiter, header_line)
    for cells, origin in rows:
        if not any(cells) or cells == header:
            continue
        if not fits(cells):
            message = f"{len(cells)} cell(s) under a header of {width}; put one utterance on each"
            raise InputError(f"{message} row, and quotes around text with {delimiter!r}", *origin)
        fields = {field: cells[place] for field, place in places.items()}
        # Spreadsheets separate by semicolons just where the comma is the decimal mark.
        if delimiter != ";" and ("start" in fields or "end" in fields):
            _check_commas(fields, origin)
        yield fields, origin


def _check_commas(fields: Mapping[str, str], origin: Origin) -> None:
    for name in ("start", "end", "duration"):
        if _DECIMAL_OR_THOUSANDS.fullmatch(value := fields.get(name, "")):
            readings = f"{value.replace(',', '.')} or {value.replace(',', '')}"
            raise InputError(
                f"the {name}, {value}, can be read two ways; write {readings}", *origin
            )


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """The first line that names an audio column and a text column, or else an audio column."""
    found = []
    for number, line in islice(read_lines(path, compose=False), _LINES_ABOVE_HEADER + 1):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            header = [cell.strip() for cell in cells]
            columns = _match_columns(header)
            if "audio" in columns:
                found.append(("text" in columns, -number, len(header), delimiter, header))
    if not found:
        message = "no header names an audio column; begin with a line such as `audio,text,speaker`"
        raise InputError(message, path, 1)
    _, negated_number, _, delimiter, header = max(found)
    return -negated_number, delimiter, header


def _loosely_quoted_rows(
    path: Path, lines: Iterator[tuple[int, str]], delimiter: str, fits: Callable[[list[str]], bool]
) -> Iterator[tuple[list[str], Origin]]:
    """A row a line, unless only reading it as quoted cells makes it fit under the header.

    Common Voice leaves quotation marks unpaired, and a CSV reader would join rows at them.
    Spreadsheets quote a cell that holds a tab or a line break.
    """

    def split(line: str) -> list[str]:
        return [_unquote(cell.strip()) for cell in line.split(delimiter)]

    ahead = deque(islice(lines, _LINES_IN_A_ROW))
    while ahead:
        number, line = ahead[0]
        cells, used = split(line), 1
        if '"' in line:
            reader = csv.reader(
                (text + "\n" for _, text in ahead), delimiter=delimiter, strict=True
            )
            with suppress(csv.Error):
                quoted = [cell.strip() for cell in next(reader)]
                alone = (split(text) for _, text in islice(ahead, reader.line_num))
                if fits(quoted) and not all(map(fits, filter(any, alone))):
                    cells, used = quoted, reader.line_num
        yield cells, Origin(str(path), number)
        for _ in range(used):
            ahead.popleft()
        ahead.extend(islice(lines, used))


def _csv_rows(
    path: Path, lines: Iterator[tuple[int, str]], delimiter: str, header_line: int
) -> Iterator[tuple[list[str], Origin]]:
    text = (line.rstrip() + "\n" for _, line in lines)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            yield [cell.strip() for cell in cells], Origin(str(path), number)
            number = header_line + reader.line_num + 1
    except csv.Error as error:
        message = f'not valid CSV ({error}); close each quotation mark, and write " in text as ""'
        raise InputError(message, path, number) from None


def _unquote(cell: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
