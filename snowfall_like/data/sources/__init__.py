"""The kinds of corpus that `prepare` reads, and telling them apart."""

import re
from collections.abc import Iterator
from pathlib import Path

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.sources.fields import json_objects
from snowfall_like.data.sources.folder import AUDIO_SUFFIXES, has_transcripts, read_folder
from snowfall_like.data.sources.kaldi import kaldi_file, read_kaldi
from snowfall_like.data.sources.lhotse_manifests import CUT_TYPES, read_cuts, read_supervised
from snowfall_like.data.sources.table import read_delimited, read_json_lines
from snowfall_like.data.utterance import LeftOut, Utterance

_MANIFEST = re.compile(r"[^.].*\.(csv|tsv|jsonl?)(\.gz|\.xz)?", re.IGNORECASE)
_LHOTSE = re.compile(r".*(cuts|recordings|supervisions).*\.jsonl?(\.gz|\.xz)?")


def read_source(source: Path, left_out: LeftOut) -> Iterator[Utterance]:
    """The utterances of a corpus of any kind, in no particular order and not yet checked."""
    if not source.is_dir():
        return _read_manifest(source, left_out)
    if kaldi_file(source, "wav.scp"):
        return read_kaldi(source, left_out)
    manifests = sorted(path for path in source.iterdir() if _MANIFEST.fullmatch(path.name))
    lhotse = [path for path in manifests if _LHOTSE.fullmatch(path.name)]
    if not lhotse and (not manifests or has_transcripts(source)):
        return read_folder(source, left_out)
    cuts = [path for path in lhotse if "cuts" in path.name]
    supervisions = [path for path in lhotse if "supervisions" in path.name]
    choices = cuts or supervisions or lhotse or manifests
    if len(choices) > 1:
        names = ", ".join(path.name for path in choices[:10])
        raise InputError(f"holds several manifests ({names}); give one as SOURCE", source)
    return _read_manifest(choices[0], left_out)


def _read_manifest(path: Path, left_out: LeftOut) -> Iterator[Utterance]:
    if not path.exists():
        raise InputError("no such file or folder; check the path", path)
    if path.name == "wav.scp":
        return read_kaldi(path.parent, left_out)
    if path.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError("is one audio file; give its folder or a manifest as SOURCE", path)
    _, line = next(read_lines(path), (0, ""))
    named_json = re.search(r"\.jsonl?(\.gz|\.xz)?$", path.name, re.IGNORECASE)
    if not named_json and not re.match(r"\s*(\{|\[\s*(\{|\]|$))", line):
        return read_delimited(path)
    first, _ = next(json_objects(path), ({}, None))
    if first.get("type") in CUT_TYPES:
        return read_cuts(path, left_out)
    if "sources" in first:
        return read_supervised(path, _partner(path, "recordings", "supervisions"), left_out)
    if "recording_id" in first and not any("audio" in key or "path" in key for key in first):
        recordings = _partner(path, "supervisions", "recordings")
        if recordings is None:
            message = "its recordings are missing; put them beside it, under the same name with"
            raise InputError(f"{message} `recordings` in place of `supervisions`", path)
        return read_supervised(recordings, path, left_out)
    return read_json_lines(path)


def _partner(path: Path, own: str, other: str) -> Path | None:
    """The other half of a pair of lhotse manifests, however it is compressed."""
    stem = re.sub(r"\.jsonl?(\.gz|\.xz)?$", "", path.name).replace(own, other)
    names = (
        stem + kind + packing for kind in (".jsonl", ".json") for packing in (".gz", "", ".xz")
    )
    partners = (path.with_name(name) for name in names if own in path.name)
    return next((partner for partner in partners if partner.is_file()), None)
