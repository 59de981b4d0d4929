import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from snowfall_like.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["SNOWFALL_LIKE_K2_INDEX"] = ""  # no test may reach the real one
if shutil.which("nvidia-smi") is None:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported

OLD_TORCH_TESTS = {
    *("test_stored_formats", "test_layers", "test_models", "test_tracing"),
    *("test_loss", "test_loop", "test_optimizer"),
}
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks what .ci/run runs on the pinned stack."""
    for item in items:
        if "k2" in item.fixturenames or "k2" in item.name:
            item.add_marker("k2")
        if item.path.stem in OLD_TORCH_TESTS:
            item.add_marker("old_torch")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache folder, but for Hugging Face's downloads."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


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
    """Run a command in this process. The result has exit_code, stdout and stderr."""

    def run(*arguments, status=0, input=None):
        words = [str(argument) for argument in arguments]
        result = CliRunner().invoke(main, words, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def demo_run(cli, tmp_path_factory):
    """The --out folder of `snowfall-like demo`: corpus/, data/, lang/, exp/, decode/. Read only.

    The demo runs once a session, unless SNOWFALL_LIKE_TEST_DEMO names a finished one.
    """
    if finished := os.environ.get("SNOWFALL_LIKE_TEST_DEMO"):
        return Path(finished).resolve()
    out = tmp_path_factory.mktemp("demo")
    cli("demo", "--out", out)
    return out
