"""lhotse manifests: cuts, or recordings with supervisions.

They are read as plain JSON, since lhotse's own loader runs commands and fetches URLs unasked.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import find_audio, json_objects, seconds, string
from snowfall_like.data.utterance import NO_AUDIO, Audio, LeftOut, Segment, Utterance

_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")
CUT_TYPES = (*_PLAIN_CUTS, "MixedCut", "PaddingCut")
_SLOWEST, _FASTEST = 0.25, 4.0
# Times in manifests are rounded, often to 10 ms.
_ROUNDING_SECONDS = 0.02


class _Unsupported(Exception):
    """Valid lhotse that cannot be turned into plain audio. The message is the reason."""


def read_cuts(path: Path, left_out: LeftOut) -> Iterator[Utterance]:
    for cut, origin in json_objects(path):
        name = string(cut.get("id"), "the cut's id", origin)
        try:
            yield from _cut_utterances(name, cut, origin)
        except _Unsupported as reason:
            left_out.add(str(reason), f"{origin}: {name}")


def read_supervised(
    recordings_path: Path, supervisions_path: Path | None, left_out: LeftOut
) -> Iterator[Utterance]:
    """An utterance for each supervision, and an untranscribed one for a recording without any."""
    with DiskTable() as recordings, DiskTable() as supervised:
        for recording, origin in json_objects(recordings_path):
            recordings.add(string(recording.get("id"), "the id", origin), recording, origin)
        for supervision, origin in json_objects(supervisions_path) if supervisions_path else ():
            segment = _segment(supervision, origin)
            row = recordings.get(string(supervision.get("recording_id"), "recording_id", origin))
            if row is None:
                left_out.add(NO_AUDIO, f"{origin}: {segment.id}")
                continue
            supervised.put(row.key, None)
            try:
                audio = _audio(row.value, supervision.get("channel"), row.origin)
                yield _alone(segment, audio, 0.0, row.origin if audio.is_command else origin)
            except _Unsupported as reason:
                left_out.add(str(reason), f"{row.origin}: {segment.id}")
        for name, recording, origin in recordings:
            if supervised.get(name) is None:
                try:
                    yield Utterance.whole(name, None, None, _audio(recording, None, origin), origin)
                except _Unsupported as reason:
                    left_out.add(str(reason), f"{origin}: {name}")


def _cut_utterances(name: str, cut: dict[str, Any], origin: Origin) -> Iterator[Utterance]:
    if cut.get("type") not in _PLAIN_CUTS:
        raise _Unsupported("mixed or padded cut")
    recording = cut.get("recording")
    if not isinstance(recording, dict):
        raise _Unsupported("cut without a recording")
    audio = _audio(recording, cut.get("channel"), origin)
    start = seconds(cut.get("start"), "the start", origin)
    duration = seconds(cut.get("duration"), "the duration", origin)
    supervisions = _objects(cut, "supervisions", origin)
    segments = [_segment(supervision, origin, start) for supervision in supervisions]
    if not segments:
        yield Utterance.whole(name, None, None, audio, origin, start, duration)
        return
    ends = [segment.start + (segment.duration or 0.0) for segment in segments]
    inside = min(s.start for s in segments) >= 0 and max(ends) <= duration + _ROUNDING_SECONDS
    if inside and duration <= limits.MAX_UTTERANCE_SECONDS:
        yield Utterance(name, audio, start, duration, segments, origin)
    else:
        # A transcript needs all of its audio, which the recording has even if the cut does not.
        yield from (_alone(segment, audio, start, origin) for segment in segments)


def _alone(segment: Segment, audio: Audio, offset: float, origin: Origin) -> Utterance:
    start = round(max(0.0, offset + segment.start), 6)
    return Utterance.whole(
        segment.id, segment.speaker, segment.text, audio, origin, start, segment.duration
    )


def _segment(supervision: dict[str, Any], origin: Origin, cut_start: float = 0.0) -> Segment:
    name = string(supervision.get("id"), "the supervision's id", origin)
    speaker, text = supervision.get("speaker"), supervision.get("text")
    start = supervision.get("start")
    # In a cut, a supervision may begin before the cut does.
    is_early = isinstance(start, int | float) and -cut_start - _ROUNDING_SECONDS <= start < 0
    return Segment(
        name,
        name if speaker is None else string(speaker, "the speaker", origin),
        None if text is None else string(text, "the text", origin),
        float(start or 0) if is_early else seconds(start, "the start", origin),
        seconds(supervision.get("duration"), "the duration", origin),
    )


def _audio(recording: dict[str, Any], channel: object, origin: Origin) -> Audio:
    """The source that holds `channel`. Several channels of one file mean all, mixed down."""
    wanted = channel if isinstance(channel, list) else [] if channel is None else [channel]
    for source in _objects(recording, "sources", origin):
        channels = source.get("channels")
        if isinstance(channels, list) and (not wanted or wanted[0] in channels):
            break
    else:
        message = f"the recording has no source for channel {channel!r:.60}; mend its `sources`"
        raise InputError(message, *origin)
    if source.get("type") not in ("file", "command"):
        raise _Unsupported("audio is not in a file")
    chosen = channels.index(wanted[0]) if len(wanted) == 1 and len(channels) > 1 else None
    place = string(source.get("source"), "the source", origin)
    is_command = source["type"] == "command"
    if not is_command:
        place = find_audio(place, [Path(), Path(origin.path).parent])
    return Audio(place, is_command, chosen, _speed(recording, origin))


def _speed(recording: dict[str, Any], origin: Origin) -> float:
    speed = 1.0
    for transform in _objects(recording, "transforms", origin):
        settings = transform.get("kwargs")
        if transform.get("name") == "Speed" and isinstance(settings, dict):
            speed *= seconds(settings.get("factor"), "the speed factor", origin)
        elif transform.get("name") != "Resample":
            raise _Unsupported("recording with effects")
    if not _SLOWEST <= speed <= _FASTEST:
        raise _Unsupported("recording with effects")
    return speed


def _objects(owner: dict[str, Any], key: str, origin: Origin) -> list[dict[str, Any]]:
    values = owner.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise InputError(f"`{key}` is not a list of objects; write it again with lhotse", *origin)
    return values
