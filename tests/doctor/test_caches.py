"""Caches find a place when the installation and the home are read-only, and do not outgrow it."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import snowfall_like
from snowfall_like.base import cache_places, user_cache

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1
PROGRAM = """
import importlib, importlib.util, os, sys, tempfile
from pathlib import Path
import numba  # as a user's program may have done
import snowfall_like

package = Path(snowfall_like.__file__).parent
for folder in package, Path.home():
    try:
        tempfile.TemporaryFile(dir=folder)
        sys.exit(77)
    except PermissionError:
        pass

from snowfall_like.decoding.lattices import arpa_cache
arpa_cache.SMALLEST_BYTES = 0
assert "A" in arpa_cache.read_arpa_cached(sys.argv[1]).words
from snowfall_like.kernels.logarithmic import log_add
assert log_add(0.0, -100.0) == 0

if importlib.util.find_spec("matplotlib"):
    import matplotlib
    assert matplotlib.get_cachedir().startswith(os.environ["TMPDIR"])
if importlib.util.find_spec("triton"):
    from triton.runtime.cache import get_cache_manager
    get_cache_manager("ab" * 32).put("code", "kernel.ptx", binary=False)
"""


def obey_file_modes():
    """root writes anywhere, unless it gives up that right before it starts a program."""
    if os.geteuid() == 0 and sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0)


def test_it_runs_with_a_read_only_installation_and_home(tmp_path):
    site, home, scratch = (tmp_path / name for name in ("site", "home", "tmp"))
    leave = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(snowfall_like.__file__).parent, site / "snowfall_like", ignore=leave)
    home.mkdir()
    scratch.mkdir()
    for folder in home, site, *filter(Path.is_dir, site.rglob("*")):
        folder.chmod(0o555)
    arpa = tmp_path / "lm.arpa"
    arpa.write_text("\\data\\\nngram 1=3\n\n\\1-grams:\n-99 <s>\n-0.3 </s>\n-0.3 A\n\n\\end\\\n")
    named = "XDG_", "NUMBA_", "TRITON_", "HF_", "MPL"
    settings = {name: value for name, value in os.environ.items() if not name.startswith(named)}
    settings |= {"HOME": str(home), "TMPDIR": str(scratch), "PYTHONPATH": str(site)}
    command = [sys.executable, "-c", PROGRAM, arpa]
    run = subprocess.run(
        command, cwd=home, env=settings, preexec_fn=obey_file_modes, capture_output=True, text=True
    )
    if run.returncode == 77:
        pytest.skip("this user cannot be kept from writing")
    assert (run.returncode, run.stderr) == (0, "")
    assert list(scratch.rglob("*.nbc")) and list(scratch.glob("*/arpa/*/model.json"))


def test_where_the_usual_folders_can_be_written_nothing_is_moved(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    cache_places.redirect_library_caches()
    assert list(os.environ) == ["HOME"] and not list(tmp_path.iterdir())
    assert cache_places.cache_root() == tmp_path / ".cache/snowfall-like"


def test_a_temporary_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    choose = cache_places._temporary_root.__wrapped__
    usual = choose()
    assert choose() == usual
    usual.chmod(0o777)
    other = choose()
    assert other != usual and other.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("limit", "left"), [(400, "abcd"), (399, "bcd"), (250, "cd"), (10, "d")])
def test_the_entries_used_longest_ago_go_until_the_rest_fit(tmp_path, monkeypatch, limit, left):
    monkeypatch.setattr(user_cache, "MOST_BYTES", limit)
    (tmp_path / "mine").write_bytes(bytes(1000))
    for age, letter in enumerate("abcd"):
        entry = tmp_path / (32 * letter)
        entry.mkdir()
        (entry / "summary").write_bytes(bytes(100))
        os.utime(entry, (age, age))
    user_cache.forget_oldest(tmp_path, "summary")
    assert "".join(sorted(path.name[0] for path in tmp_path.iterdir())) == left + "m"
