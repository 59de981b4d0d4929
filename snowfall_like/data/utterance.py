"""What every kind of corpus is read into, and the count of what could not be."""

import logging
from collections import Counter
from typing import Any, NamedTuple

from snowfall_like.data.disk_table import Origin

logger = logging.getLogger(__name__)

NO_AUDIO = "transcript without audio"
NO_TRANSCRIPT = "audio without a transcript"
UNREADABLE = "audio missing or unreadable"
_NAMED_PER_REASON = 5


class Audio(NamedTuple):
    """A file, or a shell command that prints one, played at `speed`. No `channel` means all."""

    source: str
    is_command: bool = False
    channel: int | None = None
    speed: float = 1.0


class Segment(NamedTuple):
    """A supervision in seconds from the utterance's start. No `duration` means to the end."""

    id: str
    speaker: str
    text: str | None
    start: float = 0.0
    duration: float | None = None


class Utterance(NamedTuple):
    """A future cut: a stretch of `audio` in seconds, and what is said in it."""

    id: str
    audio: Audio
    start: float
    duration: float | None
    segments: list[Segment]
    origin: Origin

    @classmethod
    def whole(
        cls,
        name: str,
        speaker: str | None,
        text: str | None,
        audio: Audio,
        origin: Origin,
        start: float = 0.0,
        duration: float | None = None,
    ) -> "Utterance":
        """One supervision over all of it. As in Kaldi, an unknown speaker is a new one."""
        return cls(name, audio, start, duration, [Segment(name, speaker or name, text)], origin)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Utterance":
        name, audio, start, duration, segments, origin = fields
        return cls(
            name, Audio(*audio), start, duration, [Segment(*s) for s in segments], Origin(*origin)
        )


class LeftOut(Counter[str]):
    """How many utterances were left out, by reason."""

    def add(self, reason: str, what: object) -> None:
        self[reason] += 1
        # Bad files are all named, since each needs mending; the other reasons come in thousands.
        if reason == UNREADABLE or self[reason] <= _NAMED_PER_REASON:
            logger.warning("left out (%s): %s", reason, what)
