"""From utterances to features: each stretch of audio is decoded once for all speeds."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE, AudioInfo, audio_info, load_audio, resample
from snowfall_like.data.features import fbank
from snowfall_like.data.prepared import FEATURE_TYPE
from snowfall_like.data.utterance import UNREADABLE, Audio, Utterance

# How far a segment may reach past the end of its recording; Kaldi's extract-segments allows this.
MAX_OVERSHOOT_SECONDS = 0.5


class Copy(NamedTuple):
    """An utterance played `factor` times as fast."""

    factor: float
    samples: int
    features: np.ndarray


class Extracted(NamedTuple):
    utterance: Utterance
    info: AudioInfo
    copies: list[Copy]


class Skipped(NamedTuple):
    reason: str
    what: str


def extract(
    utterances: Sequence[Utterance], factors: Sequence[float], scratch: Path
) -> list[Extracted | Skipped]:
    """One result for each of `utterances`, which share a file or a command."""
    results: list[Extracted | Skipped] = []
    with _as_file(utterances[0].audio, scratch) as (path, failure):
        for utterance in utterances:
            if failure:
                results.append(Skipped(UNREADABLE, f"{utterance.origin}: {failure}"))
            else:
                results.append(_extract_one(utterance, path, factors))
    return results


def check_length(utterance: Utterance, info: AudioInfo) -> None:
    remaining = info.seconds / utterance.audio.speed - utterance.start
    seconds = remaining if utterance.duration is None else min(remaining, utterance.duration)
    if seconds > limits.MAX_UTTERANCE_SECONDS:
        message = (
            f"{utterance.id} lasts {seconds:.0f} s, over the limit of "
            f"{limits.MAX_UTTERANCE_SECONDS:.0f} s for an utterance; split it with a Kaldi "
            "`segments` file or `start` and `end` columns, or remove it"
        )
        raise InputError(message, *utterance.origin)


def _extract_one(utterance: Utterance, path: str, factors: Sequence[float]) -> Extracted | Skipped:
    audio, where = utterance.audio, f"{utterance.origin}: {utterance.id}"
    try:
        info = audio_info(path)
    except InputError as error:
        return Skipped(UNREADABLE, _explain(utterance, error))
    check_length(utterance, info)
    duration = None if utterance.duration is None else utterance.duration * audio.speed
    try:
        samples = load_audio(path, utterance.start * audio.speed, duration, audio.channel)
    except InputError as error:
        return Skipped(UNREADABLE, _explain(utterance, error))
    if duration is not None and duration - len(samples) / SAMPLE_RATE > MAX_OVERSHOOT_SECONDS:
        return Skipped("segment past the end of the audio", where)
    copies = []
    for factor in factors:
        played = resample(samples, SAMPLE_RATE * audio.speed * factor)
        copies.append(Copy(factor, len(played), fbank(played).astype(FEATURE_TYPE)))
    if not all(len(copy.features) for copy in copies):
        return Skipped("shorter than one frame", where)
    return Extracted(utterance, info, copies)


def _explain(utterance: Utterance, error: InputError) -> str:
    if utterance.audio.is_command:
        cause = str(error).removeprefix(f"{error.path}: ")
        return f"{utterance.origin}: the command's output {cause}"
    return str(error) if utterance.origin.line is None else f"{utterance.origin}: {error}"


@contextmanager
def _as_file(audio: Audio, scratch: Path) -> Iterator[tuple[str, str | None]]:
    """A path to the audio, and what went wrong if a command failed to print it."""
    if not audio.is_command:
        yield audio.source, None
        return
    with tempfile.NamedTemporaryFile(dir=scratch) as output:
        # ulimit counts blocks of 512 bytes. It stops a command that never ends its output.
        script = f"ulimit -f {limits.MAX_DECOMPRESSED_BYTES // 512} 2>/dev/null\n{audio.source}"
        result = subprocess.run(
            script, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
        )
        failure = None
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            failure = f"{shlex.quote(audio.source)} ended with status {result.returncode}: {said}"
        yield output.name, failure
