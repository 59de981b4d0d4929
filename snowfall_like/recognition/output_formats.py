"""Transcripts as JSON, CTM, SubRip subtitles and Praat TextGrids. Each text ends with a newline."""

import json
from collections.abc import Sequence
from typing import Any

from snowfall_like.decoding.transcript import Transcript, Word

FORMAT_VERSION = 1
# Usual limits of a one-line subtitle, and a pause that is worth a new one.
_CUE_CHARACTERS, _CUE_SECONDS, _CUE_PAUSE_SECONDS = 42, 6.0, 0.7


def json_line(transcript: Transcript, phones: bool = False, **identity: Any) -> str:
    words = []
    for word in transcript.words:
        entry: dict[str, Any] = {"word": word.word, "start": word.start, "end": word.end}
        if word.confidence is not None:
            entry["confidence"] = round(word.confidence, 4)
        if phones:
            entry["phones"] = [vars(phone) for phone in word.phones]
        words.append(entry)
    content = {
        "format_version": FORMAT_VERSION,
        **identity,
        "text": transcript.text,
        "duration": round(transcript.duration, 3),
        "complete": transcript.complete,
        "words": words,
    }
    return json.dumps(content, ensure_ascii=False) + "\n"


def ctm(transcript: Transcript, name: str, phones: bool = False) -> str:
    """Lines of `NAME 1 START DURATION WORD [CONFIDENCE]`. Spaces in the name become `_`."""
    name = "_".join(name.split())
    rows = [(word.start, word.end, word.word, word.confidence) for word in transcript.words]
    if phones:
        rows = [(p.start, p.end, p.phone, None) for word in transcript.words for p in word.phones]
    return "".join(
        f"{name} 1 {start:.3f} {end - start:.3f} {label}"
        + ("\n" if confidence is None else f" {confidence:.4f}\n")
        for start, end, label, confidence in rows
    )


def srt(transcript: Transcript) -> str:
    cues: list[list[Word]] = []
    for word in transcript.words:
        if cues and _fits(cues[-1], word):
            cues[-1].append(word)
        else:
            cues.append([word])
    return "".join(
        f"{number}\n{_clock(cue[0].start)} --> {_clock(cue[-1].end)}\n"
        f"{' '.join(word.word for word in cue)}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def textgrid(transcript: Transcript) -> str:
    """Praat's long text form, with the tiers `words` and `phones`."""
    duration = round(transcript.duration, 3)
    tiers = {
        "words": [(word.start, word.end, word.word) for word in transcript.words],
        "phones": [(p.start, p.end, p.phone) for word in transcript.words for p in word.phones],
    }
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += ["xmin = 0", f"xmax = {duration}", "tiers? <exists>", "size = 2", "item []:"]
    for number, (name, labelled) in enumerate(tiers.items(), 1):
        intervals = _without_gaps(labelled, duration)
        fields = ['class = "IntervalTier"', f'name = "{name}"', "xmin = 0", f"xmax = {duration}"]
        fields.append(f"intervals: size = {len(intervals)}")
        for index, (start, end, label) in enumerate(intervals, 1):
            quoted = label.replace('"', '""')
            fields += [f"intervals [{index}]:", f"    xmin = {start}", f"    xmax = {end}"]
            fields.append(f'    text = "{quoted}"')
        lines += [f"    item [{number}]:", *(f"        {field}" for field in fields)]
    return "\n".join(lines) + "\n"


def _fits(cue: Sequence[Word], word: Word) -> bool:
    return (
        sum(len(other.word) + 1 for other in cue) + len(word.word) <= _CUE_CHARACTERS
        and word.end - cue[0].start <= _CUE_SECONDS
        and word.start - cue[-1].end < _CUE_PAUSE_SECONDS
    )


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d},{milliseconds:03d}"


def _without_gaps(
    intervals: Sequence[tuple[float, float, str]], duration: float
) -> list[tuple[float, float, str]]:
    """Praat wants a tier covered from end to end, so pauses become empty intervals."""
    filled, reached = [], 0.0
    for start, end, label in intervals:
        if start > reached:
            filled.append((reached, start, ""))
        filled.append((start, end, label))
        reached = end
    return filled if filled and reached >= duration else [*filled, (reached, duration, "")]
