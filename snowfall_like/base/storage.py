"""What may be overwritten, atomic writes, and the versioned files that all storage is made of."""

import errno
import fcntl
import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath

if TYPE_CHECKING:
    import numpy as np

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Beside files whose format has no room for a mark of ours: a line for each time one was written.
LEDGER, _LEDGER_VERSION = ".snowfall-like-written", 1
LOCK = ".lock"
_HEAD_BYTES = 2**16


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


def check_outputs(
    paths: Iterable[Path],
    is_ours: Callable[[Path], bool] = lambda _: False,
    inputs: Iterable[StrPath | None] = (),
    way_out: str = "move it, or choose another --out",
) -> None:
    """The one rule: a command overwrites only what it wrote, and never what it reads.

    Call it before the work begins, with the files and folders that will be written. A file in its
    folder's ledger is ours until someone changes it. `is_ours` judges the rest, by what else shows
    their origin, but for a link to a file, which may lead anywhere. None may be or hold an input.
    """
    ledger, read = cache(_read_ledger), {Path(path).resolve() for path in inputs if path}
    holding_inputs = read.union(*(path.parents for path in read))
    for path in paths:
        target = path.resolve()
        if not target.exists():
            if not (parent := next(filter(Path.exists, target.parents))).is_dir():
                raise InputError("is a file; give a folder as --out", parent)
            continue
        if target.is_dir():
            is_free = not any(target.iterdir()) or is_ours(path)
        elif not target.is_file():
            raise InputError("is not an ordinary file; give the name of a file to write", path)
        elif digests := ledger(target.parent).get(target.name):
            is_free = digest([target]) in digests
        else:
            is_free = not path.is_symlink() and is_ours(path)
        if target in holding_inputs:
            message = "this command would overwrite its own input there"
            raise InputError(f"{message}; give a copy of the input, or choose another --out", path)
        if not is_free:
            message = (
                "this command did not write it, or it was edited since, and would overwrite it"
            )
            raise InputError(f"{message}; {way_out}", path)


def check_replaceable(
    folder: StrPath, summary: str, *patterns: str, inputs: Iterable[StrPath | None] = ()
) -> None:
    """`check_outputs` for a folder that is replaced whole.

    What it holds is ours if we wrote its JSON file `summary`, and the name is like `patterns`.
    """
    folder = Path(folder)
    ours = (summary, LEDGER, *patterns) if is_versioned(folder / summary) else ()
    if folder.is_file():
        raise InputError("is a file; give a new or empty folder as --out", folder)
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not any(fnmatchcase(path.name, pattern) for pattern in ours):
            message = f"holds {path.name}, which this command did not write and would delete"
            raise InputError(f"{message}; move it, or choose another --out", folder)
    check_outputs([folder], Path.is_dir, inputs)


def marked(pattern: str | None = None) -> Callable[[Path], bool]:
    """An `is_ours` for files that begin like the regular expression `pattern`, or are empty."""

    def matches(path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, encoding="utf-8", errors="replace") as file:
            head = file.read(_HEAD_BYTES)
        return not head or bool(pattern and re.match(pattern, head))

    return matches


def is_versioned(path: Path) -> bool:
    """Whether `path` is a JSON file of ours, though perhaps a damaged one."""
    return marked(r'(?s)\W*\{.*"format_version":')(path) and path.stat().st_size > 0


@contextmanager
def result_path(path: StrPath) -> Iterator[Path]:
    """`atomic_path` for a file that lies among the user's own. It enters the folder's ledger."""
    with atomic_path(path) as scratch:
        yield scratch
        enter_in_ledger(scratch, Path(path).resolve().name)


def write_result(path: StrPath, text: str) -> None:
    with result_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def enter_in_ledger(file: Path, name: str) -> None:
    """Note that we wrote what `file` holds, which is to lie in the same folder as `name`."""
    entry = {"format_version": _LEDGER_VERSION, "name": name, "sha256": digest([file])}
    # Appended, as several runs may share a folder. In /tmp the ledger may be another user's.
    with suppress(PermissionError), open(file.with_name(LEDGER), "a", encoding="ascii") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def _read_ledger(folder: Path) -> dict[str, set[str]]:
    """By name, the digest of all that we have written there."""
    digests: dict[str, set[str]] = {}
    with suppress(OSError):
        for line in (folder / LEDGER).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a full disk cut the line short
                entry = json.loads(line)
                digests.setdefault(entry["name"], set()).add(entry["sha256"])
    return digests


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


def read_arrays(path: StrPath, version: int, framework: str = "np") -> dict[str, "np.ndarray"]:
    """Read what `write_arrays` wrote. `version` is the newest that the caller understands.

    The `framework` "pt" gives torch's tensors, which are mapped from the file and not copied.
    """
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise InputError("no such file; check the path, or run the stage that writes it", path)
    try:
        with safe_open(str(path), framework=framework) as file:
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
    with open(Path(folder) / LOCK, "a") as lock:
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
