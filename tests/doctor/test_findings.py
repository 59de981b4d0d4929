import importlib.util
import os

import pytest
import torch

from snowfall_like.diagnostics.doctor import findings
from snowfall_like.diagnostics.doctor.findings import Findings, Gpu

H100, V100, RTX_4090 = Gpu("H100", (9, 0), 580), Gpu("V100", (7, 0), 580), Gpu("4090", (8, 9), 580)
CPU_PARTS = {"torch": "2.9.0", "numpy": "2.2.0", "numba": "0.62.0"}


@pytest.fixture
def doctor(cli, monkeypatch):
    """The command, on a machine that is described and not examined."""

    def run(status, working=(), broken=(), **machine):
        errors = {"k2": "No module named 'k2'", "cuda": "launch failed", **dict(broken)}
        working = CPU_PARTS | dict(working)
        errors = {part: error for part, error in errors.items() if part not in working}
        found = Findings("3.12", "Linux x86_64", working, errors, **machine)
        monkeypatch.setattr(findings, "examine", lambda: found)
        return cli("doctor", status=status)

    return run


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_the_driver_lists_and_torch_cannot_use_is_a_fault(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    sound = cli("doctor").stdout
    assert f"torch   {torch.__version__}" in sound and "no device" in sound
    assert ("k2      not installed; only" in sound) == (importlib.util.find_spec("k2") is None)

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100 80GB HBM3, 418.87.01, 9.0'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    error = cli("doctor", status=1).stderr
    assert "the NVIDIA H100 80GB HBM3 cannot be used" in error
    assert ("driver 418 is too old" if torch.version.cuda else "for the CPU alone") in error


@pytest.mark.parametrize(
    "body", ["raise ImportError('_k2.so: undefined symbol: _ZN3c10')", "import os; os._exit(134)"]
)
def test_a_k2_that_fails_or_crashes_gives_the_command_that_mends_it(
    cli, tmp_path, monkeypatch, body
):
    (tmp_path / "k2.py").write_text(body)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(findings, "CHECKS", ["torch", "numpy", "k2", "numba", "cuda"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = cli("doctor", status=1)
    assert "k2      does not fit" in result.stdout and "doctor --fix" in result.stderr
    assert "numba   0." in result.stdout and "symbol" not in result.output


@pytest.mark.parametrize(
    ("gpu", "cuda", "built", "words"),
    [
        (H100, None, [], "for the CPU alone; run `snowfall-like doctor --fix`"),
        (H100, "11.7", ["sm_50", "sm_86"], "architecture, sm_90; run `snowfall-like doctor --fix`"),
        (V100, "13.0", ["sm_75", "sm_120"], "architecture, sm_70; install a torch built with an"),
        (H100._replace(driver=535), "13.0", [], "update the driver to 580"),
        (RTX_4090, "11.7", ["sm_50", "sm_86"], "fails on it (launch failed)"),
    ],
)
def test_each_cause_of_an_unusable_gpu_has_its_way_out(doctor, gpu, cuda, built, words):
    machine = {"gpus": [gpu], "cuda_build": cuda, "architectures": built}
    assert words in doctor(1, **machine).stderr
    assert "the CPU is used" in doctor(0, hidden=True, **machine).stdout


def test_failing_kernels_are_a_fault_only_on_nvidias_gpus(doctor):
    machine, wrong = {"gpus": [H100], "cuda_build": "12.8"}, {"kernels": "totals differ by 3"}
    cuda, k2 = {"cuda": "12.8, H100"}, {"k2": "1.24.4"}
    assert "kernels agree" in doctor(0, cuda | {"kernels": "agree"}, **machine).stdout
    result = doctor(1, cuda | k2, wrong, **machine)
    assert "totals differ by 3" in result.stderr and "on the CPU only" in result.stdout
    assert "the loss runs on the CPU" in doctor(0, cuda, wrong, gpus=[Gpu("MI300X", (9, 4))]).stdout


def test_a_missing_shared_library_is_named(doctor):
    broken = {"k2": "libpython3.12.so.1.0: cannot open shared object file"}
    assert "apt install libpython3.12" in doctor(1, broken=broken).stderr
