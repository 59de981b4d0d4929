"""Atomic writes, and the versioned JSON and safetensors files that everything stored is made of."""

import errno
import fcntl
import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath

if TYPE_CHECKING:
    import numpy as np

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _NoRoomError(OSError):
    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}; free some space there, or write elsewhere"


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Name `path` if the block fills the disk: the system's error for a write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        name = re.sub(r"\.partial-\d+-", "", str(error.filename2 or error.filename or path))
        raise _NoRoomError(error.errno, os.strerror(error.errno), name) from None


def check_replaceable(folder: StrPath, summary: str, *patterns: str) -> None:
    """Refuse an output folder that could not be replaced whole without a loss to the user.

    It must be new, empty, or ours: with the file `summary`, and else only names like `patterns`.
    """
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError("is a file; give a new or empty folder as --out", folder)
    names = sorted(os.listdir(folder)) if folder.exists() else []
    ours = (summary, *patterns) if summary in names else ()
    for name in names:
        if not any(fnmatchcase(name, pattern) for pattern in ours):
            message = f"holds {name}, which this command did not write and would delete"
            raise InputError(f"{message}; move it, or choose another --out", folder)


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path; the file or folder made there replaces `path` if the block succeeds.

    The scratch name ends like `path`, for writers that choose a format by suffix. An existing
    folder is replaced whole, so call `check_replaceable` before the work begins.
    """
    if Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir()):
        # Renaming over a device or a pipe would take its place.
        raise InputError("is not an ordinary file; give the name of a file to write", path)
    with writing(path), _replacing(Path(path).resolve()) as scratch:
        yield scratch


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target)
    scratch = target.with_name(f".partial-{os.getpid()}-{target.name}")
    try:
        # safetensors makes files that only their owner can read, whatever the umask allows.
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        scratch.unlink()
        yield scratch
        if scratch.is_file():
            with suppress(PermissionError):  # some network file systems have no modes to set
                scratch.chmod(usual_mode)
        for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            _sync(file)
        if scratch.is_dir() and target.is_dir():
            replaced = target.with_name(f".replaced-{os.getpid()}-{target.name}")
            target.rename(replaced)
            scratch.rename(target)
            _remove(replaced)
        else:
            scratch.replace(target)
    finally:
        _remove(scratch)


def write_text(path: StrPath, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_symbols(path: StrPath, symbols: Iterable[str]) -> None:
    """Lines of `SYMBOL ID`, as OpenFst and Kaldi read them."""
    write_text(path, "".join(f"{symbol} {index}\n" for index, symbol in enumerate(symbols)))


def link_or_copy(source: StrPath, target: StrPath) -> None:
    """For a large file that is never changed, but only replaced, and so is safe to share."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


def write_json(path: StrPath, content: Mapping[str, Any], version: int) -> None:
    document = {"format_version": version, **content}
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def read_json(path: StrPath, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote. `version` is the newest that the caller understands."""
    try:
        content = json.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            "no such file; check the path, or run the stage that writes it", path
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot be read ({error}); restore it or make it again", path) from None
    check_version(
        content.get("format_version") if isinstance(content, dict) else None, version, path
    )
    return content


def write_arrays(path: StrPath, arrays: Mapping[str, "np.ndarray"], version: int) -> None:
    import numpy as np
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with atomic_path(path) as scratch:
        try:
            save_file(contiguous, str(scratch), metadata={"format_version": str(version)})
        except SafetensorError as error:
            code = re.search(r"(?:os error|code:) (\d+)", str(error))
            raise OSError(int(code[1]) if code else errno.EIO, str(error), str(path)) from None


def read_arrays(path: StrPath, version: int) -> dict[str, "np.ndarray"]:
    """Read what `write_arrays` wrote. `version` is the newest that the caller understands."""
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise InputError("no such file; check the path, or run the stage that writes it", path)
    try:
        with safe_open(str(path), framework="np") as file:
            stored = (file.metadata() or {}).get("format_version", "")
            check_version(int(stored) if stored.isdecimal() else None, version, path)
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"is damaged ({error}); restore it or make it again", path) from None


def check_version(stored: object, version: int, path: StrPath) -> None:
    if not isinstance(stored, int) or stored < 1:
        raise InputError("has no valid format_version, so snowfall-like did not write it", path)
    if stored > version:
        message = f"has format_version {stored}, and this release reads up to {version}"
        raise InputError(f"{message}; upgrade snowfall-like", path)


def digest(paths: Iterable[StrPath], prefix: str = "", algorithm: str = "sha256") -> str:
    """In hexadecimal, of `prefix` and then the files' bytes."""
    state = hashlib.new(algorithm, prefix.encode(), usedforsecurity=False)
    for path in paths:
        with open(path, "rb") as file:
            while block := file.read(2**20):
                state.update(block)
    return state.hexdigest()


@contextmanager
def exclusive(folder: StrPath) -> Iterator[None]:
    """Hold `folder` against other runs. The system lets go of it however the process ends."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with open(Path(folder) / ".lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = "another run is using this folder; wait for it, or choose another --out"
            raise InputError(message, folder) from None
        yield


def _remove_abandoned(target: Path) -> None:
    """Delete the scratch copies of `target` that killed processes left."""
    for kind in ("partial", "replaced"):
        for leftover in target.parent.glob(f".{kind}-*-{glob.escape(target.name)}"):
            _, pid, name = leftover.name.split("-", 2)
            if name == target.name and pid.isdecimal() and not _is_other_process(int(pid)):
                _remove(leftover)


def _is_other_process(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return pid != os.getpid()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
