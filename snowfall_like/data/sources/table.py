"""Manifests with a row an utterance: CSV, TSV and JSON Lines, as of Common Voice, NeMo,
SpeechBrain and LJSpeech.

- Commas, semicolons, tabs or `|` separate the cells, and up to 30 lines may precede the header.
- A relative path is tried from the manifest's folder, its `clips/` and the current folder.
  SpeechBrain's `$data_root/` and `{data_root}/` at its start are dropped.
- Times may have a decimal comma. `1,250` is refused as ambiguous, unless semicolons separate the
  cells.
- Whole numbers under `start` and `stop` are samples, as in SpeechBrain, if that fits `duration`
  better than seconds do, or with no `duration` if they lie over 300 apart. A row that contradicts
  its `duration` is an error.
- A `duration` alone shortens the file only in NeMo's manifests, and only if the file is over half a
  second longer.
- A text column that is empty in every row is an error, unless untranscribed audio is allowed.
"""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from os.path import isfile
from pathlib import Path
from typing import Any

from snowfall_like.base import file_kinds, limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.audio import SAMPLE_RATE, AudioInfo, audio_info
from snowfall_like.data.disk_table import Origin
from snowfall_like.data.sources.fields import (
    channel_number,
    duration_until,
    find_audio,
    json_objects,
    seconds,
    string,
)
from snowfall_like.data.sources.reading import Reading, name_by_file
from snowfall_like.data.transcripts import parse_script
from snowfall_like.data.utterance import Audio, Track, Utterance
from snowfall_like.lang.spelling import is_unspaced

_EXPECTED = "a manifest, or a folder of recordings with their transcripts"
_STARTS, _ENDS = ("offset", "start", "starttime", "begin", "begintime"), ("end", "endtime")
# The names that each field goes by, best first, in lower case without spaces or punctuation.
_COLUMNS = {
    "audio": (
        *("audiofilepath", "audiopath", "audiofile", "audio", "wavfilename", "wavpath", "wav"),
        *("path", "filepath", "filename", "file"),
    ),
    "text": (
        *("text", "sentence", "transcript", "transcription", "txt", "wrd", "words"),
        "normalizedtext",
    ),
    "id": ("id", "uttid", "utteranceid", "key"),
    "speaker": ("speaker", "speakerid", "spkid", "spk", "clientid"),
    "start": tuple(name + unit for unit in ("", "sec", "seconds") for name in _STARTS),
    "end": tuple(name + unit for unit in ("", "sec", "seconds") for name in _ENDS),
    "start_ms": tuple(name + "ms" for name in _STARTS),
    "end_ms": tuple(name + "ms" for name in (*_ENDS, "stop")),
    "stop": ("stop",),
    "duration": ("duration",),
    "channel": ("channel",),
}
# Columns that say which part of a file is meant, but in a unit that would be a guess.
_OTHER_TIMES = re.compile(r"(start|begin|offset|end|stop)(time)?(ms|milli|sec|sample|frame).*")
_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 30
_LINES_IN_A_ROW = 20
_DECIMAL_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_COUNT = re.compile(r"[0-9]{1,15}(\.0)?")
_SHORTEST_SPEECH_SECONDS = 0.1
_ROUGH_SECONDS = 0.5
# SpeechBrain's placeholder for the corpus's folder.
_DATA_ROOT = re.compile(r"^(\$data_(root|folder)|\{data_(root|folder)\})/")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')

Fields = tuple[dict[str, Any], Origin]
Lines = list[tuple[int, str]]


def read_delimited(path: Path, reading: Reading) -> Iterator[Utterance]:
    lines = read_lines(path, encoding=reading.encoding, compose=False, expected=_EXPECTED)
    top = list(islice(lines, _LINES_ABOVE_HEADER + 1))
    rows = _ljspeech_rows(path, top, lines) or _delimited_rows(path, top, reading.encoding)
    return row_utterances(path, rows, reading)


def read_json_lines(path: Path, reading: Reading) -> Iterator[Utterance]:
    _check_times(next(json_objects(path, reading.encoding), ({},))[0], path)
    # To NeMo a duration alone is the file's first seconds, and to others only its rough length.
    rows = (
        ({f: row[k] for f, k in match_columns(row).items()} | {"cuts": "audio_filepath" in row}, at)
        for row, at in json_objects(path, reading.encoding)
    )
    return row_utterances(path, rows, reading)


def row_utterances(path: Path, rows: Iterator[Fields], reading: Reading) -> Iterator[Utterance]:
    # Common Voice keeps its audio in clips/, and NeMo's paths may start from the current folder.
    roots = [path.parent, path.parent / "clips", Path()]
    first = next(rows, None)
    if first is None:
        return
    utterances = (_utterance(fields, origin, roots) for fields, origin in chain([first], rows))
    has_text = False
    for utterance in utterances if "id" in first[0] else name_by_file(utterances):
        text = utterance.segments[0].text or ""
        has_text |= bool(text.strip())
        yield utterance
    if reading.needs_text and "text" in first[0] and not has_text:
        way_out = "fill it in, or pass --allow-untranscribed for pre-training"
        raise InputError(f"the text column is empty in every row; {way_out}", *first[1])


def _utterance(fields: Mapping[str, Any], origin: Origin, roots: list[Path]) -> Utterance:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    if "audio" not in given:
        raise InputError("no audio file is named; give one under `audio` or `path`", *origin)
    written = string(given["audio"], "the audio path", origin)
    path = find_audio(_DATA_ROOT.sub("", written), roots)
    name = os.path.splitext(written.replace("\\", "/"))[0]
    start, duration, channels = 0.0, None, None
    for edge in "start", "end":
        if edge not in given and f"{edge}_ms" in given:
            given[edge] = seconds(given[f"{edge}_ms"], f"the {edge}", origin, per_second=1000)
    if "channel" in given and (count := _header(path).channels) > 1:
        channels = [channel_number(str(given["channel"]), origin)]
        if channels[0] >= count:
            raise InputError(f"the file has {count} channels; count them from 0", *origin)
        name += f"-{channels[0]}"
    if "stop" in given and "end" not in given:
        given = _in_seconds(given, path, origin)
    if "start" in given or "end" in given:
        start = seconds(given.get("start", 0), "the start", origin)
        name += f"-{round(start * 1000):08d}"
        if "end" in given:
            duration = duration_until(given["end"], start, origin)
        elif "duration" in given:
            duration = seconds(given["duration"], "the duration", origin)
    elif given.get("cuts") and "duration" in given:
        stated = seconds(given["duration"], "the duration", origin)
        duration = stated if 0 < stated < _header(path).seconds - _ROUGH_SECONDS else None
    if duration is not None and "stop" in given and "duration" in given:
        stated = seconds(given["duration"], "the duration", origin)
        if abs(duration - stated) > _ROUGH_SECONDS:
            message = f"start and stop are {duration:g} s apart, and the duration is {stated:g} s"
            raise InputError(f"{message}; write samples as plain digits, or mend the row", *origin)
    name = string(given.get("id", name), "the id", origin)
    speaker = string(given.get("speaker", name), "the speaker", origin)
    text = None if fields.get("text") is None else string(fields["text"], "the text", origin)
    if text and "\n" in text and file_kinds.text_kind(text):  # the content of a subtitle file
        text = parse_script(text, origin.path).text
    audio = Audio([Track(path, channels=channels)])
    return Utterance.whole(name, speaker, text, audio, origin, start, duration)


def _header(path: str) -> AudioInfo:
    with suppress(InputError):  # reported when the file's turn comes
        return audio_info(path)
    return AudioInfo(SAMPLE_RATE, 1, 0.0)


def _in_seconds(given: dict[str, Any], path: str, origin: Origin) -> dict[str, Any]:
    """A row with a `stop`, which SpeechBrain counts in samples and others in seconds."""
    start, stop = str(given.get("start", 0)), str(given["stop"])
    if stop in ("0", "-1"):  # SpeechBrain's ways to say "to the end"
        given = {name: value for name, value in given.items() if name != "duration"}
    elif not (_COUNT.fullmatch(start) and _COUNT.fullmatch(stop)):
        return {**given, "end": stop}
    if not _COUNT.fullmatch(start):
        return given
    rate, first, length = _header(path).rate, float(start), float(stop) - float(start)
    if stop in ("0", "-1"):
        return {**given, "start": first / rate}
    if "duration" in given:
        duration = seconds(given["duration"], "the duration", origin)
        in_samples = abs(length / rate - duration) < abs(length - duration)
    else:
        in_samples = length > limits.MAX_UTTERANCE_SECONDS
        if in_samples and length < _SHORTEST_SPEECH_SECONDS * rate:
            message = f"start and stop, {start} and {stop}, may be samples or seconds"
            raise InputError(f"{message}; add a `duration` column in seconds", *origin)
    unit = rate if in_samples else 1
    return {**given, "start": first / unit, "end": float(stop) / unit}


def match_columns(names: Iterable[str]) -> dict[str, str]:
    """Each field that is present, and the name it has here."""
    plain = {_plain(name): name for name in reversed(list(names))}
    present = {field: [plain[n] for n in known if n in plain] for field, known in _COLUMNS.items()}
    return {field: found[0] for field, found in present.items() if found}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _check_times(names: Collection[str], path: Path) -> None:
    """Refuse times that are not read: every row would be taken for the whole of its file."""
    read = match_columns(names)
    unread = [n for n in names if _OTHER_TIMES.fullmatch(_plain(n)) and n not in read.values()]
    if unread and not read.keys() & {"end", "end_ms", "stop"}:
        message = f"the unit of the column(s) {', '.join(unread)} is not known"
        raise InputError(f"{message}; give `start` and `end` in seconds", path)


def _ljspeech_rows(
    path: Path, top: Lines, rest: Iterator[tuple[int, str]]
) -> Iterator[Fields] | None:
    """`FILE|TEXT` or `FILE|TEXT|TEXT AS SPOKEN`, if the file has that form.

    It has no header and no quoting, and FILE may lack its suffix and its folder `wavs`. A speaker
    may stand before or after the only text.
    """
    find = partial(find_audio, folders=[path.parent / "wavs", path.parent, Path()], any_suffix=True)
    rows = [[cell.strip() for cell in line.split("|")] for _, line in top if "|" in line]
    has_header = any("audio" in match_columns(row) and not isfile(find(row[0])) for row in rows)
    if has_header or not any(isfile(find(row[0])) for row in rows):
        return None
    first_cells, last_cells = ([row[place] for row in rows if len(row) == 3] for place in (1, 2))
    names = None
    if _are_speakers(last_cells, first_cells):
        names = "text", "speaker"
    elif _are_speakers(first_cells, last_cells):
        names = "speaker", "text"

    def fields(number: int, line: str) -> Fields:
        file, *texts = (cell.strip() for cell in line.split("|"))
        if len(texts) not in (1, 2):
            raise InputError(f"{len(texts) + 1} cell(s); write `FILE|TEXT`", path, number)
        row = {"audio": find(file), "text": texts[-1] or texts[0]}
        if names and len(texts) == 2:
            row.update(zip(names, texts, strict=True))
        return row, Origin(str(path), number)

    first = next(number for number, line in top if "|" in line)  # a title may stand above
    return (fields(number, line) for number, line in chain(top, rest) if number >= first)


def _are_speakers(cells: list[str], texts: list[str]) -> bool:
    """Whether `cells` are single words or numbers, beside `texts` that are more than that."""
    if not all(len(cell.split()) == 1 for cell in cells) or all(map(str.isdecimal, texts)):
        return False
    is_longer = any(" " in text or is_unspaced(text) for text in texts)
    return all(map(str.isdecimal, cells)) or (is_longer and not any(map(is_unspaced, cells)))


def _delimited_rows(path: Path, top: Lines, encoding: str | None) -> Iterator[Fields]:
    header_line, delimiter, header = _find_header(path, top)
    _check_times(header, path)
    places = {field: header.index(name) for field, name in match_columns(header).items()}
    width = max(place for place, name in enumerate(header) if name) + 1
    every = read_lines(path, encoding=encoding, keep_blank=True, compose=False)
    lines = islice(every, header_line, None)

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
        if delimiter != ";" and fields.keys() & {"start", "end", "start_ms", "end_ms"}:
            _check_commas(fields, origin)
        yield fields, origin


def _check_commas(fields: Mapping[str, str], origin: Origin) -> None:
    for name in ("start", "end", "start_ms", "end_ms", "stop", "duration"):
        if _DECIMAL_OR_THOUSANDS.fullmatch(value := fields.get(name, "")):
            readings = f"{value.replace(',', '.')} or {value.replace(',', '')}"
            raise InputError(
                f"the {name}, {value}, can be read two ways; write {readings}", *origin
            )


def _find_header(path: Path, top: Lines) -> tuple[int, str, list[str]]:
    """The first line that names an audio column and a text column, or else an audio column."""
    found = []
    for number, line in top:
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            header = [cell.strip() for cell in cells]
            columns = match_columns(header)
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
