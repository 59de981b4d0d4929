"""Kaldi data folders: `wav.scp`, and optionally `text`, `segments` and `utt2spk`.

The files need not be sorted. A `segments` line is `ID RECORDING START END [CHANNEL]`, where an end
of -1 is the recording's, and a channel counts from 0 or is A or B. A relative path is tried from
the current folder, the data folder and the two folders above it. A command runs once for all of its
segments.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import channel_number, duration_until, find_audio, seconds
from snowfall_like.data.sources.reading import Reading
from snowfall_like.data.utterance import NO_AUDIO, Audio, Track, Utterance


def kaldi_file(folder: Path, name: str) -> Path | None:
    paths = (folder / f"{name}{suffix}" for suffix in ("", ".gz", ".xz"))
    return next((path for path in paths if path.is_file()), None)


def read_kaldi(folder: Path, reading: Reading) -> Iterator[Utterance]:
    def fill(table: DiskTable, file: str, parse: Callable[[str, Origin], Any]) -> None:
        if path := kaldi_file(folder, file):
            # File names must keep their accents as written; ids are composed so that they match.
            expected = "lines that begin with an id"
            lines = read_lines(path, encoding=reading.encoding, compose=False, expected=expected)
            for number, line in lines:
                name, *rest = line.split(maxsplit=1)
                origin = Origin(str(path), number)
                table.add(_composed(name), parse("".join(rest).strip(), origin), origin)

    # Kaldi's paths start from the recipe's folder: the current one, or the one that holds data/.
    roots = [Path(), folder, *list(folder.absolute().parents)[:2]]
    with (
        DiskTable() as wavs,
        DiskTable() as texts,
        DiskTable() as speakers,
        DiskTable() as segments,
    ):
        fill(wavs, "wav.scp", lambda rest, origin: _track(rest, origin, roots))
        fill(texts, "text", lambda rest, _: " ".join(rest.split()))
        fill(speakers, "utt2spk", _speaker)
        fill(segments, "segments", _segment)
        segmented = len(segments) > 0
        stretches = segments if segmented else wavs
        for name, value, origin in stretches:
            recording, start, duration, channel = value if segmented else (name, 0.0, None, None)
            wav = wavs.get(recording)
            if wav is None:
                reading.left_out.add("segment without a recording", f"{origin}: {name}")
                continue
            audio = Audio(
                [Track(*wav.value)._replace(channels=None if channel is None else [channel])]
            )
            speaker, text = speakers.value(name), texts.value(name)
            origin = wav.origin if audio.commands else origin
            yield Utterance.whole(name, speaker, text, audio, origin, start, duration)
        for name, _, origin in texts:
            if stretches.get(name) is None:
                reading.left_out.add(NO_AUDIO, f"{origin}: {name}")


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _track(rest: str, origin: Origin, roots: list[Path]) -> Track:
    if not rest.strip("|"):
        raise InputError("the id has no audio; write `ID PATH`", *origin)
    if rest.endswith("|"):
        return Track(rest[:-1].strip(), is_command=True)
    if len(rest) > 2 and rest[0] == rest[-1] and rest[0] in "'\"":
        rest = rest[1:-1]
    return Track(find_audio(rest, roots))


def _speaker(rest: str, origin: Origin) -> str:
    if not rest:
        raise InputError("the id has no speaker; write `ID SPEAKER`", *origin)
    return " ".join(rest.split())


def _segment(rest: str, origin: Origin) -> tuple[str, float, float | None, int | None]:
    fields = rest.split()
    if len(fields) not in (3, 4):
        message = f"{len(fields) + 1} fields; write `ID RECORDING START END [CHANNEL]`"
        raise InputError(message, *origin)
    recording, first, last, *side = fields
    start = seconds(first, "the start", origin)
    to_the_end = re.fullmatch(r"-1([.,]0*)?", last)
    duration = None if to_the_end else duration_until(last, start, origin)
    return _composed(recording), start, duration, channel_number(side[0], origin) if side else None
