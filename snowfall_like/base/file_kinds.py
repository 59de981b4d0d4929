"""What a file is, by how it begins, so that no reader takes another format for its own."""

import json
import re

JSON, XML, ELAN, TEXTGRID = "JSON", "XML", "an ELAN file", "a TextGrid"
SUBRIP, WEBVTT, SUBSTATION = "a subtitle file", "a WebVTT file", "a SubStation file"
BINARY = "a binary file"

_CLOCK = r"\d+:\d\d?:\d\d?(?:[.,:]\d+)?"
_TEXTS = {
    WEBVTT: r"WEBVTT\b",
    "rich text (RTF)": r"\{\\rtf\d",
    SUBSTATION: r"\[Script\s+Info\]",
    TEXTGRID: r'File\s+type\s*=\s*"ooTextFile|"ooTextFile"|"Praat chronological',
    ELAN: r"(?:<[?!][^>]*>\s*)*<ANNOTATION_DOCUMENT\b",
    # A text may begin with <s> or <i>, and a list of words with <unk>.
    XML: r"(?i:<\?xml|<!doctype|<html|<tt\s)"
    r"|<(?![sibup]\b|font)([\w:]+)[^<>]*>\s*<(?s:.*)</\1>\s*$",
    # Below a comment or in Markdown's fence it is damaged, but still no text.
    JSON: r'(?:(?:```|#|//).*\n\s*){0,3}(?:\{\s*"[^"\n]*"\s*:'
    r'|\[\s*(?:\{\s*"|\[\s*["\d]|"[^"\n]*"\s*(?:,\s*"|\]\s*$)))',
    # A title may stand above the first cue. YouTube's SBV has a comma for the arrow.
    SUBRIP: r"(?:\S.*\n\s*){0,5}?"
    rf"(?:(?:{_CLOCK}|\d+:\d\d[.,]\d+)\s*-+>\s*\d|{_CLOCK},{_CLOCK}\s*\n)",
}
_BINARIES = {
    "a KenLM binary, whose ARPA file is needed": rb"mmap lm ",
    "a tar archive": rb".{257}ustar",
    "a zip archive or an Office document": rb"PK\x03\x04",
    "a PDF": rb"%PDF-",
    "a Parquet table": rb"PAR1\x15",
    "a binary OpenFst graph": rb"\xd6\xfd\xb2\x7e",
    "a binary TextGrid, which Praat can save as text": rb"ooBinaryFile",
    "a SentencePiece model": rb"\n.\n[\x01-\x20][^\x15]{1,32}\x15\0\0\0\0",
    "audio or video": rb"RIFF....WAVE|fLaC[\0\x80]|OggS\0|ID3[\2-\4]|NIST_1A\n|\0...ftyp",
}
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19]")


def text_kind(text: str) -> str | None:
    """Which of this module's formats `text` begins as. None for plain lines."""
    text = text.lstrip()
    return next((kind for kind, start in _TEXTS.items() if re.match(start, text)), None)


def binary_kind(head: bytes) -> str | None:
    """What a file that begins with `head` is, in words. None if it may be text in any encoding."""
    for kind, start in _BINARIES.items():
        if re.match(start, head, re.DOTALL):
            return kind
    is_wide = json.detect_encoding(head[:4]).startswith(("utf-16", "utf-32"))
    return BINARY if not is_wide and len(_CONTROLS.findall(head[:1024])) > 1 else None


def damaged_line(head: bytes) -> int | None:
    """The line of the first control character, if whole lines of text come before it."""
    before = _CONTROLS.split(head, 1)[0].rpartition(b"\n")[0]
    is_text = before and "\ufffd" not in before.decode(errors="replace")
    return before.count(b"\n") + 2 if is_text else None
