"""NIST's timed transcripts: STM for references, CTM for hypotheses.

Channels A and B are 1 and 2, and lines that begin with `;;` are comments. An STM's first word is
its labels if it is in <>, unless it is `<unk>`. A segment that says IGNORE_TIME_SEGMENT_IN_SCORING
is left out with its words. Overlapping segments get a warning, since their words all go to the
earlier one. A CTM's alternatives, from <ALT_BEGIN> to <ALT_END>, have the time of their last word.
"""

import logging
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.scoring.alternatives import CLOSE, OPEN, OR, with_marks_apart

logger = logging.getLogger(__name__)

_TIME = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE]-?\d+)?"
_LINES = {
    ".ctm": re.compile(
        rf"(?P<file>\S+) (?P<channel>\S+) (?P<start>{_TIME}) (?P<length>{_TIME}) (?P<words>\S+)"
        rf"(?: (?:{_TIME}|NA)(?: \S+){{0,2}})?"
    ),
    ".stm": re.compile(
        rf"(?P<file>\S+) (?P<channel>\S+) (?P<speaker>\S+) (?P<start>{_TIME}) (?P<end>{_TIME})"
        r"(?: <(?!unk>|UNK>)\S*>)?(?P<words>(?: .*)?)"
    ),
}
_LAYOUTS = {
    ".ctm": "FILE CHANNEL START LENGTH WORD [CONFIDENCE]",
    ".stm": "FILE CHANNEL SPEAKER START END [<LABELS>] WORDS",
}
_ALT_LINE = re.compile(r"(\S+ \S+) \S+ \S+ (<ALT(?:_BEGIN|_END)?>).*", re.IGNORECASE)
_ALT_MARKS = {"<ALT_BEGIN>": OPEN, "<ALT>": OR, "<ALT_END>": CLOSE}
_IGNORED = "ignore_time_segment_in_scoring"


class Span(NamedTuple):
    """A segment of an STM, or a word of a CTM, which has no speaker."""

    start: float
    end: float
    words: list[str]
    speaker: str | None


Tracks = dict[tuple[str, str], list[Span]]  # by file and channel, in the order of time


def parse_tracks(lines: Sequence[tuple[int, str]], path: StrPath) -> Tracks | None:
    """None if the file is no CTM or STM, by its name or by the look of most of its lines."""
    rows = [(number, " ".join(line.split())) for number, line in lines if line[:2] != ";;"]
    rows = [(number, _ALT_LINE.sub(r"\1 0.0 0.0 \2", line)) for number, line in rows]
    for suffix, pattern in _LINES.items():
        matches = [pattern.fullmatch(line) for _, line in rows]
        is_named = suffix in Path(str(path).lower()).suffixes[-2:]
        if not is_named and 2 * sum(map(_looks_timed, matches)) <= len(rows):
            continue
        tracks: Tracks = defaultdict(list)
        depth = 0
        for (number, _), match in zip(rows, matches, strict=True):
            if match is None:
                raise InputError(f"expected `{_LAYOUTS[suffix]}`; mend the line", path, number)
            field, start = match.groupdict(), float(match["start"])
            end = float(field["end"]) if "end" in field else start + float(field["length"])
            channel = {"A": "1", "B": "2"}.get(side := field["channel"].upper(), side)
            words = field["words"].split()
            if suffix == ".stm":
                words = sclite_fields(words, path, number)
            elif mark := _ALT_MARKS.get(words[0].upper()):
                words = [mark]
            span = Span(start, end, words, field.get("speaker"))
            track = tracks[field["file"], channel]
            if depth and track:
                before = track.pop()
                span = max(before, span, key=lambda s: s.start + s.end)._replace(
                    words=before.words + words
                )
            depth += words.count(OPEN) - words.count(CLOSE)
            if depth < 0 or (depth and number == rows[-1][0]):
                raise InputError("<ALT_BEGIN> and <ALT_END> do not pair; mend them", path, number)
            track.append(span)
        return {key: sorted(spans, key=lambda span: span.start) for key, spans in tracks.items()}
    return None


def sclite_fields(words: Sequence[str], path: StrPath, line: int) -> list[str]:
    try:
        return with_marks_apart(words)
    except ValueError as error:
        raise InputError(f"{error}; write them as {{ A / B }}", path, line) from None


def by_recording(tracks: Tracks) -> dict[str, list[str]]:
    """All the words of each file, one channel after another."""
    words: dict[str, list[str]] = {}
    for (file, _), spans in sorted(tracks.items()):
        words.setdefault(file, []).extend(w for s in spans if not _is_ignored(s) for w in s.words)
    return words


def by_segment(refs: Tracks, hyps: Tracks) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Both sides' words by reference segment, named FILE-CHANNEL-NUMBER.

    A hypothesis word goes to the first segment that ends after its middle, or else to the last.
    """
    said: dict[str, list[str]] = {}
    heard: dict[str, list[str]] = {"-".join(key): [] for key in hyps if key not in refs}
    for key, segments in refs.items():
        if any(a.end > b.start + 0.01 for a, b in pairwise(segments)):
            logger.warning("segments of %s overlap; words there go to the earlier one", key[0])
        ends = list(accumulate((segment.end for segment in segments[:-1]), max))
        found: list[list[str]] = [[] for _ in segments]
        for span in hyps.get(key, ()):
            found[bisect_right(ends, (span.start + span.end) / 2)] += span.words
        for number, (segment, words) in enumerate(zip(segments, found, strict=True), 1):
            if not _is_ignored(segment):
                name = f"{'-'.join(key)}-{number:04d}"
                said[name] = segment.words
                if key in hyps:
                    heard[name] = words
    return said, heard


def _looks_timed(match: re.Match[str] | None) -> bool:
    """Kaldi's `ID WORDS` can hold numbers in those columns too, as in `a PAY ME 1.5 2 TIMES`."""
    field = match.groupdict() if match else {}
    times = (field.get(name, "") for name in ("start", "end", "length"))
    return "." in "".join(times) and bool(re.fullmatch(r"\w|\w{0,4}\d+", field["channel"]))


def _is_ignored(span: Span) -> bool:
    return [word.lower() for word in span.words] == [_IGNORED]
