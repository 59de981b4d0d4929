"""Checked values from the fields of a manifest: times, paths and JSON objects."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.disk_table import Origin

# Where one name has several, the earliest is taken: the lossless ones first, and videos last.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".sph", ".aiff", ".aif", ".au", ".caf", ".w64", ".wv1", ".shn"),
    *(".opus", ".ogg", ".oga", ".mp3", ".m4a", ".aac", ".wma", ".mka", ".amr", ".ac3"),
    *(".webm", ".mp4", ".m4v", ".mov", ".mkv", ".avi", ".ogv", ".3gp", ".mpg", ".mpeg", ".wmv"),
)
# What Kaldi's own tools call the two sides of a telephone call.
_SIDES = {"A": 0, "B": 1}
# No recording lasts this long, and sample counts stay far from overflow.
_LATEST_SECONDS = 1e7


def seconds(value: object, name: str, origin: Origin, per_second: int = 1) -> float:
    """A time that is not negative. A decimal comma is accepted."""
    try:
        number = float(str(value).replace(",", ".")) / per_second
    except ValueError:
        number = math.nan
    if not 0 <= number < _LATEST_SECONDS:
        message = f"{name} is {value!r:.60}; write a time in seconds, such as 1.25"
        raise InputError(message, *origin)
    return number


def duration_until(end: object, start: float, origin: Origin) -> float:
    duration = seconds(end, "the end", origin) - start
    if duration < 0:
        raise InputError(f"the end, {end}, is before the start, {start}; mend the times", *origin)
    return duration


def channel_number(field: str, origin: Origin) -> int:
    if field in _SIDES:
        return _SIDES[field]
    if not (field.isdecimal() and len(field) < 5):
        raise InputError(f"the channel is {field!r:.60}; write a number from 0, A or B", *origin)
    return int(field)


def string(value: object, name: str, origin: Origin) -> str:
    """Text from JSON, where a number may stand for it and escapes can spell invalid characters."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str):
        cause = "is missing" if value is None else f"is {value!r:.60}"
        raise InputError(f"{name} {cause}; give it as a string", *origin)
    if "\0" in value or value.encode("utf-8", "ignore").decode() != value:
        raise InputError(f"{name} holds an escape that is no character; remove it", *origin)
    return value


def find_audio(written: str, folders: Sequence[Path], *, any_suffix: bool = False) -> str:
    """The absolute path of `written` in the first of `folders` that has it, else in the first."""
    spellings = dict.fromkeys([written, written.replace("\\", "/"), os.path.expanduser(written)])
    paths = [os.path.join(folder, spelling) for spelling in spellings for folder in folders]
    suffixes = ("", *AUDIO_SUFFIXES, ".WAV") if any_suffix else ("",)
    is_there = os.path.isfile if any_suffix else os.path.exists
    found = filter(is_there, (path + suffix for suffix in suffixes for path in paths))
    return str(Path(next(found, paths[0])).absolute())


def json_objects(
    path: Path, encoding: str | None = None
) -> Iterator[tuple[dict[str, Any], Origin]]:
    """The objects of a JSON Lines file, of one JSON array, or of SpeechBrain's object by id."""
    lines = read_lines(path, encoding=encoding, compose=False)
    for place, (number, line) in enumerate(lines):
        origin = Origin(str(path), number)
        if line.lstrip().startswith("[") or (not place and line.strip() == "{"):
            line = _join(chain([line], (later for _, later in lines)), origin)
        values = _parse(line, origin)
        if not place and isinstance(values, dict) and _is_by_id(values):
            values = [{"id": name, **value} for name, value in values.items()]
        for value in values if isinstance(values, list) else [values]:
            if not isinstance(value, dict):
                raise InputError("not a JSON object; write one {...} on each line", *origin)
            yield value, origin


def _is_by_id(content: dict[str, Any]) -> bool:
    return bool(content) and all(isinstance(value, dict) for value in content.values())


def _join(lines: Iterator[str], origin: Origin) -> str:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        size += len(line)
        if size > limits.MAX_DOCUMENT_CHARACTERS:
            message = f"a JSON file is limited to {limits.MAX_DOCUMENT_CHARACTERS:,} characters"
            raise InputError(f"{message}; convert it to JSON Lines", *origin)
    return "\n".join(parts)


def _parse(text: str, origin: Origin) -> Any:
    try:
        return json.loads(text.strip())
    except (ValueError, RecursionError) as error:
        message = f"not valid JSON ({error}); write one whole object on each line"
        raise InputError(message, *origin) from None
