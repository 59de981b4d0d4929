import hashlib
import io
import random
import tarfile

import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.recipes import download

CONTENT = random.Random(0).randbytes(50_000)
MD5 = hashlib.md5(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def serve_content(server):
    server.files["/file"] = CONTENT


def test_a_broken_transfer_resumes_within_and_across_runs(server, tmp_path):
    server.cut_after = 8000
    with pytest.raises(InputError, match="run again to carry on"):
        download.fetch(f"{server.url}/file", tmp_path / "file", MD5)
    assert not (tmp_path / "file").exists()
    for _ in range(2):
        download.fetch(f"{server.url}/file", tmp_path / "file", MD5)
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert [*filter(None, server.requests)] == [f"bytes={n}-" for n in range(0, 50_000, 8000)]


def test_a_part_that_is_whole_is_not_fetched_again(server, tmp_path):
    (tmp_path / "file.part").write_bytes(CONTENT)
    download.fetch(f"{server.url}/file", tmp_path / "file", MD5)
    assert (tmp_path / "file").read_bytes() == CONTENT and not any(server.requests)


def test_a_server_that_cannot_resume_takes_a_second_run(server, tmp_path):
    server.ranges = False
    (tmp_path / "file.part").write_bytes(CONTENT[:100])
    with pytest.raises(InputError, match="run again"):
        download.fetch(f"{server.url}/file", tmp_path / "file", MD5)
    download.fetch(f"{server.url}/file", tmp_path / "file", MD5)
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    server.files["/file"] = CONTENT[::-1]
    with pytest.raises(InputError, match="wrong checksum"):
        download.fetch(f"{server.url}/file", tmp_path / "file", MD5)
    assert not list(tmp_path.iterdir())


def test_an_archive_is_unpacked_once_and_only_into_its_folder(server, tmp_path, monkeypatch):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in "dev-clean-2/1/2/a.flac", "dev-clean-22/stray", "README.TXT":
            member = tarfile.TarInfo(f"LibriSpeech/{name}")
            member.size = 5
            archive.addfile(member, io.BytesIO(b"audio"))
    server.files["/31/dev-clean-2.tar.gz"] = packed.getvalue()
    md5 = hashlib.md5(packed.getvalue()).hexdigest()
    monkeypatch.setitem(download.FILES, "dev-clean-2.tar.gz", (31, md5))
    for _ in range(2):
        download.download(["dev-clean-2.tar.gz"], server.url, tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files == [tmp_path / "LibriSpeech/dev-clean-2/1/2/a.flac"]
    assert files[0].read_bytes() == b"audio" and server.requests.count("bytes=0-") == 1

    with pytest.raises(InputError, match="404"):
        download.download(["4-gram.arpa.gz"], server.url, tmp_path)
