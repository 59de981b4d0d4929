"""Fetch files from OpenSLR: resumed where they broke off, checked, and unpacked if archives."""

import http.client
import shutil
import tarfile
import urllib.error
import urllib.request
from pathlib import Path, PurePosixPath

import click
from tqdm import tqdm

from snowfall_like.base.console import console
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
BLOCK_BYTES = 2**20


def fetch(url: str, target: Path, md5: str) -> None:
    """Download `url`. `target` appears only when it is whole and has the right checksum."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + ".part")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _append_rest(url, partial)
            break
        except (
            urllib.error.URLError,
            ValueError,  # not an address at all
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            # Only a transfer that broke off is worth repeating at once.
            if attempt == ATTEMPTS or isinstance(error, urllib.error.URLError | ValueError):
                raise InputError(
                    f"cannot download {url} ({error}); run again to carry on, choose another "
                    "--mirror, or give what is on disk with --corpus and --lm-text"
                ) from None
    if digest([partial], algorithm="md5") != md5:
        partial.unlink()
        raise InputError(f"{url} has the wrong checksum; run again, or choose another --mirror")
    partial.rename(target)


def _append_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if have and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:
        have = 0
    total = None if response.length is None else have + response.length
    bar = tqdm(
        desc=partial.stem, initial=have, total=total, unit="B", unit_scale=True, disable=None
    )
    with response, bar, open(partial, "ab" if have else "wb") as file:
        while block := response.read(BLOCK_BYTES):
            bar.update(file.write(block))
    if response.length:
        raise ConnectionError("the server closed the connection early")


def unpack(archive: Path, target: Path) -> None:
    """Write the archive's LibriSpeech/NAME folder to `target`, whose name is NAME."""
    prefix = PurePosixPath("LibriSpeech", target.name)
    with atomic_path(target) as scratch, tarfile.open(archive, "r|gz") as members:
        scratch.mkdir()
        for member in members:
            name = PurePosixPath(member.name)
            if member.isfile() and name.is_relative_to(prefix) and ".." not in name.parts:
                path = scratch / name.relative_to(prefix)
                path.parent.mkdir(parents=True, exist_ok=True)
                content = members.extractfile(member)
                assert content is not None  # it is a plain file
                with open(path, "wb") as file:
                    shutil.copyfileobj(content, file)


def download(name: str, mirror: str, out: Path) -> None:
    """Leave the file in `out`, or for an archive its folder in `out`/LibriSpeech."""
    if name not in FILES:
        raise InputError(f"{name!r} is not part of LibriSpeech; {suggest(name, FILES)}")
    resource, md5 = FILES[name]
    folder = out / "LibriSpeech" / name.removesuffix(".tar.gz")
    if folder.is_dir():
        return
    fetch(f"{mirror.rstrip('/')}/{resource}/{name}", out / name, md5)
    if name.endswith(".tar.gz"):
        unpack(out / name, folder)
        (out / name).unlink()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True)
@click.option("--mirror", required=True, help="Address of the folder of numbered resources.")
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
def main(names: tuple[str, ...], mirror: str, out: Path) -> None:
    with console():
        for name in names:
            download(name, mirror, out)


if __name__ == "__main__":
    main()
