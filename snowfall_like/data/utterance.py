"""What every kind of corpus is read into, and the count of what could not be."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE, audio_blocks, load_audio, mix_down, resample
from snowfall_like.data.disk_table import Origin

logger = logging.getLogger(__name__)

NO_AUDIO = "transcript without audio"
NO_TRANSCRIPT = "audio without a transcript"
UNREADABLE = "audio missing or unreadable"
_NAMED_PER_REASON = 5


class Track(NamedTuple):
    """A file, or a shell command that prints one, and its channels to hear. None means all."""

    source: str
    is_command: bool = False
    channels: Sequence[int] | None = None


class Audio(NamedTuple):
    """Tracks that sound together, played at `speed`."""

    tracks: list[Track]
    speed: float = 1.0

    @classmethod
    def file(cls, path: str) -> "Audio":
        return cls([Track(path)])

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Audio":
        return cls([Track(*track) for track in fields[0]], fields[1])

    def relocated(self, change: Callable[[str], str]) -> "Audio":
        """With `change` applied to the path of each file."""
        tracks = [t if t.is_command else t._replace(source=change(t.source)) for t in self.tracks]
        return self._replace(tracks=tracks)

    @property
    def commands(self) -> list[str]:
        return [track.source for track in self.tracks if track.is_command]

    def recorded(self, start: float, duration: float | None) -> np.ndarray:
        """A stretch in 16 kHz mono, before `speed` is applied. The times are after it."""
        if self.commands:
            message = f"the audio comes from a shell command, {self.commands[0]!r:.200}"
            way_out = "run `prepare --allow-commands --front-end waveform`, and use that folder"
            raise InputError(f"{message}, and only `prepare` runs those; {way_out}")
        times = start * self.speed, None if duration is None else duration * self.speed
        signals = [load_audio(track.source, *times, track.channels) for track in self.tracks]
        if len(signals) == 1:
            return signals[0]
        longest = max(map(len, signals))
        return mix_down(np.stack([np.pad(s, (0, longest - len(s))) for s in signals], axis=1))

    def played(self, start: float, duration: float | None) -> np.ndarray:
        return resample(self.recorded(start, duration), SAMPLE_RATE * self.speed)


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
        segments = [Segment(*segment) for segment in segments]
        return cls(name, Audio.from_json(audio), start, duration, segments, Origin(*origin))

    def blocks(self, segment: Segment) -> Iterable[np.ndarray]:
        """A segment's samples. Those of one plain file come in pieces, so it may be any length."""
        start, duration = self.start + segment.start, segment.duration
        if duration is None and self.duration is not None:
            duration = self.duration - segment.start
        track, *others = self.audio.tracks
        if others or track.is_command or self.audio.speed != 1:
            return [self.audio.played(start, duration)]
        return audio_blocks(track.source, start, duration, track.channels)


class LeftOut(Counter[str]):
    """How many utterances were left out, by reason."""

    is_quiet = False

    def add(self, reason: str, what: object) -> None:
        self[reason] += 1
        # Bad files are all named, since each needs mending; the other reasons come in thousands.
        if not self.is_quiet and (reason == UNREADABLE or self[reason] <= _NAMED_PER_REASON):
            logger.warning("left out (%s): %s", reason, what)
