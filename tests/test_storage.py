import os
import resource
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

from snowfall_like.base import storage
from snowfall_like.base.errors import InputError

KILLED_WRITER = """
import os, signal, sys
from snowfall_like.base.storage import atomic_path
with atomic_path(sys.argv[1]) as scratch:
    scratch.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_text(tmp_path / "a", "old")
    with pytest.raises(OSError, match="No space"), storage.atomic_path(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert contents(tmp_path) == {"a": "old"}


def test_a_killed_write_leaves_the_old_file_and_the_next_clears_up(tmp_path):
    target = tmp_path / "a[1]"
    storage.write_text(target, "old")
    with subprocess.Popen([sys.executable, "-c", KILLED_WRITER, target]) as writer:
        assert writer.wait() == -9
    assert contents(tmp_path) == {"a[1]": "old", f".partial-{writer.pid}-a[1]": "half"}
    (tmp_path / f".replaced-{writer.pid}-a[1]").write_text("older")
    living = f".partial-{os.getppid()}-a[1]"
    (tmp_path / living).write_text("busy")
    storage.write_text(target, "new")
    assert contents(tmp_path) == {"a[1]": "new", living: "busy"}


def test_a_folder_is_replaced_whole_and_only_at_the_end(tmp_path):
    storage.write_text(tmp_path / "out" / "old", "old")
    with storage.atomic_path(tmp_path / "out") as scratch:
        storage.write_text(scratch / "new", "new")
        assert contents(tmp_path / "out") == {"old": "old"}
    assert contents(tmp_path) == {"out/new": "new"}


def test_a_link_is_followed_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("real")
    storage.write_text(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "text"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not an ordinary file"):
        storage.write_text(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("write", "read", "value"),
    [
        (storage.write_json, storage.read_json, ["é", 1]),
        (storage.write_arrays, storage.read_arrays, np.arange(6).reshape(2, 3).T),
    ],
    ids=["json", "arrays"],
)
def test_older_versions_open_and_newer_or_damaged_ones_are_refused(write, read, value, tmp_path):
    path = tmp_path / "file"
    with pytest.raises(InputError, match="no such file"):
        read(path, 2)
    write(path, {"x": value}, 2)
    np.testing.assert_array_equal(read(path, 2)["x"], value)
    np.testing.assert_array_equal(read(path, 3)["x"], value)
    with pytest.raises(InputError, match=r"file: has format_version 2.* up to 1; upgrade"):
        read(path, 1)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="restore it"):
        read(path, 2)


@pytest.mark.parametrize("text", ["{}", "[1]", '{"format_version": "1"}', '{"format_version": 0}'])
def test_json_from_elsewhere_is_refused(text, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match="no valid format_version"):
        storage.read_json(tmp_path / "file", 1)


def test_arrays_are_as_readable_to_others_as_any_new_file(tmp_path):
    storage.write_arrays(tmp_path / "arrays", {"x": np.zeros(1)}, 1)
    (tmp_path / "plain").touch()
    assert (tmp_path / "arrays").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_folder_has_one_holder_at_a_time(tmp_path):
    for _ in range(2):
        with storage.exclusive(tmp_path), pytest.raises(InputError, match="another run"):
            storage.exclusive(tmp_path).__enter__()


@pytest.mark.parametrize(
    ("names", "stranger"),
    [
        ([], None),
        (["summary", "part-1"], None),
        (["part-1"], "part-1"),
        (["summary", "part-1", "notes"], "notes"),
    ],
)
def test_only_a_new_or_empty_folder_or_one_of_ours_may_be_replaced(names, stranger, tmp_path):
    storage.check_replaceable(tmp_path / "new", "summary", "part-*")
    for name in names:
        (tmp_path / name).write_text('{"format_version": 1}')
        with pytest.raises(InputError, match="is a file"):
            storage.check_replaceable(tmp_path / name, "summary")
    with pytest.raises(InputError, match=f"holds {stranger},") if stranger else nullcontext():
        storage.check_replaceable(tmp_path, "summary", "part-*")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: storage.write_text(path, "x" * 9999),
        lambda path: storage.write_arrays(path, {"x": np.zeros(9999)}, 1),
    ],
    ids=["text", "arrays"],
)
def test_a_write_that_finds_no_room_names_the_file_that_the_user_knows(write, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        with pytest.raises(OSError) as caught, storage.atomic_path(tmp_path / "out") as folder:
            write(folder / "file")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert str(caught.value).startswith(f"{tmp_path}/out/file: File too large; free some space")
    assert not list(tmp_path.iterdir())
