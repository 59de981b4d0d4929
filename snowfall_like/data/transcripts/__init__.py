"""A recording's transcript as people keep it: plain text, subtitles, a TextGrid or an ELAN file.

The content tells which it is, and the file's name does not.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from snowfall_like.base import file_kinds
from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import join_words
from snowfall_like.base.textio import StrPath, read_text
from snowfall_like.data.transcripts.cue import Cue, is_name, is_speech, split_labels
from snowfall_like.data.transcripts.elan import read_elan
from snowfall_like.data.transcripts.subtitles import read_subtitles
from snowfall_like.data.transcripts.textgrid import read_textgrid
from snowfall_like.data.transcripts.tiers import spoken_cues
from snowfall_like.lang.normalise import without_sample_numbers

# Where a recording has several, the earliest is taken.
TIER_SUFFIXES = ("eaf", "textgrid")
SUBTITLE_SUFFIXES = ("vtt", "srt", "ass", "ssa", "sbv")
PLAIN_SUFFIXES = ("txt", "lab")
_NAME = re.compile(
    rf"(.+)\.({'|'.join(TIER_SUFFIXES + SUBTITLE_SUFFIXES + PLAIN_SUFFIXES)})(?:\.gz|\.xz)?",
    re.IGNORECASE | re.DOTALL,
)
_EXPECTED = "a transcript as plain text, SRT, WebVTT, TextGrid or ELAN"
_SUBTITLES = file_kinds.SUBRIP, file_kinds.WEBVTT, file_kinds.SUBSTATION
_HTK_LABEL = re.compile(r"\s*[\d.]+\s+[\d.]+\s+(\S+)\s*")
_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)\t(.*)")
# A start and an end in cells of their own, as in a CTM or the tables of ELAN, Praat and Whisper.
_TIME_CELLS = re.compile(
    r"(?:^\s*\d+[\s,;|]+\d+[\s,;|]|\t\d+\t\d+\t|(?<![^\s,;|])(?:\d+[.:][\d.:]*\d(?:[\s,;|]+|$)){2})"
    r"(?!\d{3}\b)"
)
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
# As Whisper prints them, and as typists and their programs put them into a text.
_TIME_STAMP = re.compile(rf"[\[(]{_CLOCK}[\d:.,\s>–-]*[\])]|#{_CLOCK}(?:-\d)?#")
# These could be a time of day that was said, unless several lines have one in the same place.
_LEADING_TIME = re.compile(rf"^\s*{_CLOCK}(?:\s*[-–>]+\s*{_CLOCK})?(?:\s+|$)")
_HEADING = re.compile(rf"\s*([^\W\d][\w.'’-]*(?:\s[\w.'’-]+){{0,2}})\s+{_CLOCK}\s*")


class Script(NamedTuple):
    """`is_tiered` tells that its times were marked in the sound, which subtitles' may not be."""

    cues: list[Cue]
    is_tiered: bool = False

    @property
    def text(self) -> str:
        """The words alone, a cue on each line."""
        return "\n".join(cue.text for cue in self.cues)

    @property
    def is_timed(self) -> bool:
        return any(cue.start is not None for cue in self.cues)


def split_name(path: StrPath) -> tuple[str, str] | None:
    """The stem and the lower-case suffix of a file that is named as a transcript."""
    match = _NAME.fullmatch(Path(path).name)
    return (match[1], match[2].lower()) if match else None


def read_script(
    path: StrPath, encoding: str | None = None, tiers: Sequence[str] = (), audio: StrPath = ""
) -> Script:
    """`tiers` are the values of --tier, and `audio` is the recording, which ELAN may offset."""
    text, (_, suffix) = read_text(path, encoding, _EXPECTED), split_name(path) or ("", "")
    is_plain = text.strip() and not file_kinds.text_kind(text)
    if is_plain and suffix in TIER_SUFFIXES + SUBTITLE_SUFFIXES:
        message = f"is not in the format of a .{suffix} file"
        raise InputError(f"{message}; export it again, or name it .txt if it is plain text", path)
    return parse_script(text, path, tiers, audio)


def parse_script(
    text: str, path: StrPath | None = None, tiers: Sequence[str] = (), audio: StrPath = ""
) -> Script:
    kind = file_kinds.text_kind(text)
    if kind in _SUBTITLES:
        return _script(read_subtitles(text, kind, path, tiers))
    if kind == file_kinds.TEXTGRID:
        return _script(spoken_cues(read_textgrid(text, path), tiers, path), True)
    if kind == file_kinds.ELAN:
        return _script(spoken_cues(read_elan(text, path, Path(audio).stem), tiers, path), True)
    if kind:
        raise InputError(f"{'is' if path else 'the text is'} {kind}; give {_EXPECTED}", path)
    return _script(_plain(text, path))


def _script(cues: Iterable[Cue], is_tiered: bool = False) -> Script:
    tidy = (cue._replace(text=" ".join(cue.text.split())) for cue in cues)
    return Script([cue for cue in tidy if cue.text], is_tiered)


def _plain(text: str, path: StrPath | None) -> list[Cue]:
    lines = [line for line in text.split("\n") if line.strip()]
    words = [match[1] for line in lines if (match := _HTK_LABEL.fullmatch(line))]
    looks_like_one = len(words) > 1 and "\t" not in text and not words[0].isdecimal()
    if len(words) == len(lines) and (looks_like_one or ".lab" in Path(path or "").name.lower()):
        return [Cue(join_words(filter(is_speech, words)))]
    labels = [match for line in lines if (match := _AUDACITY_LABEL.fullmatch(line))]
    if len(labels) == len(lines):
        times = ([float(time.replace(",", ".")) for time in each.group(1, 2)] for each in labels)
        return [Cue(each[3], None, a, b) for each, (a, b) in zip(labels, times, strict=True)]
    lines = [without_sample_numbers(lines[0]), *lines[1:]]
    rows = [line for line in lines if _TIME_CELLS.search(line) and any(map(str.isalpha, line))]
    if len(rows) > 1 and 2 * len(rows) >= len(lines):
        message = f"{'is' if path else 'the text is'} a table with times"
        raise InputError(f"{message}; give {_EXPECTED}", path)
    return [Cue(rest, name) for name, rest in split_labels(_without_times(lines))]


def _without_times(lines: list[str]) -> list[str]:
    """A heading such as "Ann Lee  0:03", as Otter and Teams write it, goes with its name."""
    lines = [_TIME_STAMP.sub(" ", line) for line in lines]
    stamped = sum(bool(_LEADING_TIME.match(line)) for line in lines)
    if stamped > 1 and 4 * stamped >= len(lines):
        lines = [_LEADING_TIME.sub("", line) for line in lines]
    elif lines[1:]:
        lines = [line for line in lines if not _LEADING_TIME.fullmatch(line)]
    names = [m[1] if (m := _HEADING.fullmatch(x)) and is_name(m[1]) else None for x in lines]
    if sum(map(bool, names)) > 1 or (names[1:] and names[0]):
        lines = [line for line, name in zip(lines, names, strict=True) if not name]
    return [line for line in lines if line.strip()]
