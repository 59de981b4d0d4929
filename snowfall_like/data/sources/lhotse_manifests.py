"""lhotse manifests: cuts, shards of cuts, or recordings with supervisions.

They become lhotse's objects, but lhotse never loads their audio: it runs commands and fetches
URLs unasked.
"""

import os
import re
import tarfile
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import (
    AUDIO_SUFFIXES,
    find_audio,
    json_objects,
    seconds,
    string,
)
from snowfall_like.data.sources.reading import Reading
from snowfall_like.data.utterance import NO_AUDIO, Audio, LeftOut, Segment, Track, Utterance

if TYPE_CHECKING:
    from lhotse import Recording, SupervisionSegment
    from lhotse.cut.data import DataCut

_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")
CUT_TYPES = (*_PLAIN_CUTS, "MixedCut", "PaddingCut")
_SLOWEST, _FASTEST = 0.25, 4.0
# Times in manifests are rounded, often to 10 ms.
_ROUNDING_SECONDS = 0.02
# The lhotse class of each field that holds manifests, and the fields that nothing here reads.
_PARTS = {"recording": "Recording", "features": "Features"}
_LISTS = {"sources": "AudioSource", "supervisions": "SupervisionSegment"}
_UNREAD = ("custom", "alignment", "video")


class Unsupported(Exception):
    """Valid lhotse that cannot be turned into plain audio. The message is the reason."""


def plain_cuts(path: Path, left_out: LeftOut) -> Iterator[tuple["DataCut", Origin]]:
    for raw, origin in json_objects(path):
        name = string(raw.get("id"), "the cut's id", origin)
        if raw.get("type") not in _PLAIN_CUTS:
            left_out.add("mixed or padded cut", f"{origin}: {name}")
            continue
        cut = _manifest("MultiCut" if raw["type"] == "MultiCut" else "MonoCut", raw, origin)
        cut.id = name
        for timed in filter(None, (cut, cut.features)):
            timed.start = seconds(timed.start, "the start", origin)
            timed.duration = seconds(timed.duration, "the duration", origin)
        yield cut, origin


def read_cuts(path: Path, reading: Reading) -> Iterator[Utterance]:
    """Of a manifest, or of one shard in the shar format, whose audio is in an archive beside it."""
    with closing(_archived(path)) as archived:
        for cut, origin in plain_cuts(path, reading.left_out):
            for source in cut.recording.sources if cut.recording else ():
                if source.type == "shar":
                    # The archive has the cuts' order, and also holds the cuts that were left out.
                    found = next((member for name, *member in archived if name == cut.id), None)
                    if found is None:
                        message = f"the archive beside it lacks the audio of {cut.id}"
                        raise InputError(f"{message}; write the shards again", *origin)
                    source.type, source.source = "file", reading.unpack(*found)
            yield from _cut_utterances(cut, origin, reading.left_out)


def _archived(cuts: Path) -> Generator[tuple[str, Any, Any], None, None]:
    """The cut id, content and suffix of each audio file that belongs to a shard of cuts."""
    path = cuts.with_name(re.sub(r"^cuts(.*)\.jsonl.*", r"recording\1.tar", cuts.name))
    try:
        with tarfile.open(path, "r|*") as archive:
            for member in archive:
                name, suffix = os.path.splitext(member.name)
                if (
                    suffix in AUDIO_SUFFIXES
                    and member.isfile()
                    and (file := archive.extractfile(member))
                ):
                    yield name, file.read(), suffix
    except (tarfile.TarError, OSError, EOFError) as error:
        message = f"should hold the audio of {cuts.name}, but cannot be read ({error})"
        raise InputError(f"{message}; copy it again", path) from None


def _cut_utterances(cut: "DataCut", origin: Origin, left_out: LeftOut) -> Iterator[Utterance]:
    try:
        audio = audio_of(cut.recording, cut.channel, origin)
    except Unsupported as reason:
        left_out.add(str(reason), f"{origin}: {cut.id}")
        return
    segments = segments_of(cut, origin)
    if not segments:
        yield Utterance.whole(cut.id, None, None, audio, origin, cut.start, cut.duration)
    elif holds_its_supervisions(cut, origin) and cut.duration <= limits.MAX_UTTERANCE_SECONDS:
        yield Utterance(cut.id, audio, cut.start, cut.duration, segments, origin)
    else:
        # A transcript needs all of its audio, which the recording has even if the cut does not.
        yield from (_alone(segment, audio, cut.start, origin) for segment in segments)


def read_supervised(
    recordings_path: Path, supervisions_path: Path | None, left_out: LeftOut
) -> Iterator[Utterance]:
    """An utterance for each supervision, and an untranscribed one for a recording without any."""

    def heard(name: str, segment: Segment, channel: object, origin: Origin) -> Iterator[Utterance]:
        if (row := recordings.get(name)) is None:
            left_out.add(NO_AUDIO, f"{origin}: {segment.id}")
            return
        supervised.put(name, None)
        try:
            audio = audio_of(_manifest("Recording", row.value, row.origin), channel, row.origin)
            yield _alone(segment, audio, 0.0, row.origin if audio.commands else origin)
        except Unsupported as reason:
            left_out.add(str(reason), f"{row.origin}: {segment.id}")

    with DiskTable() as recordings, DiskTable() as supervised:
        for raw, origin in json_objects(recordings_path):
            recordings.add(string(raw.get("id"), "the id", origin), raw, origin)
        for raw, origin in json_objects(supervisions_path) if supervisions_path else ():
            supervision = _manifest("SupervisionSegment", raw, origin)
            name = string(supervision.recording_id, "recording_id", origin)
            yield from heard(name, _segment(supervision, origin), raw.get("channel"), origin)
        for name, _, origin in recordings:
            if supervised.get(name) is None:
                yield from heard(name, Segment(name, name, None), None, origin)


def segments_of(cut: "DataCut", origin: Origin) -> list[Segment]:
    return [_segment(supervision, origin, cut.start) for supervision in cut.supervisions]


def holds_its_supervisions(cut: "DataCut", origin: Origin) -> bool:
    spans = ((s.start, s.start + (s.duration or 0.0)) for s in segments_of(cut, origin))
    return all(start >= 0 and end <= cut.duration + _ROUNDING_SECONDS for start, end in spans)


def audio_of(recording: "Recording | None", channel: object, origin: Origin) -> Audio:
    """The channels that `channel` names, from whichever sources hold them. None means all."""
    if recording is None:
        raise Unsupported("cut without a recording")
    known = [number for source in recording.sources for number in source.channels]
    wanted = channel if isinstance(channel, list) else [] if channel is None else [channel]
    if not known or any(number not in known for number in wanted):
        message = f"the recording has no source for channel {channel!r:.60}; mend its `sources`"
        raise InputError(message, *origin)
    tracks = []
    for source in recording.sources:
        places = [place for place, c in enumerate(source.channels) if c in (wanted or known)]
        if not places:
            continue
        if source.type not in ("file", "command"):
            raise Unsupported("audio is not in a file")
        where = string(source.source, "the source", origin)
        if source.type == "file":
            where = find_audio(where, [Path(), Path(origin.path).parent])
        is_part = len(places) < len(source.channels)
        tracks.append(Track(where, source.type == "command", places if is_part else None))
    return Audio(tracks, _speed(recording, origin))


def _manifest(kind: str, raw: Any, origin: Origin) -> Any:
    """lhotse's class `kind`. Its `from_dict` would refuse the fields of other lhotse versions."""
    import lhotse

    built = getattr(lhotse, kind)
    try:
        required = (f.name for f in fields(built) if f.default is f.default_factory is MISSING)
        values: dict[str, Any] = dict.fromkeys(required)
        for name in {field.name for field in fields(built)}.intersection(raw).difference(_UNREAD):
            values[name] = raw[name]
            if name in _LISTS:
                values[name] = [_manifest(_LISTS[name], part, origin) for part in raw[name] or []]
            elif name in _PARTS and raw[name] is not None:
                values[name] = _manifest(_PARTS[name], raw[name], origin)
        if kind == "AudioSource" and not isinstance(values["channels"], list):
            raise TypeError("`channels` is not a list")
        return built(**values)
    except (TypeError, AssertionError) as error:
        message = f"not a lhotse {kind} ({error!s:.100}); write it again with lhotse"
        raise InputError(message, *origin) from None


def _alone(segment: Segment, audio: Audio, offset: float, origin: Origin) -> Utterance:
    start = round(max(0.0, offset + segment.start), 6)
    return Utterance.whole(
        segment.id, segment.speaker, segment.text, audio, origin, start, segment.duration
    )


def _segment(supervision: "SupervisionSegment", origin: Origin, cut_start: float = 0.0) -> Segment:
    name = string(supervision.id, "the supervision's id", origin)
    speaker, text, start = supervision.speaker, supervision.text, supervision.start
    # In a cut, a supervision may begin before the cut does.
    is_early = isinstance(start, int | float) and -cut_start - _ROUNDING_SECONDS <= start < 0
    return Segment(
        name,
        name if speaker is None else string(speaker, "the speaker", origin),
        None if text is None else string(text, "the text", origin),
        float(start) if is_early else seconds(start, "the start", origin),
        seconds(supervision.duration, "the duration", origin),
    )


def _speed(recording: "Recording", origin: Origin) -> float:
    speed = 1.0
    try:
        for transform in recording.transforms or []:
            if transform["name"] == "Speed":
                speed *= seconds(transform["kwargs"]["factor"], "the speed factor", origin)
            elif transform["name"] != "Resample":
                raise Unsupported("recording with effects")
    except (TypeError, LookupError):
        raise InputError("`transforms` is damaged; write it again with lhotse", *origin) from None
    if not _SLOWEST <= speed <= _FASTEST:
        raise Unsupported("recording with effects")
    return speed
