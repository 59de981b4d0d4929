"""Transcripts as JSON, CTM, SubRip, WebVTT, TextGrid and ELAN. Each text ends with a newline."""

import html
import json
import mimetypes
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from snowfall_like.base.storage import check_outputs, marked, write_result
from snowfall_like.decoding.transcript import Transcript
from snowfall_like.recognition.subtitle_cues import Interval, cues

FORMAT_VERSION = 1
FORMATS = "ctm", "eaf", "json", "srt", "textgrid", "vtt"
# SubRip has no escapes. An invisible word joiner keeps <i>, &lt;, \N and --> from being markup, and
# players hide whatever stands in plain braces.
_SRT_MARKUP = re.compile(r"[<\\]|&(?=#?\w+;)|--(?=>)")
_WIDE_BRACES = str.maketrans("{}", "｛｝")
# By these, files from before the ledger are known. Praat ends such lines with a space.
_MARKS = {
    "json": r'\{"format_version": 1, "id": ',
    "textgrid": r'File type.*\n.*\n\nxmin = 0\n(.*\S\n){4} {4}item \[1\]:\n.*\n +name = "words"\n',
}


def render(
    form: str,
    transcript: Transcript,
    name: str,
    phones: bool = False,
    audio: Path | None = None,
    **identity: Any,
) -> str:
    """One recording's text in a `--format`.

    `name` is for a CTM, `audio` for ELAN to link to, and `identity` for JSON.
    """
    if form == "ctm":
        return ctm(transcript, name, phones)
    if form == "textgrid":
        return textgrid(transcript)
    if form == "eaf":
        return eaf(transcript, audio)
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


def stem(audio: Path) -> str:
    return "stdin" if str(audio) == "-" else audio.stem


def distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's stem, with as much of its folders and then its suffix as tells it from the rest.

    Names still differ once a CTM has made their spaces `_`, and in a file system without case.
    """
    options = {}
    for path in paths:
        folders = Path(os.path.abspath(path)).parent.parts[1:]
        starts = range(len(folders), -1, -1)
        options[path] = [
            "-".join([*folders[n:], end]) for n in starts for end in (stem(path), path.name)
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
        if word.speaker is not None:
            entry["speaker"] = word.speaker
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
        for start, end, label, confidence in sorted(rows, key=lambda row: row[0])
    )


def srt(transcript: Transcript) -> str:
    import pysubs2

    subtitles = pysubs2.SSAFile()
    for start, end, text in cues(transcript):
        text = _SRT_MARKUP.sub("\\g<0>\u2060", text).translate(_WIDE_BRACES)
        subtitles.append(pysubs2.SSAEvent(_milliseconds(start), _milliseconds(end), text))
    return subtitles.to_string("srt", keep_ssa_tags=True)


def vtt(transcript: Transcript) -> str:
    import webvtt

    captions = [
        webvtt.Caption(_clock(start), _clock(end), html.escape(text, quote=False))
        for start, end, text in cues(transcript)
    ]
    return webvtt.WebVTT(captions=captions).content.rstrip("\n") + "\n\n"


def textgrid(transcript: Transcript) -> str:
    """Praat's long text form, with the tiers of `_tiers`."""
    from praatio.utilities import textgrid_io

    tiers = _tiers(transcript)
    ends = (end for intervals in tiers.values() for _, end, _ in intervals)
    times = {"xmin": 0, "xmax": max([round(transcript.duration, 3), *ends])}
    described = [
        {"class": "IntervalTier", "name": name, "entries": intervals, **times}
        for (_, name), intervals in tiers.items()
    ]
    return textgrid_io.getTextgridAsStr({"tiers": described, **times}, "long_textgrid", True)


def eaf(transcript: Transcript, audio: Path | None = None) -> str:
    """An ELAN file, which has a tier of utterances above those of a TextGrid."""
    from pympi import Elan

    document = Elan.Eaf(author="snowfall-like")
    document.remove_tier("default")
    document.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    if audio is not None and audio.is_file():
        kind = "audio/x-wav" if audio.suffix.lower() == ".wav" else mimetypes.guess_type(audio)[0]
        document.add_linked_file(audio.absolute().as_uri(), mimetype=kind or "audio/*")
    for (speaker, name), intervals in _tiers(transcript, with_utterances=True).items():
        document.add_tier(name, part=speaker)
        for start, end, text in intervals:
            document.add_annotation(name, _milliseconds(start), _milliseconds(end), text)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{Elan.to_string(document).rstrip()}\n'


def _tiers(
    transcript: Transcript, with_utterances: bool = False
) -> dict[tuple[str | None, str], list[Interval]]:
    """By speaker and name. Several speakers have tiers of their own, such as `ann - words`."""
    speakers = list(dict.fromkeys(word.speaker for word in transcript.words)) or [None]
    tiers: dict[tuple[str | None, str], list[Interval]] = {}
    for speaker in speakers:
        own = replace(transcript, words=tuple(w for w in transcript.words if w.speaker == speaker))
        levels = {"utterances": cues(own.as_written())} if with_utterances else {}
        levels["words"] = [(word.start, word.end, word.word) for word in own.words]
        levels["phones"] = [(p.start, p.end, p.phone) for word in own.words for p in word.phones]
        for level, intervals in levels.items():
            name = f"{speaker} - {level}" if speaker and speakers[1:] else level
            tiers[speaker, name] = _apart(intervals)
    if transcript.untranscribed:
        passages = [(each.start, each.end, "speech") for each in transcript.untranscribed]
        tiers[None, "untranscribed"] = _apart(passages)
    return tiers


def _apart(intervals: Iterable[Interval]) -> list[Interval]:
    """In Praat and ELAN each interval has a length, and overlaps no other of its tier."""
    kept, reached = [], 0.0
    for start, end, label in sorted(intervals, key=lambda interval: interval[0]):
        start = max(round(start, 3), reached)
        reached = round(max(end, start + 0.001), 3)
        kept.append((start, reached, label))
    return kept


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(_milliseconds(seconds), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}.{milliseconds:03d}"
