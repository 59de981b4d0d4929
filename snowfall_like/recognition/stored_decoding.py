"""decoding.json: the settings that a model was scored with, and the files that they name.

The files lie in the model's folder, each named by its content. So new ones can be put beside the
old before decoding.json is replaced, and a crash leaves one whole set or the other.
"""

import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import (
    atomic_path,
    digest,
    link_or_copy,
    read_json,
    write_json,
)
from snowfall_like.base.textio import read_lines
from snowfall_like.decoding.decode_config import LMS, WORD_LISTS, check_settings, without
from snowfall_like.recognition.model_files import DECODING, DECODING_FILES, PREVIOUS_DECODING

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # version 1 stored no files: a path in it is the user's, and is read as given
_FILE_KEYS = (*WORD_LISTS, *LMS, "lang", "prior")
# These say how one run is to work, or to read its own options' files, and do not choose its words.
_RUN_KEYS = "search", "cache_encoder", "encoding"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_UNREAD_WEIGHTS = ".bin", ".pt", ".pth", ".h5", ".msgpack", ".ot", ".onnx", ".tflite"


def read_decoding(folder: Path) -> dict[str, Any]:
    """The flat settings stored in the model's `folder`, with paths that can be opened.

    `lang` is among them if the model was scored with another lang folder than its own.
    """
    if not (path := folder / DECODING).exists():
        return {}
    settings = read_json(path, FORMAT_VERSION)
    version = settings.pop("format_version")
    check_settings(without(settings, "lang") if version > 1 else settings, path)
    for key in filter(settings.get, _FILE_KEYS) if version > 1 else ():
        name = str(settings[key])
        if key == "neural_lm" and _HUB_NAME.fullmatch(name) and not name.startswith(DECODING_FILES):
            continue
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            message = f"{key} is {name!r}, which leads out of the model's folder"
            raise InputError(f"{message}; store it again with `decode --save-best`", path)
        settings[key] = str((folder / name).absolute())
    return settings


def save_decoding(folder: Path, settings: Mapping[str, Any]) -> None:
    """Store flat `settings` in the model's `folder`, with a copy of each file that they name."""
    stored = without(settings, *_RUN_KEYS)
    for key in filter(settings.get, _FILE_KEYS):
        stored[key] = _keep(folder, key, settings[key], settings.get("encoding"))
    write_json(folder / DECODING, stored, FORMAT_VERSION)
    named = {folder / stored[key] for key in filter(stored.get, _FILE_KEYS)}
    for key in _FILE_KEYS:
        for entry in set((folder / DECODING_FILES).glob(f"{key}-{'[0-9a-f]' * 16}*")) - named:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def for_another_lang(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the LMs and lists, which would undo the other lang's own, and their methods."""
    methods = without(settings.get("methods", {}), "nbest-rescore", "lattice-rescore")
    kept = without(settings, "method", "rescore_lm_encoding", *_FILE_KEYS)
    return kept | {"methods": without(methods, "neural-rescore")}


def set_decoding_aside(folder: Path) -> None:
    """Take the stored settings out of use. They are kept, as their LMs may be the only copies."""
    if (folder / DECODING).exists():
        with atomic_path(folder / PREVIOUS_DECODING) as previous:
            previous.mkdir()
            shutil.copyfile(folder / DECODING, previous / DECODING)
            if (files := folder / DECODING_FILES).is_dir():
                shutil.copytree(files, previous / DECODING_FILES, copy_function=link_or_copy)
        (folder / DECODING).unlink()
        shutil.rmtree(folder / DECODING_FILES, ignore_errors=True)
        logger.info("moved the earlier decoding settings to %s", folder / PREVIOUS_DECODING)


def _keep(folder: Path, key: str, name: str, encoding: str | None) -> str:
    """Put the file or folder `name` into the model's, and return its name there."""
    source = Path(name)
    if not source.exists():
        if key == "neural_lm" and _HUB_NAME.fullmatch(name):
            return name
        raise InputError(f"no such file, so it cannot be stored as {key}; check the path", name)
    if source.resolve().parent == (folder / DECODING_FILES).resolve():
        return f"{DECODING_FILES}/{source.name}"
    files = [source]
    if source.is_dir():  # without checkpoints, logs and weights in formats that are never read
        files = sorted(each for each in source.iterdir() if each.is_file())
        files = [f for f in files if f.suffix not in _UNREAD_WEIGHTS and f.name[0] != "."]
    suffix = ".txt" if key in WORD_LISTS else source.suffix if key == "rescore_lm" else ""
    kept = f"{DECODING_FILES}/{key}-{digest(files, encoding or '')[:16]}{suffix}"
    if not (folder / kept).exists():
        # Copies, as a link would follow an original that is written again in place.
        with atomic_path(folder / kept) as copy:
            if key in WORD_LISTS:  # the byte order mark overrules any later --encoding
                lines = read_lines(source, encoding=encoding, keep_blank=True)
                copy.write_text("".join(f"{line}\n" for _, line in lines), "utf-8-sig")
            elif source.is_dir():
                copy.mkdir()
                for file in files:
                    shutil.copyfile(file, copy / file.name)
            else:
                shutil.copyfile(source, copy)
    return kept
