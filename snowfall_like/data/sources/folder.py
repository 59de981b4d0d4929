"""Trees of audio files, with LibriSpeech's `*.trans.txt` or a transcript beside each file.

A transcript with times makes an utterance of each cue or interval. Its name may have more than the
recording's, as in `talk.en.srt`, and --tier then chooses among several. It may lie in another
folder if no two recordings have that name, and an ELAN file may name its recording inside.

Of several kinds, plain text is taken for a short recording, and times for a long one.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import fold
from snowfall_like.base.textio import read_lines, read_text
from snowfall_like.data.audio import audio_info
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import AUDIO_SUFFIXES
from snowfall_like.data.sources.reading import Reading, name_by_file
from snowfall_like.data.transcripts import (
    PLAIN_SUFFIXES,
    SUBTITLE_SUFFIXES,
    TIER_SUFFIXES,
    Script,
    read_script,
    split_name,
)
from snowfall_like.data.transcripts.elan import linked_media
from snowfall_like.data.transcripts.tiers import NoSuchTier, is_asked_for
from snowfall_like.data.utterance import NO_AUDIO, Audio, Utterance

_NOTES = {"readme", "license", "licence", "speakers", "chapters", "books"}
_ORDER = TIER_SUFFIXES + SUBTITLE_SUFFIXES + PLAIN_SUFFIXES
_LAST_PART = re.compile(r"\.[^\W\d][^.]*$")
_SHORT_SECONDS = 30.0


def transcript_suffixes(folder: Path) -> Iterator[str]:
    names = filter(None, map(split_name, _walk(folder)))
    return (suffix for stem, suffix in names if stem.lower() not in _NOTES)


def read_folder(folder: Path, reading: Reading) -> Iterator[Utterance]:
    return name_by_file(_pair(folder, reading))


def _pair(folder: Path, reading: Reading) -> Iterator[Utterance]:
    """The key of a recording is its path within `folder`, without its suffix."""
    with DiskTable() as audio, DiskTable() as texts, DiskTable() as listed, DiskTable() as beside:
        for path in _walk(folder):
            within = path.relative_to(folder)
            stem, suffix = split_name(path) or ("", "")
            if path.suffix.lower() in AUDIO_SUFFIXES:
                rank = AUDIO_SUFFIXES.index(path.suffix.lower())
                _keep_best(audio, within.with_suffix(""), path, rank)
            elif stem.lower().endswith(".trans") and suffix in PLAIN_SUFFIXES:
                for number, line in read_lines(path, encoding=reading.encoding):
                    name, *words = line.split()
                    origin = Origin(str(path), number)
                    listed.add(str(within.parent / name), " ".join(words), origin)
            elif stem:
                texts.put(str(within), [stem, suffix], Origin(str(path)))
        _match(texts, audio, beside, reading)
        for key, _, origin in audio:
            speaker, sound = key.partition("/")[0], Audio.file(str(Path(origin.path).absolute()))
            if row := listed.get(key):
                speaker = Path(key).name.partition("-")[0]
                yield Utterance.whole(key, speaker, row.value, sound, origin)
            elif files := beside.value(key):
                yield from _utterances(key, speaker, sound, origin, files, reading)
            else:
                yield Utterance.whole(key, speaker, None, sound, origin)
        for key, _, origin in listed:
            if audio.get(key) is None:
                reading.left_out.add(NO_AUDIO, origin)


def _match(texts: DiskTable, audio: DiskTable, beside: DiskTable, reading: Reading) -> None:
    """List in `beside` each recording's transcripts: the suffix, the rest of the name, the path."""
    with DiskTable() as by_name:
        for key, _, _ in audio:
            name = fold(Path(key).name, False)
            by_name.put(name, None if by_name.get(name) else key)
        for within, (stem, suffix), origin in texts:
            for name in _recording_names(stem, suffix, origin.path, reading):
                key = str(Path(within).parent / name)
                if audio.get(key) is None:
                    key = "" if suffix in PLAIN_SUFFIXES else by_name.value(fold(name, False))
                if key:
                    label = stem[len(name) + 1 :] if stem.startswith(f"{name}.") else ""
                    beside.put(key, [*beside.value(key, []), [suffix, label, origin.path]])
                    break
            else:
                if stem.lower() not in _NOTES:
                    reading.left_out.add(NO_AUDIO, origin)


def _recording_names(stem: str, suffix: str, path: str, reading: Reading) -> Iterator[str]:
    """What a transcript's recording may be called, the likeliest first."""
    yield stem
    while (part := _LAST_PART.search(stem)) and (
        suffix not in PLAIN_SUFFIXES or part[0].lower() in AUDIO_SUFFIXES
    ):
        yield (stem := stem[: part.start()])
    if suffix == "eaf":
        yield from linked_media(read_text(path, reading.encoding), path)


def _utterances(
    key: str, speaker: str, sound: Audio, origin: Origin, files: list[list[str]], reading: Reading
) -> Iterator[Utterance]:
    path, tiers = _choose(files, origin.path, reading)
    try:
        script = read_script(path, reading.encoding, tiers, origin.path)
    except NoSuchTier as error:
        reading.left_out.add("no tier of that name", error)
        return
    if not script.is_timed:
        yield Utterance.whole(key, speaker, _whole_text(script, path), sound, origin)
        return
    for number, cue in enumerate(script.cues, 1):
        start = cue.start or 0.0
        duration = None if cue.end is None else max(round(cue.end - start, 6), 0.0)
        about = f"{key}-{number:04d}", cue.speaker or speaker, cue.text
        yield Utterance.whole(*about, sound, Origin(path, cue.line), start, duration)


def _whole_text(script: Script, path: str) -> str | None:
    """An empty text file says that nothing is spoken, and empty tiers that nobody has listened."""
    _, suffix = split_name(path) or ("", "")
    return script.text if suffix in PLAIN_SUFFIXES and not script.is_tiered else None


def _choose(files: list[list[str]], audio: str, reading: Reading) -> tuple[str, tuple[str, ...]]:
    """One of a recording's transcripts, and the values of --tier that are left for its tiers."""
    plain = [file for file in files if file[0] in PLAIN_SUFFIXES]
    timed = [file for file in files if file not in plain]
    if not timed or (plain and not reading.tiers and _is_short(audio)):
        return min(plain, key=lambda file: (file[1], _ORDER.index(file[0])))[2], reading.tiers
    asked = [file for file in timed if file[1] and is_asked_for(file[1], reading.tiers)]
    timed = asked or [file for file in timed if not file[1]] or timed
    suffix, label, path = min(timed, key=lambda file: _ORDER.index(file[0]))
    if rivals := [f for f in timed if f[2] != path and (f[1] != label or f[0] == suffix)]:
        names = ", ".join([path, *(file[2] for file in rivals)])
        way_out = f"choose one as in --tier {label}" if label else "keep one"
        raise InputError(f"has several transcripts ({names}); {way_out}", audio)
    return path, tuple(name for name in reading.tiers if not is_asked_for(label or "\0", [name]))


def _is_short(audio: str) -> bool:
    with suppress(InputError):  # reported when the file's turn comes
        return audio_info(audio).seconds <= _SHORT_SECONDS
    return True


def _keep_best(table: DiskTable, key: Path, path: Path, rank: int) -> None:
    earlier = table.get(str(key))
    if earlier is None or (rank, str(path)) < (earlier.value, earlier.origin.path):
        table.put(str(key), rank, Origin(str(path)))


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
