"""`prepare`: a corpus of any kind to a prepared folder, whole or not at all."""

import unicodedata
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

import torch
from tqdm import tqdm

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import is_turkic
from snowfall_like.base.storage import (
    atomic_path,
    check_outputs,
    check_replaceable,
    digest,
    read_json,
    write_json,
)
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.front_end import Fbank, FrontEnd
from snowfall_like.data.index import CUTS_FILE, INDEX_FILE, LABELS_FILE
from snowfall_like.data.prepare.extract import Extracted, Skipped, check_length, extract
from snowfall_like.data.prepare.writer import PreparedWriter
from snowfall_like.data.prepared import ENCODER_CACHE, FORMAT_VERSION, SUMMARY_FILE
from snowfall_like.data.sources import read_corpus
from snowfall_like.data.sources.reading import UNPACKED_FOLDER, Reading
from snowfall_like.data.utterance import NO_TRANSCRIPT, LeftOut, Segment, Utterance
from snowfall_like.data.workers import prefetched
from snowfall_like.lang.normalise import normalise_text

SPEED_FACTORS = (1.0, 0.9, 1.1)
# Each thread holds an utterance's samples and features, and one writer cannot keep up with more.
_MAX_DEFAULT_JOBS = 16
_UTTERANCES_FOR_CASE, _CHARACTERS_FOR_CASE = 200, 100_000


@dataclass(frozen=True)
class PrepareConfig:
    speed_perturb: bool = False
    keep_text: bool = False
    allow_commands: bool = False
    allow_untranscribed: bool = False
    encoding: str = "utf-8"
    tier: tuple[str, ...] = ()
    front_end: FrontEnd = field(default_factory=Fbank)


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
    source: StrPath,
    out: StrPath,
    config: PrepareConfig | None = None,
    jobs: int | None = None,
    only: StrPath | None = None,
    cut: Callable[[Iterator[Utterance], LeftOut], Iterator[Utterance]] | None = None,
) -> Summary:
    """Write the prepared folder `out`. The result does not depend on `jobs`, the thread count.

    `only` is a file whose lines begin with the ids of the utterances to keep. `cut` puts
    utterances of its own in the place of those.
    """
    config, home, left_out = config or PrepareConfig(), Path(out).resolve(), LeftOut()
    ours = CUTS_FILE, LABELS_FILE, INDEX_FILE, UNPACKED_FOLDER, ENCODER_CACHE, "features-[0-9]*.h5"
    check_replaceable(out, SUMMARY_FILE, *ours, inputs=[source, only])
    check_outputs([Path(out, CUTS_FILE)], _is_unedited)
    with DiskTable() as utterances, atomic_path(out) as folder:
        folder.mkdir()
        reading = Reading(
            left_out, folder, config.encoding, not config.allow_untranscribed, config.tier
        )
        found = read_corpus(Path(source), reading)
        turkic, found = _is_turkic(found)
        found = found if only is None else _listed(found, only, reading)
        found = found if cut is None else cut(found, left_out)
        _gather(found, config, turkic, utterances, left_out)
        _check_some(len(utterances), source, left_out)
        _check_audio(utterances, folder, home)
        with (
            closing(_extract_all(utterances, config, folder, jobs)) as results,
            PreparedWriter(folder, home, config.front_end) as writer,
        ):
            summary = _write(results, writer, left_out)
        _check_some(summary.cuts, source, left_out)
        # People may edit the manifest, so its size is not checked.
        files = sorted(
            path for path in folder.iterdir() if path.is_file() and path.name != CUTS_FILE
        )
        settings = vars(config).copy()
        content = {
            **asdict(summary),
            "front_end": settings.pop("front_end").describe(),
            "settings": settings,
            "file_sizes": {path.name: path.stat().st_size for path in files},
            "indexed_manifest": digest([folder / CUTS_FILE]),
        }
        write_json(folder / SUMMARY_FILE, content, FORMAT_VERSION)
    return summary


def _is_unedited(cuts: Path) -> bool:
    """The first release stored no digest of the manifest."""
    written = read_json(cuts.with_name(SUMMARY_FILE), FORMAT_VERSION).get("indexed_manifest")
    return written in (None, digest([cuts]))


def list_utterances(
    source: StrPath, encoding: str = "utf-8", tiers: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[str]]]:
    """The id and the speakers of each transcribed utterance. No audio is decoded."""
    left_out = LeftOut()
    left_out.is_quiet = True
    for found in read_corpus(Path(source), Reading(left_out, None, encoding, tiers=tiers)):
        if speakers := {_one_word(s.speaker) for s in found.segments if s.text is not None}:
            yield _one_word(found.id), sorted(speakers)


def _listed(found: Iterator[Utterance], path: StrPath, reading: Reading) -> Iterator[Utterance]:
    with DiskTable() as wanted:
        for number, line in read_lines(path, encoding=reading.encoding):
            wanted.put(line.split()[0], False, Origin(str(path), number))
        for utterance in found:
            if wanted.get(name := _one_word(utterance.id)):
                wanted.put(name, True)
                yield utterance
        for name, was_found, origin in wanted:
            if not was_found:
                reading.left_out.add("listed but not in the source", f"{origin}: {name}")


def _check_audio(utterances: DiskTable, folder: Path, home: Path) -> None:
    """Refuse now what would fail hours into the work, and drop unpacked audio that is not used."""
    with DiskTable() as used:
        for row in utterances:
            utterance = Utterance.from_json(row.value)
            check_length(utterance)
            for track in utterance.audio.tracks:
                if Path(track.source).is_relative_to(home / UNPACKED_FOLDER):
                    message = "holds the source's audio, which would be deleted"
                    raise InputError(f"{message}; choose another --out", home)
                if UNPACKED_FOLDER in track.source:
                    used.put(track.source, None)
        for path in folder.glob(f"{UNPACKED_FOLDER}/*/*"):
            if used.get(str(path)) is None:
                path.unlink()


def _gather(
    source: Iterator[Utterance],
    config: PrepareConfig,
    turkic: bool,
    table: DiskTable,
    left_out: LeftOut,
) -> None:
    """Read and check all of the source's text before any slow work begins."""
    with DiskTable() as cuts, DiskTable() as supervisions:
        for found in source:
            audio, origin = found.audio, found.origin
            if audio.commands and not config.allow_commands:
                message = f"the audio comes from a shell command, {audio.commands[0]!r:.200}"
                raise InputError(f"{message}; if you trust it, add --allow-commands", *origin)
            if config.speed_perturb and audio.speed != 1:
                left_out.add("speed-perturbed already", f"{origin}: {found.id}")
                continue
            kept = [s for s in found.segments if s.text is not None or config.allow_untranscribed]
            if not kept:
                left_out.add(NO_TRANSCRIPT, f"{origin}: {found.id}")
                continue
            segments = [_clean(segment, config, turkic) for segment in dict.fromkeys(kept)]
            utterance = found._replace(id=_one_word(found.id), segments=segments)
            for segment in segments:
                supervisions.add(segment.id, [segment, audio, found.start, found.duration], origin)
            cuts.add(utterance.id, utterance[:-1], origin)
            # Sorted by command first, so that each command runs once for all of its segments.
            table.put(f"{' '.join(audio.commands)}\0{utterance.id}", utterance)


def _is_turkic(corpus: Iterator[Utterance]) -> tuple[bool, Iterator[Utterance]]:
    """By its first texts. The corpus is given back whole."""
    head, text = [], ""
    for utterance in islice(corpus, _UTTERANCES_FOR_CASE):
        head.append(utterance)
        text += "".join(f"{segment.text or ''} " for segment in utterance.segments)
        if len(text) >= _CHARACTERS_FOR_CASE:
            break
    return is_turkic(text.split()), chain(head, corpus)


def _clean(segment: Segment, config: PrepareConfig, turkic: bool) -> Segment:
    text = segment.text
    if text is not None and config.keep_text:
        text = unicodedata.normalize("NFC", " ".join(text.split()))
    elif text is not None:
        text = normalise_text(text, turkic)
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


def _extract_all(
    utterances: DiskTable, config: PrepareConfig, scratch: Path, jobs: int | None
) -> Generator[Extracted | Skipped, None, None]:
    """Results in the table's order. Decoding, resampling and the FFT all release the GIL."""
    factors = SPEED_FACTORS if config.speed_perturb else (1.0,)
    work = partial(extract, front_end=config.front_end, factors=factors, scratch=scratch)
    every = (Utterance.from_json(row.value) for row in utterances)
    groups = (list(group) for _, group in groupby(every, lambda u: u.audio.commands or u.id))
    threads = torch.get_num_threads()
    jobs = jobs or min(threads, _MAX_DEFAULT_JOBS)
    try:
        with (
            tqdm(total=len(utterances), desc="prepare", unit="utt", disable=None) as progress,
            closing(prefetched(work, groups, jobs, partial(torch.set_num_threads, 1))) as done,
        ):
            for results in done:
                progress.update(len(results))
                yield from results
    finally:
        torch.set_num_threads(threads)


def _write(
    results: Iterator[Extracted | Skipped], writer: PreparedWriter, left_out: LeftOut
) -> Summary:
    summary, samples = Summary(), 0
    with DiskTable() as speakers:
        for result in results:
            if isinstance(result, Skipped):
                left_out.add(*result)
                continue
            for copy in result.copies:
                writer.add(result.utterance, result.infos, copy)
            samples += result.copies[0].samples
            for segment in result.utterance.segments:
                speakers.put(segment.speaker, None)
                summary.utterances += 1
                summary.words += len((segment.text or "").split())
                summary.empty_transcripts += not segment.text
                summary.transcribed &= segment.text is not None
        writer.index.finish()
        summary.speakers = len(speakers)
    summary.seconds, summary.left_out = samples / SAMPLE_RATE, dict(left_out)
    summary.cuts, summary.frames = writer.index.cuts, writer.index.frames
    return summary
