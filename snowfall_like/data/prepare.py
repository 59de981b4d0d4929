"""`prepare`: a corpus of any kind to a prepared folder, whole or not at all."""

import os
import re
import unicodedata
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path

import torch
from tqdm import tqdm

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path, write_json
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio import SAMPLE_RATE, audio_info
from snowfall_like.data.disk_table import DiskTable
from snowfall_like.data.extract import Extracted, Skipped, check_length, extract
from snowfall_like.data.prepared import (
    CUTS_FILE,
    FORMAT_VERSION,
    INDEX_FILE,
    LABELS_FILE,
    SUMMARY_FILE,
)
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import NO_TRANSCRIPT, LeftOut, Segment, Utterance
from snowfall_like.data.writer import PreparedWriter
from snowfall_like.lang.normalise import normalise_text

SPEED_FACTORS = (1.0, 0.9, 1.1)
# Each thread holds an utterance's samples and features, and one writer cannot keep up with more.
_MAX_DEFAULT_JOBS = 16


@dataclass(frozen=True)
class PrepareConfig:
    speed_perturb: bool = False
    keep_text: bool = False
    allow_commands: bool = False
    allow_untranscribed: bool = False


@dataclass
class Summary:
    """What was prepared. Only `cuts` and `frames` count speed-perturbed copies."""

    utterances: int = 0
    seconds: float = 0.0
    speakers: int = 0
    words: int = 0
    empty_transcripts: int = 0
    transcribed: bool = True
    cuts: int = 0
    frames: int = 0
    left_out: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [
            f"utterances: {self.utterances}",
            f"hours: {self.seconds / 3600:.3f}",
            f"speakers: {self.speakers}",
            f"words: {self.words}",
            f"cuts: {self.cuts}",
        ]
        if self.empty_transcripts:
            lines.append(f"kept with an empty transcript: {self.empty_transcripts}")
        lines.append(f"left out: {sum(self.left_out.values())}")
        return "\n".join(lines + [f"  {why}: {count}" for why, count in self.left_out.items()])


def prepare(
    source: StrPath, out: StrPath, config: PrepareConfig | None = None, jobs: int | None = None
) -> Summary:
    """Write the prepared folder `out`. The result does not depend on `jobs`, the thread count."""
    config = config or PrepareConfig()
    _check_replaceable(Path(out))
    left_out = LeftOut()
    with DiskTable() as utterances:
        _gather(Path(source), config, utterances, left_out)
        _check_some(len(utterances), source, left_out)
        _check_lengths(utterances)
        with atomic_path(out) as folder:
            folder.mkdir()
            factors = SPEED_FACTORS if config.speed_perturb else (1.0,)
            with closing(_extract_all(utterances, factors, folder, jobs)) as results:
                summary = _write(results, folder, Path(out).resolve(), left_out)
            _check_some(summary.cuts, source, left_out)
            sizes = {path.name: path.stat().st_size for path in sorted(folder.iterdir())}
            # Nothing here reads the lhotse manifest, so people may edit it or leave it behind.
            del sizes[CUTS_FILE]
            content = {**asdict(summary), "settings": asdict(config), "file_sizes": sizes}
            write_json(folder / SUMMARY_FILE, content, FORMAT_VERSION)
    return summary


def _check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError("is a file; give a new or empty folder as --out", out)
    names = sorted(os.listdir(out))
    ours = (SUMMARY_FILE, CUTS_FILE, LABELS_FILE, INDEX_FILE) if SUMMARY_FILE in names else ()
    for name in names:
        if name not in ours and not (ours and re.fullmatch(r"features-\d+\.h5", name)):
            message = f"holds {name}, which `prepare` did not write and would delete"
            raise InputError(f"{message}; give a new or empty folder as --out", out)


def _gather(source: Path, config: PrepareConfig, table: DiskTable, left_out: LeftOut) -> None:
    """Read and check all of the source's text before any slow work begins."""
    with DiskTable() as cuts, DiskTable() as supervisions:
        for found in read_source(source, left_out):
            audio, origin = found.audio, found.origin
            if audio.is_command and not config.allow_commands:
                message = f"the audio comes from a shell command, {audio.source!r:.200}"
                raise InputError(f"{message}; if you trust it, add --allow-commands", *origin)
            if config.speed_perturb and audio.speed != 1:
                left_out.add("speed-perturbed already", f"{origin}: {found.id}")
                continue
            kept = [s for s in found.segments if s.text is not None or config.allow_untranscribed]
            if not kept:
                left_out.add(NO_TRANSCRIPT, f"{origin}: {found.id}")
                continue
            segments = [_clean(segment, config) for segment in dict.fromkeys(kept)]
            utterance = found._replace(id=_one_word(found.id), segments=segments)
            for segment in segments:
                supervisions.add(segment.id, [segment, audio, found.start, found.duration], origin)
            cuts.add(utterance.id, utterance[:-1], origin)
            # Sorted by command first, so that each command runs once for all of its segments.
            table.put(f"{audio.source if audio.is_command else ''}\0{utterance.id}", utterance)


def _clean(segment: Segment, config: PrepareConfig) -> Segment:
    text = segment.text
    if text is not None and config.keep_text:
        text = unicodedata.normalize("NFC", " ".join(text.split()))
    elif text is not None:
        text = normalise_text(text)
    return segment._replace(id=_one_word(segment.id), speaker=_one_word(segment.speaker), text=text)


def _one_word(name: str) -> str:
    """Ids and speakers are later written as one field of a line."""
    printable = name.encode("utf-8", "backslashreplace").decode()
    return unicodedata.normalize("NFC", "_".join(printable.split())) or "_"


def _check_some(count: int, source: StrPath, left_out: LeftOut) -> None:
    if count:
        return
    reasons = ", ".join(f"{reason}: {number}" for reason, number in left_out.items())
    if NO_TRANSCRIPT in left_out:
        way_out = "add the transcripts, or pass --allow-untranscribed for pre-training"
    elif left_out:
        way_out = "mend what the warnings above name"
    else:
        way_out = "give a Kaldi folder, a manifest, or a folder of audio files and transcripts"
    raise InputError(f"no usable utterance ({reasons or 'none was found'}); {way_out}", source)


def _check_lengths(utterances: DiskTable) -> None:
    """Refuse an over-long utterance from the headers, not hours into the work."""
    for row in utterances:
        utterance, info = Utterance.from_json(row.value), None
        if not utterance.audio.is_command:
            with suppress(InputError):  # reported when the file's turn comes
                info = audio_info(utterance.audio.source)
        if info is not None:
            check_length(utterance, info)


def _extract_all(
    utterances: DiskTable, factors: tuple[float, ...], scratch: Path, jobs: int | None
) -> Generator[Extracted | Skipped, None, None]:
    """Results in the table's order. Decoding, resampling and the FFT all release the GIL."""
    threads = torch.get_num_threads()
    jobs = jobs or min(threads, _MAX_DEFAULT_JOBS)
    every = (Utterance.from_json(row.value) for row in utterances)
    groups = groupby(
        every, lambda u: (True, u.audio.source) if u.audio.is_command else (False, u.id)
    )
    pending: deque[Future[list[Extracted | Skipped]]] = deque()
    pool = ThreadPoolExecutor(jobs, initializer=torch.set_num_threads, initargs=(1,))
    try:
        with tqdm(total=len(utterances), desc="prepare", unit="utt", disable=None) as progress:
            for _, group in groups:
                members = list(group)
                pending.append(pool.submit(extract, members, factors, scratch))
                progress.update(len(members))
                if len(pending) > 2 * jobs:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _write(
    results: Iterator[Extracted | Skipped], folder: Path, home: Path, left_out: LeftOut
) -> Summary:
    summary, samples = Summary(), 0
    with PreparedWriter(folder, home) as writer, DiskTable() as speakers:
        for result in results:
            if isinstance(result, Skipped):
                left_out.add(*result)
                continue
            for copy in result.copies:
                writer.add(result.utterance, result.info, copy)
            samples += result.copies[0].samples
            for segment in result.utterance.segments:
                speakers.put(segment.speaker, None)
                summary.utterances += 1
                summary.words += len((segment.text or "").split())
                summary.empty_transcripts += not segment.text
                summary.transcribed &= segment.text is not None
        writer.write_index()
        summary.speakers = len(speakers)
    summary.seconds, summary.left_out = samples / SAMPLE_RATE, dict(left_out)
    summary.cuts, summary.frames = writer.cuts, writer.frames
    return summary
