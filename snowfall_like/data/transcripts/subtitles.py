"""SubRip, SBV and SubStation through pysubs2, and WebVTT through webvtt-py.

pysubs2 reads WebVTT too, but takes its notes and the names of its cues for speech.

- Markup, notes of music, speakers' dashes and labels, and descriptions of sounds are dropped. A
  description is anything in [], and in () if it is one word, in capitals or at an end of its line.
- Rolling captions, such as YouTube's, show each line in several cues. It is read once.
- Where most cues stay on the screen into the next one, each ends when the next begins.
- Where most cues have lines in two scripts, one is a translation, and --tier names the other.
"""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from snowfall_like.base import file_kinds
from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import join_words
from snowfall_like.base.textio import StrPath
from snowfall_like.data.transcripts.cue import Cue, split_labels, without_remarks
from snowfall_like.data.transcripts.tiers import is_asked_for

_CLOCK = r"\d+:\d\d?:\d\d?[.,]\d{1,3}"
_TIMES = {
    file_kinds.SUBRIP: re.compile(rf"{_CLOCK} ?(?:-+>|,) ?{_CLOCK}(?![\d:])"),
    file_kinds.WEBVTT: re.compile(r"(?:(?:\d+:)?\d\d?:\d\d?\.\d{1,3}(?: ?--> ?| |$)){2}"),
}
_MEANT_AS_TIMES = re.compile(rf"-?\d+:[\d:.,]* ?[-–—]+ ?>|{_CLOCK}(?:,\d+:| ?-*$)")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
_MARKUP = re.compile(r"<rt>.*?(?:</rt>|(?=</ruby>))|</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_SOUND = re.compile(
    r"\[[^\[\]]*\]|（[^（）]*）|\((?:[^()\s]*|[^()a-z]*)\)|^[-–— ]*\([^()]*\)|\([^()]*\)$"
    r"|^\*[^*]*\*$|[♩-♬\U0001f3b5\U0001f3b6]",
    re.MULTILINE,
)
_TURN = re.compile(r"^(?:[-–—‐]+(?!\d)|>>+) ?|(?<=[.?!] )[-–—] ?(?=\w)|>>+ ?")
_FLASH_SECONDS = 0.05  # YouTube shows a finished line this briefly before it moves up


class _Shown(NamedTuple):
    """A cue as it is on the screen."""

    start: float
    end: float
    lines: list[str]
    voices: set[str]
    is_marked: bool  # it underlines one word, as Whisper can
    line: int | None


def read_subtitles(text: str, kind: str, path: StrPath | None, wanted: Sequence[str]) -> list[Cue]:
    shown = _unrolled(_in_one_script(_parsed(text, kind, path), wanted, path))
    labelled = iter(split_labels([line for cue in shown for line in cue.lines]))
    cues = []
    for cue in shown:
        own = list(islice(labelled, len(cue.lines)))
        voices = cue.voices or {name for name, _ in own if name}
        voice = min(voices) if len(voices) == 1 else None
        said = without_remarks(_SOUND.sub(" ", "\n".join(line for _, line in own)))
        lines = (_TURN.sub("", " ".join(line.split())) for line in said.split("\n"))
        if any(map(str.isalnum, words := join_words(filter(None, lines)))):
            cues.append(Cue(words, voice, cue.start, cue.end, cue.line))
    cues.sort(key=lambda cue: cue.start or 0.0)
    return _without_lingering(cues)


def _parsed(text: str, kind: str, path: StrPath | None) -> list[_Shown]:
    # A line of spaces is part of a WebVTT cue, and an empty one ends it.
    lines = [" ".join(line.split()) or line for line in text.split("\n")]
    numbers = [n for n, line in enumerate(lines, 1) if _MEANT_AS_TIMES.match(line)]
    # Both libraries pass over times that they cannot read, and take the line for text or drop it.
    for number in numbers:
        if kind in _TIMES and not _TIMES[kind].match(lines[number - 1]):
            example = "00:01:02.500 --> 00:01:04.000"
            raise InputError(f"these times cannot be read; write them as {example}", path, number)
    try:
        read = _webvtt if kind == file_kinds.WEBVTT else _subrip_or_substation
        rows = read("\n".join(lines).lstrip(), kind)
    except Exception as error:  # neither library has one class for a damaged file
        raise InputError(f"is {kind}, but damaged ({error!s:.100}); mend it", path) from None
    if kind in _TIMES and len(rows) != len(numbers):
        message = f"has {len(numbers)} lines of times, but {len(rows)} cues"
        raise InputError(f"{message}; put each cue's text right below its times", path)
    shown = []
    for place, (start, end, raw, name) in enumerate(rows):
        line = numbers[place] if kind in _TIMES else None
        if end < start:
            raise InputError(f"the cue at {start:g} s ends before it begins; mend it", path, line)
        voices = {each.strip() for each in _VOICE.findall(raw) or [name]} - {""}
        plain = html.unescape(_MARKUP.sub("", re.sub(r"<br ?/?>|(?=<v[ .])", "\n", raw)))
        texts = [" ".join(each.split()) for each in plain.split("\n") if each.strip()]
        shown.append(_Shown(start, end, texts, voices, "<u>" in raw, line))
    if kind == file_kinds.WEBVTT and not any(cue.lines for cue in shown) and len(shown) > 1:
        raise InputError("its cues are empty; put each one's text right below its times", path)
    return shown


def _webvtt(text: str, kind: str) -> list[tuple[float, float, str, str]]:
    import webvtt

    def seconds(clock: str) -> float:
        return round(sum(float(x) * 60**n for n, x in enumerate(clock.split(":")[::-1])), 3)

    captions = webvtt.from_string(text).captions
    return [(seconds(each.start), seconds(each.end), each.raw_text, "") for each in captions]


def _subrip_or_substation(text: str, kind: str) -> list[tuple[float, float, str, str]]:
    import pysubs2

    # It takes a number that ends a cue for that of the next cue, so the last one needs a next.
    text, form = (f"{text}\n\n0\n", "srt") if kind == file_kinds.SUBRIP else (text, None)
    events = pysubs2.SSAFile.from_string(text, form, keep_html_tags=True).get_text_events()
    return [(each.start / 1000, each.end / 1000, each.plaintext, each.name) for each in events]


def _in_one_script(
    shown: list[_Shown], wanted: Sequence[str], path: StrPath | None
) -> list[_Shown]:
    # SubStation gives each language a cue of its own.
    at_once: dict[tuple[float, float], list[str]] = defaultdict(list)
    for cue in shown:
        at_once[cue.start, cue.end] += filter(None, map(_script_of, cue.lines))
    mixed = [scripts for scripts in at_once.values() if len(set(scripts)) > 1]
    if len(mixed) < 2 or 2 * len(mixed) <= len(at_once):
        return shown
    names = sorted({script for scripts in mixed for script in scripts})
    if not (chosen := [name for name in names if is_asked_for(name, wanted)]):
        message = f"its cues seem to be in two languages, in the scripts {', '.join(names)}"
        raise InputError(f"{message}; name the spoken one with --tier, or all as --tier '*'", path)
    return [
        cue._replace(lines=[line for line in cue.lines if _script_of(line) in (*chosen, None)])
        for cue in shown
    ]


def _script_of(line: str) -> str | None:
    """Latin letters stand in the lines of every other script, so they count last."""
    letters = (c for c in _SOUND.sub("", line) if unicodedata.category(c) in ("Lu", "Ll", "Lo"))
    names = (unicodedata.name(c, "CJK").split()[0].lower() for c in letters)
    scripts = ["cjk" if name in ("hiragana", "katakana") else name for name in names]
    return min(scripts, key=lambda script: script == "latin", default=None)


def _unrolled(shown: list[_Shown]) -> list[_Shown]:
    """Without the lines that a cue only carries over from the one before, if the file rolls."""
    carried = [0, *(_carried(before, cue) for before, cue in pairwise(shown))]
    # A cue that is only said twice, as in "No." and "No.", is no sign of it.
    signs = sum(
        0 < count < len(cue.lines) or cue.is_marked or cue.end - cue.start <= _FLASH_SECONDS
        for cue, count in zip(shown, carried, strict=False)
        if count
    )
    if 4 * signs < len(shown):
        return shown
    kept: list[_Shown] = []
    for cue, count in zip(shown, carried, strict=False):
        if cue.lines[count:]:
            kept.append(cue._replace(lines=cue.lines[count:]))
        elif count:
            kept[-1] = kept[-1]._replace(end=cue.end)
    return kept


def _carried(before: _Shown, cue: _Shown) -> int:
    counts = range(min(len(before.lines), len(cue.lines)), 0, -1)
    return next((count for count in counts if before.lines[-count:] == cue.lines[:count]), 0)


def _without_lingering(cues: list[Cue]) -> list[Cue]:
    lingering = {
        place: after.start
        for place, (cue, after) in enumerate(pairwise(cues))
        if cue.speaker == after.speaker and (cue.start or 0) < (after.start or 0) < (cue.end or 0)
    }
    if 2 * len(lingering) < len(cues) - 1:
        return cues
    return [cue._replace(end=lingering.get(place, cue.end)) for place, cue in enumerate(cues)]
