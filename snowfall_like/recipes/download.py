"""Fetch files from OpenSLR: resumed where they broke off, checked, and unpacked if archives."""

import socket
import tarfile
import urllib.request
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.storage import atomic_path, digest

# name -> (OpenSLR resource, MD5)
FILES = {
    "train-clean-5.tar.gz": (31, "5df7d4e78065366204ca6845bb08f490"),
    "dev-clean-2.tar.gz": (31, "6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-100.tar.gz": (12, "2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360.tar.gz": (12, "c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500.tar.gz": (12, "d1a0fd59409feb2c614ce4d30c387708"),
    "dev-clean.tar.gz": (12, "42e2234ba48799c1f50f24a7926300a1"),
    "dev-other.tar.gz": (12, "c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean.tar.gz": (12, "32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other.tar.gz": (12, "fb5a50374b501bb3bac4815ee91d3135"),
    "librispeech-lexicon.txt": (11, "28f72663f6bfed7cd346283c064c315b"),
    "3-gram.pruned.3e-7.arpa.gz": (11, "8f67ec741827742eee05799ab7605b50"),
    "3-gram.pruned.1e-7.arpa.gz": (11, "9a0f1325bcaf3a0f7b7be4be10823c2a"),
    "3-gram.arpa.gz": (11, "74cbb837e582378c26c602e1c8cbcb9c"),
    "4-gram.arpa.gz": (11, "6abdcd5b055bd482e4f9defe91d40408"),
}
ATTEMPTS = 5
TIMEOUT_SECONDS = 60


def download(names: Iterable[str], mirror: str, out: Path) -> None:
    """Leave each file in `out`, or for an archive its folder in `out`/LibriSpeech."""
    for name in names:
        if name not in FILES:
            raise InputError(f"{name!r} is not part of LibriSpeech; {suggest(name, FILES)}")
        resource, md5 = FILES[name]
        folder = out / "LibriSpeech" / name.removesuffix(".tar.gz")
        if not folder.is_dir():
            fetch(f"{mirror.rstrip('/')}/{resource}/{name}", out / name, md5)
            if name.endswith(".tar.gz"):
                unpack(out / name, folder)
                (out / name).unlink()


def fetch(url: str, target: Path, md5: str) -> None:
    """Download `url`. `target` appears only when it is whole and has the right checksum."""
    from lhotse.utils import resumable_download

    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, timeout = target.with_name(target.name + ".part"), socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # lhotse would wait for ever
    try:
        # It also takes a transfer that broke off for a whole one, which only the size can tell.
        with urllib.request.urlopen(url) as response:
            size = response.length
        for _ in range(ATTEMPTS):
            resumable_download(url, partial, completed_file_size=size)
            if partial.stat().st_size >= (size or 0):
                break
        else:
            raise ConnectionError("the server closed the connection early")
    except (URLError, ValueError, HTTPException, ConnectionError, TimeoutError) as error:
        raise InputError(
            f"cannot download {url} ({error}); run again to carry on, set another "
            "recipe.corpus.mirror, or give what is on disk with --corpus and --lm-text"
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)
    if digest([partial], algorithm="md5") != md5:
        partial.unlink()
        message = f"{url} has the wrong checksum; run again, or set another recipe.corpus.mirror"
        raise InputError(message)
    partial.rename(target)


def unpack(archive: Path, target: Path) -> None:
    """Write the archive's LibriSpeech/NAME folder to `target`, whose name is NAME."""
    from lhotse.utils import safe_extract

    prefix = f"LibriSpeech/{target.name}/"
    with atomic_path(target) as scratch, tarfile.open(archive) as packed:
        files = [each for each in packed if each.isfile() and each.name.startswith(prefix)]
        for file in files:
            file.name = file.name.removeprefix(prefix)
        safe_extract(packed, scratch, files)
