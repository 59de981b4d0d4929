from pathlib import Path

import pytest

from snowfall_like import doctor

LINUX = "Linux x86_64"
NO_K2 = {"k2": "No module named 'k2'", "cuda": "not checked"}
NEW_TORCH = {"torch": "2.13.0+cpu", "numpy": "2.4.6"}


@pytest.fixture
def pip(monkeypatch):
    """What pip was asked to install, with requirement files read in."""
    calls = []

    def record(*words):
        calls.append([Path(word).read_text() if word.endswith(".txt") else word for word in words])

    monkeypatch.setattr(doctor, "_pip", record)
    return calls


def test_a_working_k2_is_left_alone(k2, cli, pip):
    import torch

    assert torch.__version__ in cli("doctor", "--fix").stdout
    assert pip == []


@pytest.mark.parametrize(
    "body", ["raise ImportError('_k2.so: undefined symbol: _ZN3c10')", "import os; os._exit(134)"]
)
def test_a_k2_that_fails_or_crashes_gives_the_command_that_mends_it(
    cli, tmp_path, monkeypatch, body
):
    (tmp_path / "k2.py").write_text(body)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(doctor.Findings, "has_wheel", True)
    result = cli("doctor", status=1)
    assert "k2      does not fit" in result.stdout and "doctor --fix" in result.stderr
    assert "symbol" not in result.output


@pytest.mark.parametrize(("python", "digest"), [("3.10", "14045897"), ("3.11", "5b5f709b")])
def test_fix_brings_the_old_torch_and_then_k2_by_hash(pip, python, digest):
    doctor.repair(doctor.Findings(python, LINUX, NEW_TORCH, NO_K2))
    assert pip[0][:2] == ["torch==1.13.1", "numpy<2"]
    assert "--no-deps" in pip[1] and f"k2==1.23.4 --hash=sha256:{digest}" in pip[1][-1]


def test_fix_mends_numpy_under_a_users_own_k2(pip):
    working = {"torch": "2.1.0+cu121", "k2": "1.24.4"}
    doctor.repair(doctor.Findings("3.12", LINUX, working, {"numpy": "Numpy is not available"}))
    assert [call[:2] for call in pip] == [["torch==2.1.0", "numpy<2"]]


@pytest.mark.parametrize(("python", "system"), [("3.13", LINUX), ("3.11", "Darwin arm64")])
def test_without_a_wheel_nothing_is_touched(cli, pip, monkeypatch, python, system):
    monkeypatch.setattr(
        doctor, "examine", lambda: doctor.Findings(python, system, NEW_TORCH, NO_K2)
    )
    assert "use Python 3.10 or 3.11 on Linux" in cli("doctor", "--fix", status=2).stderr
    assert pip == []


def test_a_missing_shared_library_is_named():
    broken = {"k2": "libpython3.11.so.1.0: cannot open shared object file"}
    assert "apt install libpython3.11" in doctor.advice(doctor.Findings("3.11", LINUX, {}, broken))
