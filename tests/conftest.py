import importlib.util
import os
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import settings

from snowfall_like.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["SNOWFALL_LIKE_K2_INDEX"] = ""  # no test may reach the real one

if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a process of its own
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

OLD_TORCH_TESTS = {"test_stored_formats", "test_loss", "test_optimizer"}
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    text = "run only the tests marked k2 or old_torch, as `make test` does beside torch 1.13"
    parser.addoption("--old-stack", action="store_true", help=text)


def pytest_configure(config):
    """Keeps the tests out of the user's caches, before any library has read where they are."""
    cache = tempfile.TemporaryDirectory(prefix="snowfall-like-tests-")
    config.add_cleanup(cache.cleanup)
    for name in "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE":
        os.environ.pop(name, None)
    for name in "XDG_CACHE_HOME", "HF_HOME", "MPLCONFIGDIR", "TRITON_CACHE_DIR":
        os.environ[name] = tempfile.mkdtemp(dir=cache.name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "k2" in item.fixturenames or "k2" in item.name:
            item.add_marker("k2")
        if item.path.stem in OLD_TORCH_TESTS:
            item.add_marker("old_torch")
    if config.getoption("--old-stack"):
        items[:] = [i for i in items if {"k2", "old_torch"} & {m.name for m in i.iter_markers()}]
    # One process starts on the demo, and the others have work until it is written.
    waiting = {item.path for item in items if "demo_run" in item.fixturenames}
    items.sort(key=lambda item: (item.path.stem != "test_demo", item.path in waiting))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from snowfall_like.base.device import choose_device

        if choose_device().type != "cuda":
            pytest.skip("needs a CUDA device that this torch can use")


@pytest.fixture(scope="session")
def k2():
    if importlib.util.find_spec("k2") is None:
        pytest.skip("needs k2")
    from snowfall_like.base.k2_loading import k2

    return k2


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs real speech in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process. The result has exit_code, stdout and stderr.

    Its status must be `status`, unless that is None.
    """

    def run(*arguments, status=0, input=None):
        words = [str(argument) for argument in arguments]
        result = CliRunner().invoke(main, words, input=input, catch_exceptions=False)
        assert status in (None, result.exit_code), result.output
        return result

    return run


@pytest.fixture(scope="session")
def demo_run(cli, tmp_path_factory):
    """The --out folder of `snowfall-like demo`: corpus/, data/, lang/, exp/, decode/. Read only.

    It is written once for all processes, or not at all if SNOWFALL_LIKE_TEST_DEMO names one.
    """
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    out = Path(os.environ.get("SNOWFALL_LIKE_TEST_DEMO") or shared / "demo").resolve()
    lock = Path(f"{out}.lock")
    if not out.exists() or lock.exists():
        with FileLock(lock):
            if not out.exists():
                cli("demo", "--out", out)
    return out
