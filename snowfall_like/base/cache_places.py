"""Where caches go, ours and the libraries', when the installation or the home is read-only.

Importing the package imports this, so it needs only the standard library.
"""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def cache_root() -> Path:
    """The folder for our own caches: in the user's cache if that can be written, else temporary."""
    usual = _user_cache() / "snowfall-like"
    return usual if _can_write(usual) else _temporary_root()


def redirect_library_caches() -> None:
    """Give a temporary folder to each library that cannot write where it keeps its cache.

    Where the usual folders can be written, or the user has named others, nothing changes.
    """
    home, user = Path(os.path.expanduser("~")), _user_cache()
    usual = {
        "NUMBA_CACHE_DIR": [_PACKAGE / "kernels" / "__pycache__", user / "numba"],
        "TRITON_CACHE_DIR": [Path(os.environ.get("TRITON_HOME") or home) / ".triton"],
        "MPLCONFIGDIR": [user / "matplotlib"],
    }
    if not os.path.isdir(user / "huggingface"):  # models that an image holds must stay in reach
        usual["HF_HOME"] = [user / "huggingface"]
    for name, folders in usual.items():
        if not os.environ.get(name) and not any(map(_can_write, folders)):
            with suppress(OSError):  # with no temporary folder either, the library says so itself
                os.environ[name] = str(_temporary_root() / name.lower())
    if config := sys.modules.get("numba.core.config"):  # it read its settings when it was imported
        config.reload_config()


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def _can_write(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    if folder.parts[:1] == ("~",):  # this user has no home
        return False
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


@cache
def _temporary_root() -> Path:
    """One for all of this user's processes. numba runs what it finds there, so it is private."""
    root = Path(tempfile.gettempdir(), f"snowfall-like-{os.getuid()}")
    with suppress(FileExistsError):
        root.mkdir(mode=0o700)
    found = root.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
        return root
    root = Path(tempfile.mkdtemp(prefix="snowfall-like-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
