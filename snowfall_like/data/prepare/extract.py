"""From utterances to features: each stretch of audio is decoded once for all speeds."""

import math
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE, AudioInfo, audio_info, load_audio, resample
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.data.index import FEATURE_TYPE
from snowfall_like.data.utterance import UNREADABLE, Audio, Track, Utterance

# How far a segment may reach past the end of its recording; Kaldi's extract-segments allows this.
MAX_OVERSHOOT_SECONDS = 0.5
_SPARE_SECONDS = 0.01


class Copy(NamedTuple):
    """An utterance played `factor` times as fast."""

    factor: float
    samples: int
    features: np.ndarray


class Extracted(NamedTuple):
    utterance: Utterance
    infos: list[AudioInfo]
    copies: list[Copy]


class Skipped(NamedTuple):
    reason: str
    what: str


def extract(
    utterances: Sequence[Utterance], front_end: FrontEnd, factors: Sequence[float], scratch: Path
) -> list[Extracted | Skipped]:
    """One result for each of `utterances`, which share their commands if they have any."""
    with ExitStack() as stack:
        printed = {}
        for command in utterances[0].audio.commands:
            output = stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch))
            if failure := _run(command, output):
                return [Skipped(UNREADABLE, f"{u.origin}: {failure}") for u in utterances]
            printed[command] = output.name
        return [_extract_one(utterance, printed, front_end, factors) for utterance in utterances]


def check_length(utterance: Utterance) -> None:
    """Refuse an over-long utterance from its header, where the audio bears the header out."""
    (path, is_command, _), speed = utterance.audio.tracks[0], utterance.audio.speed
    if is_command or (utterance.duration or math.inf) <= limits.MAX_UTTERANCE_SECONDS:
        return
    past_the_limit = (utterance.start + limits.MAX_UTTERANCE_SECONDS) * speed + _SPARE_SECONDS
    try:
        seconds = audio_info(path).seconds
        if seconds <= past_the_limit or not len(load_audio(path, past_the_limit, _SPARE_SECONDS)):
            return
    except InputError:  # reported when the file's turn comes
        return
    seconds = min(seconds / speed - utterance.start, utterance.duration or math.inf)
    raise _too_long(utterance, f"lasts {seconds:.0f} s,")


def _too_long(utterance: Utterance, verb: str = "is") -> InputError:
    limit = f"over the limit of {limits.MAX_UTTERANCE_SECONDS:.0f} s for an utterance"
    way_out = "split it with --align-with, a Kaldi `segments` file or `start` and `end` columns"
    return InputError(f"{utterance.id} {verb} {limit}; {way_out}", *utterance.origin)


def _extract_one(
    utterance: Utterance, printed: Mapping[str, str], front_end: FrontEnd, factors: Sequence[float]
) -> Extracted | Skipped:
    where, speed = f"{utterance.origin}: {utterance.id}", utterance.audio.speed
    files = [
        Track(printed[source] if is_command else source, channels=channels)
        for source, is_command, channels in utterance.audio.tracks
    ]
    # A header may hide how long the audio is, so no more is read than shows it to be too long.
    most = limits.MAX_UTTERANCE_SECONDS + _SPARE_SECONDS
    duration = most if utterance.duration is None else min(utterance.duration, most)
    try:
        infos = [audio_info(file.source) for file in files]
        samples = Audio(files, speed).recorded(utterance.start, duration)
    except InputError as error:
        return Skipped(UNREADABLE, _explain(utterance, error))
    if len(samples) > round(limits.MAX_UTTERANCE_SECONDS * speed * SAMPLE_RATE):
        raise _too_long(utterance)
    if (utterance.duration or 0) * speed - len(samples) / SAMPLE_RATE > MAX_OVERSHOOT_SECONDS:
        return Skipped("segment past the end of the audio", where)
    copies = []
    for factor in factors:
        played = resample(samples, SAMPLE_RATE * speed * factor)
        copies.append(Copy(factor, len(played), front_end.checked(played).astype(FEATURE_TYPE)))
    if not all(len(copy.features) for copy in copies):
        return Skipped("shorter than one frame", where)
    if not all(np.isfinite(copy.features).all() for copy in copies):
        raise InputError(f"{where}: {front_end} gives values that float16 cannot hold; scale them")
    return Extracted(utterance, infos, copies)


def _explain(utterance: Utterance, error: InputError) -> str:
    if utterance.audio.commands:
        cause = str(error).removeprefix(f"{error.path}: ")
        return f"{utterance.origin}: the command's output {cause}"
    return str(error) if utterance.origin.line is None else f"{utterance.origin}: {error}"


def _run(command: str, output: IO[bytes]) -> str | None:
    """What went wrong, if the command failed."""
    # ulimit counts blocks of 512 bytes. It stops a command that never ends its output.
    script = f"ulimit -f {limits.MAX_DECOMPRESSED_BYTES // 512} 2>/dev/null\n{command}"
    result = subprocess.run(
        script, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
    )
    if not result.returncode:
        return None
    said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"{shlex.quote(command)} ended with status {result.returncode}: {said}"
