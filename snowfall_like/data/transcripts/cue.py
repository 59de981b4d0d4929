"""What every kind of transcript is read into, and the speakers' labels that are no words."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from snowfall_like.base.letters import HAN

# ANN:, Dr. Lee:, Speaker 1 (00:03):, [SPEAKER_00]: and the like.
_LABEL = re.compile(
    r"(?:>>\s*|[-–—]\s*)?\[?([^\W\d][\w.'’-]{0,30}(?: [\w.'’#-]{1,30}){0,2})\]?"
    r"(?: ?[(\[][^()\[\]]{1,30}[)\]])? ?(?::(?: |$)|：)(.*)"
)
_ROLE = re.compile(
    r"(?:speaker|spk|sp|s)[ _#-]*\d+|speaker \w|interview(?:er|ee)|(?:(?:wo)?man|narrator)(?: \d)?",
    re.IGNORECASE,
)
# What aligners and transcribers write where there is no speech, or none that was understood.
_NO_SPEECH = re.compile(r"[\W_]*|sil|sp|<sil>|<eps>|<p:>|h#|%ignore%|[xX]{3,}|SIL|SP")
# Other words in brackets are often speech that the transcriber was unsure of.
_REMARK = re.compile(
    r"[({*]+(?:(?:laugh|cough|sigh|breath|chuckl|sniff|sneez|noise|pause)\w*|lg|cg|br|ns"
    r"|unintelligible|inaudible|unclear|crosstalk|\d*[.,]\d+)[)}*]+",
    re.IGNORECASE,
)
_HABIT = 3  # times that a name must begin a line, in a text with few labels
_LONGEST_HAN_NAME = 4


class Cue(NamedTuple):
    """A line, a subtitle or an interval. No `start` means no times, and no `end` to the end."""

    text: str
    speaker: str | None = None
    start: float | None = None
    end: float | None = None
    line: int | None = None  # of the file


def is_speech(label: str) -> bool:
    return not _NO_SPEECH.fullmatch(label.strip())


def without_remarks(text: str) -> str:
    """Without such as (laughs) and (0.5), and the marks around <eng>another language</eng>."""
    return _REMARK.sub(" ", re.sub(r"<(\w+)[^<>]*>(.*?)</\1>", r"\2", text)).strip()


def split_labels(lines: Sequence[str]) -> list[tuple[str | None, str]]:
    """The speaker that each line begins by naming, if any, and the rest of it.

    "Note: ..." is told from "Ann: ..." by whether the lines make a habit of such beginnings.
    """
    lines = [" ".join(line.split()) for line in lines]
    labels = [_label(line) for line in lines]
    names = Counter(label[0] for label in labels if label)
    is_dialogue = names.total() > 1 and (
        4 * names.total() >= len(lines) or bool(labels[0] and len(names) < names.total())
    )

    def is_sure(name: str, rest: str) -> bool:
        stands_out = name.isupper() and (" " not in name or not rest.isupper())
        return (
            stands_out or (name.istitle() and names[name] >= _HABIT) or bool(_ROLE.fullmatch(name))
        )

    return [
        label if label and (is_dialogue or is_sure(*label)) else (None, line)
        for label, line in zip(labels, lines, strict=True)
    ]


def _label(line: str) -> tuple[str, str] | None:
    match = _LABEL.fullmatch(line)
    return (match[1], match[2].strip()) if match and is_name(match[1]) else None


def is_name(name: str) -> bool:
    words = name.split()
    is_clause = len(words) > 1 and (words[0].islower() or words[-1].islower())
    if len(re.findall(f"[{HAN}]", name)) > _LONGEST_HAN_NAME:
        return False
    return not is_clause or bool(_ROLE.fullmatch(name))
