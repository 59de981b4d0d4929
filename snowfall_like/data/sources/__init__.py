"""The kinds of corpus that `prepare` reads, and telling them apart."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.sources import sphinx
from snowfall_like.data.sources.fields import AUDIO_SUFFIXES, json_objects
from snowfall_like.data.sources.folder import read_folder, transcript_suffixes
from snowfall_like.data.sources.kaldi import kaldi_file, read_kaldi
from snowfall_like.data.sources.lhotse_manifests import CUT_TYPES, read_cuts, read_supervised
from snowfall_like.data.sources.parquet import read_parquet
from snowfall_like.data.sources.reading import Reading
from snowfall_like.data.sources.table import read_delimited, read_json_lines
from snowfall_like.data.transcripts import PLAIN_SUFFIXES
from snowfall_like.data.utterance import LeftOut, Utterance

_MANIFEST = re.compile(r"[^.].*\.(csv|tsv|jsonl?)(\.gz|\.xz)?", re.IGNORECASE)
_LHOTSE = re.compile(r".*(cuts|recordings|supervisions).*\.jsonl?(\.gz|\.xz)?")
_SHAR = re.compile(r"cuts\.\d+\.jsonl(\.gz)?")
_METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)")
_TAR = re.compile(r"[^.].*\.(tar(\.gz)?|tgz)")
_SHARD_NUMBER = re.compile(r"-?\d+(-of-\d+(-\w+)?)?$")


def read_source(
    source: Path, left_out: LeftOut, encoding: str | None = None, tiers: tuple[str, ...] = ()
) -> Iterator[Utterance]:
    """`read_corpus` for a single pass: audio that had to be unpacked is deleted at its end."""
    with TemporaryDirectory() as folder:
        yield from read_corpus(source, Reading(left_out, Path(folder), encoding, tiers=tiers))


def read_corpus(source: Path, reading: Reading) -> Iterator[Utterance]:
    """The utterances of a corpus of any kind, in no particular order and not yet checked."""
    if source.match("*[*]*.parquet") and (shards := sorted(source.parent.glob(source.name))):
        return read_parquet(shards, reading)
    if not source.is_dir():
        return _read_manifest(source, reading)
    if kaldi_file(source, "wav.scp"):
        return read_kaldi(source, reading)
    manifests = sorted(path for path in source.iterdir() if _MANIFEST.fullmatch(path.name))
    if shards := [path for path in manifests if _SHAR.fullmatch(path.name)]:
        return chain.from_iterable(read_cuts(path, reading) for path in shards)
    lhotse = [path for path in manifests if _LHOTSE.fullmatch(path.name)]
    lists, shards = _near(source, "etc", ".fileids"), _near(source, "data", ".parquet")
    if not (manifests or lists or shards):
        _refuse_other_layouts(source)
        return read_folder(source, reading)
    if not lhotse and (kinds := set(transcript_suffixes(source))):
        # Beside subtitles or tiers, a table may be about the speakers, or a video's details.
        is_plain = kinds.intersection(PLAIN_SUFFIXES)
        manifests = [] if is_plain else [path for path in manifests if _names_audio(path, reading)]
        if is_plain or not (manifests or lists or shards):
            return read_folder(source, reading)
    # Beside a dataset's shards, a JSON file only describes it.
    if shards and not lhotse and all(path.suffix == ".json" for path in manifests):
        splits = sorted({_SHARD_NUMBER.sub("", path.stem) for path in shards})
        if len(splits) > 1:
            example = shards[0].with_name(f"{splits[0]}*.parquet")
            message = f"holds several splits ({', '.join(splits[:10])})"
            raise InputError(f"{message}; give one as SOURCE, in quotes: '{example}'", source)
        return read_parquet(shards, reading)
    cuts = [path for path in lhotse if "cuts" in path.name]
    supervisions = [path for path in lhotse if "supervisions" in path.name]
    choices = cuts or supervisions or lhotse or manifests or lists
    if len(choices) > 1:
        names = ", ".join(str(path.relative_to(source)) for path in choices[:10])
        raise InputError(f"holds several manifests ({names}); give one as SOURCE", source)
    return _read_manifest(choices[0], reading)


def _refuse_other_layouts(folder: Path) -> None:
    tables = [*folder.glob("*/metadata.*"), *folder.glob("data/*/metadata.*")]
    splits = sorted({path.parent for path in tables if _METADATA.fullmatch(path.name)})
    if splits and not any(transcript_suffixes(folder)):
        message = f"is an audiofolder with splits ({', '.join(each.name for each in splits[:10])})"
        raise InputError(f"{message}; give one as SOURCE, such as {splits[0]}", folder)
    near = [*folder.glob("*.t*"), *folder.glob("*/*.tar")]
    archives = sorted(path for path in near if _TAR.fullmatch(path.name))
    if archives and not any(path.suffix.lower() in AUDIO_SUFFIXES for path in folder.rglob("*")):
        raise _packed(archives[0])


def _packed(archive: Path) -> InputError:
    way_out = "unpack it, and give the folder with a .txt beside each recording, or a manifest"
    return InputError(f"is a tar archive, such as a shard of a WebDataset; {way_out}", archive)


def _names_audio(path: Path, reading: Reading) -> bool:
    try:
        first = next(_read_manifest(path, reading._replace(folder=None)), None)
    except InputError:
        return False
    return first is not None and first.segments[0].text is not None


def _near(folder: Path, subfolder: str, suffix: str) -> list[Path]:
    return sorted(folder.glob(f"[!.]*{suffix}")) or sorted(
        folder.glob(f"{subfolder}/[!.]*{suffix}")
    )


def _read_manifest(path: Path, reading: Reading) -> Iterator[Utterance]:
    if not path.exists():
        raise InputError("no such file or folder; check the path", path)
    if path.name == "wav.scp":
        return read_kaldi(path.parent, reading)
    if path.suffix in sphinx.SUFFIXES:
        return sphinx.read_sphinx(path, reading)
    if path.suffix == ".parquet":
        return read_parquet([path], reading)
    if path.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError("is one audio file; give its folder or a manifest as SOURCE", path)
    if _TAR.fullmatch(path.name):
        raise _packed(path)
    _, line = next(read_lines(path, encoding=reading.encoding), (0, ""))
    named_json = re.search(r"\.jsonl?(\.gz|\.xz)?$", path.name, re.IGNORECASE)
    if not named_json and not re.match(r"\s*(\{|\[\s*(\{|\]|$))", line):
        return read_delimited(path, reading)
    first, _ = next(json_objects(path, reading.encoding), ({}, None))
    if first.get("type") in CUT_TYPES:
        return read_cuts(path, reading)
    if "sources" in first:
        return read_supervised(path, _partner(path, "recordings", "supervisions"), reading.left_out)
    if "recording_id" in first and not any("audio" in key or "path" in key for key in first):
        recordings = _partner(path, "supervisions", "recordings")
        if recordings is None:
            message = "its recordings are missing; put them beside it, under the same name with"
            raise InputError(f"{message} `recordings` in place of `supervisions`", path)
        return read_supervised(recordings, path, reading.left_out)
    return read_json_lines(path, reading)


def _partner(path: Path, own: str, other: str) -> Path | None:
    """The other half of a pair of lhotse manifests, however it is compressed."""
    stem = re.sub(r"\.jsonl?(\.gz|\.xz)?$", "", path.name).replace(own, other)
    names = (
        stem + kind + packing for kind in (".jsonl", ".json") for packing in (".gz", "", ".xz")
    )
    partners = (path.with_name(name) for name in names if own in path.name)
    return next((partner for partner in partners if partner.is_file()), None)
