"""Transcripts as JSON, CTM, SubRip, WebVTT and Praat TextGrids. Each text ends with a newline."""

import html
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from snowfall_like.base.storage import check_outputs, marked, write_result
from snowfall_like.decoding.transcript import Transcript, Word

FORMAT_VERSION = 1
# Usual limits of a one-line subtitle, and a pause that is worth a new one.
_CUE_CHARACTERS, _CUE_SECONDS, _CUE_PAUSE_SECONDS = 42, 6.0, 0.7
# After the end of a sentence a shorter one will do. There is none after "Mr."
_SENTENCE_END, _SENTENCE_PAUSE_SECONDS = re.compile(r"[.?!…。？！]\W*$"), 0.2
# By these, files from before the ledger are known. Praat ends such lines with a space.
_MARKS = {
    "json": r'\{"format_version": 1, "id": ',
    "textgrid": r'File type.*\n.*\n\nxmin = 0\n(.*\S\n){4} {4}item \[1\]:\n.*\n +name = "words"\n',
}


def render(
    form: str, transcript: Transcript, name: str, phones: bool = False, **identity: Any
) -> str:
    """One recording's text in a `--format`. `name` is for a CTM, and `identity` for JSON."""
    if form == "ctm":
        return ctm(transcript, name, phones)
    if form == "textgrid":
        return textgrid(transcript)
    if form == "json":
        return json_line(transcript.as_written(), **identity)
    return {"srt": srt, "vtt": vtt, "text": "{}\n".format}[form](transcript.as_written())  # type: ignore[operator]


def check_writable(folder: Path, names: Iterable[str], form: str, inputs: Iterable[Any]) -> None:
    """Refuse if `write` would replace a file of the user's, or a path among `inputs`."""
    read = (each for each in inputs if isinstance(each, Path))
    check_outputs((_path(folder, name, form) for name in names), marked(_MARKS.get(form)), read)


def write(folder: Path, name: str, form: str, content: str) -> None:
    write_result(_path(folder, name, form), content)


def _path(folder: Path, name: str, form: str) -> Path:
    # A name may come from a manifest, and a slash in it must not lead out of the folder.
    safe = "".join(quote(c, safe="") if c in "/\\%" else c for c in name)
    suffix = {"text": "txt", "textgrid": "TextGrid"}.get(form, form)
    return folder / f"{safe}.{suffix}"


def distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's stem, with as much of its folders and then its suffix as tells it from the rest.

    Names still differ once a CTM has made their spaces `_`, and in a file system without case.
    """
    options = {}
    for path in paths:
        folders = Path(os.path.abspath(path)).parent.parts[1:]
        starts = range(len(folders), -1, -1)
        options[path] = [
            "-".join([*folders[n:], end]) for n in starts for end in (path.stem, path.name)
        ]

    def folded(name: str) -> str:
        return "_".join(name.split()).casefold()

    uses = Counter(name for own in options.values() for name in {*map(folded, own)})
    return {
        path: next((name for name in own if uses[folded(name)] == 1), f"{own[0]}-{number}")
        for number, (path, own) in enumerate(options.items(), 1)
    }


def json_line(transcript: Transcript, aligned: bool = False, **identity: Any) -> str:
    words = []
    for word in transcript.words:
        entry: dict[str, Any] = {"word": word.word, "start": word.start, "end": word.end}
        if word.confidence is not None:
            entry["confidence"] = round(word.confidence, 4)
        if aligned:
            entry["phones"] = [
                vars(phone) | {"score": phone.score and round(phone.score, 4)}
                for phone in word.phones
            ]
        words.append(entry)
    content = {
        "format_version": FORMAT_VERSION,
        **identity,
        "text": transcript.text,
        "duration": round(transcript.duration, 3),
        "complete": transcript.complete,
        "words": words,
    }
    if aligned:
        content["unspoken"] = [vars(passage) for passage in transcript.unspoken]
        content["untranscribed"] = [
            {"start": passage.start, "end": passage.end} for passage in transcript.untranscribed
        ]
    return json.dumps(content, ensure_ascii=False) + "\n"


def ctm(transcript: Transcript, name: str, phones: bool = False) -> str:
    """Lines of `NAME 1 START DURATION WORD [CONFIDENCE]`. Spaces in the name become `_`."""
    name = "_".join(name.split())
    rows = [(word.start, word.end, word.word, word.confidence) for word in transcript.words]
    if phones:
        rows = [
            (p.start, p.end, p.phone, p.score) for word in transcript.words for p in word.phones
        ]
    return "".join(
        f"{name} 1 {start:.3f} {end - start:.3f} {label}"
        + ("\n" if confidence is None else f" {confidence:.4f}\n")
        for start, end, label, confidence in rows
    )


def srt(transcript: Transcript) -> str:
    cues = enumerate(_cues(transcript), 1)
    return "".join(f"{n}\n{times.replace('.', ',')}\n{text}\n\n" for n, (times, text) in cues)


def vtt(transcript: Transcript) -> str:
    cues = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(transcript))
    return "WEBVTT\n\n" + "".join(cues)


def textgrid(transcript: Transcript) -> str:
    """Praat's long text form, with the tiers `words`, `phones` and perhaps `untranscribed`."""
    duration = round(transcript.duration, 3)
    tiers = {
        "words": [(word.start, word.end, word.word) for word in transcript.words],
        "phones": [(p.start, p.end, p.phone) for word in transcript.words for p in word.phones],
    }
    if transcript.untranscribed:
        tiers["untranscribed"] = [(p.start, p.end, "speech") for p in transcript.untranscribed]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += [
        "xmin = 0",
        f"xmax = {duration}",
        "tiers? <exists>",
        f"size = {len(tiers)}",
        "item []:",
    ]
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


def _cues(transcript: Transcript) -> list[tuple[str, str]]:
    """Each subtitle's line of times, and its text."""
    cues: list[list[Word]] = []
    for word in transcript.words:
        if cues and _fits(cues[-1], word):
            cues[-1].append(word)
        else:
            cues.append([word])
    return [
        (f"{_clock(cue[0].start)} --> {_clock(cue[-1].end)}", " ".join(word.word for word in cue))
        for cue in cues
    ]


def _fits(cue: Sequence[Word], word: Word) -> bool:
    pause = _SENTENCE_PAUSE_SECONDS if _SENTENCE_END.search(cue[-1].word) else _CUE_PAUSE_SECONDS
    return (
        sum(len(other.word) + 1 for other in cue) + len(word.word) <= _CUE_CHARACTERS
        and word.end - cue[0].start <= _CUE_SECONDS
        and word.start - cue[-1].end < pause
    )


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}.{milliseconds:03d}"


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
