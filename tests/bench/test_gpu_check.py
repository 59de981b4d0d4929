"""`gpu-check`'s jobs on the pretend device, its table, and the wheels that go with it."""

import json
import subprocess
import sys
import time
import zipfile
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from local import gpu_wheels
from snowfall_like.diagnostics import gpu_check
from snowfall_like.diagnostics.bench import step, workload
from snowfall_like.diagnostics.host_work import host_work
from snowfall_like.engines import agreement
from snowfall_like.engines import intersect as engine
from snowfall_like.recipes.process import child_environment
from tests.pretend_device import CUDA, PretendDevice


class Event:
    def __init__(self, enable_timing):
        self.time = None

    def record(self):
        self.time = time.perf_counter()

    def elapsed_time(self, later):
        return 1e3 * (later.time - self.time)


@pytest.fixture
def small_workload(monkeypatch):
    small = gpu_check.REHEARSAL._replace(corpus=(100, 20))
    monkeypatch.setattr(gpu_check, "REHEARSAL", small)
    for name, value in dict(_WORDS=100, _SENTENCES=20, _SENTENCE_WORDS=(2, 3)).items():
        monkeypatch.setattr(workload, name, value)


def test_the_jobs_run_as_on_a_gpu(tmp_path, monkeypatch, small_workload):
    for name in gpu_wheels.UNUSED:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(engine, "_on_gpu", lambda *_: "cpu")
    for name in "reset_peak_memory_stats", "memory_allocated", "max_memory_allocated":
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(gpu_check, "_PIECES", 20)
    hour = SimpleNamespace(start=0, end=3.6e9)
    kernel = SimpleNamespace(device_type=torch.autograd.DeviceType.CUDA, time_range=hour)
    profile = nullcontext(SimpleNamespace(events=lambda: [kernel]))
    monkeypatch.setattr(torch.profiler, "profile", lambda activities: profile)
    short = "data.batch_seconds=2", "training.precision=float32"
    sizes = gpu_check.REHEARSAL._replace(settings=(*gpu_check.REHEARSAL.settings, *short))
    with PretendDevice():
        check = gpu_check.GpuCheck(CUDA, tmp_path, sizes)
        rows = check.run(("loss", "ctc", "step"))
        assert check.as_text(rows).startswith("pretend, sm_90")
    found = {row.check: row for row in rows}
    assert gpu_check.FAILED not in {row.verdict for row in rows}, rows
    assert "times CTC" in found["MMI, 2 peaked utterances"].result
    assert 0 < int(found["the loss's share of it"].result.rstrip("%")) < 100
    # The pretend profiler's one kernel takes an hour, against steps of far less.
    assert int(found["the GPU is busy"].result.rstrip("%")) > 1000


@pytest.mark.parametrize(
    ("loss_share", "busy_share", "verdicts"),
    [(0.25, 0.89, ["met", "missed"]), (0.26, 0.9, ["missed", "met"])],
)
def test_a_steps_aims_are_met_up_to_their_thresholds(
    tmp_path, monkeypatch, small_workload, loss_share, busy_share, verdicts
):
    figures = {"seconds": 1, "loss_share": loss_share, "busy_share": busy_share}
    monkeypatch.setattr(gpu_check, "time_steps", lambda *_: figures)
    with PretendDevice():
        rows = gpu_check.GpuCheck(CUDA, tmp_path, gpu_check.REHEARSAL).run(("step",))
    assert [row.verdict for row in rows if row.verdict] == verdicts, rows


def test_mmi_keeps_to_its_counts_of_host_work(tmp_path, monkeypatch, small_workload):
    pytest.importorskip("triton", "3.4")
    monkeypatch.setattr(gpu_check, "_HOST_PIECES", 60)
    monkeypatch.setattr(gpu_check, "_HOST_CALLS", 2)
    rows = list(gpu_check.GpuCheck(torch.device("cpu"), tmp_path, gpu_check.REHEARSAL).host())
    counts = [row for row in rows if "time" not in row.check]
    assert len(counts) == 9 and {row.verdict for row in counts} == {"met"}, rows


def test_host_work_counts_operations_and_waits():
    pytest.importorskip("triton", "3.4")

    def calls(batches, device):
        for batch in batches:
            scores = batch.log_probs.to(device)
            yield lambda scores=scores: (scores.sum().item(), scores.cpu())

    batch = workload.LossBatch(torch.zeros(1, 3, 2), torch.tensor([3]), [""])
    assert host_work(calls, [batch] * 2, torch.device("cpu"))[1:] == (3, 0, 2)


def test_the_busy_share_is_the_kernels_time_over_the_steps():
    kinds = torch.autograd.DeviceType
    spans = [(kinds.CUDA, 0, 4e5), (kinds.CUDA, 2e5, 6e5), (kinds.CPU, 0, 2e6)]  # microseconds
    events = [
        SimpleNamespace(device_type=kind, time_range=SimpleNamespace(start=start, end=end))
        for kind, start, end in spans
    ]
    assert step.busy_share(events, seconds=2) == pytest.approx(0.3)


def test_a_wrong_result_or_a_crash_is_a_row_and_a_status(cli, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    errors = iter([1e-7, 0.5, float("nan"), 0.0])
    monkeypatch.setattr(agreement, "largest_error", lambda *_: next(errors))
    monkeypatch.setattr(gpu_check, "generated_workload", lambda _: 1 / 0)
    text = cli("gpu-check", "--device=cpu", "--only=loss", "--only=kernels", status=1).stdout
    assert "rehearsal" in text and "ZeroDivisionError" in text
    verdicts = [line.split("|")[4].strip() for line in text.splitlines() if line.startswith("|")]
    assert [*filter(None, verdicts[2:])] == ["FAILED", "ok", "FAILED", "FAILED", "ok"]


def test_the_kernels_run_in_the_interpreter_for_a_rehearsal():
    pytest.importorskip("triton", "3.4")
    # Triton chooses between interpreting and compiling at import, hence a process of its own.
    script = """
import torch
from snowfall_like.engines import agreement as a, gpu
problems = a.chain_problem([2], 3), a.sparse_bigram_problem([2], 4), a.graph_problem([1], 3, 9)
print(max(a.largest_error(gpu.gpu_paths, torch.device("cpu"), p) for p in problems))
"""
    settings = child_environment() | {"TRITON_INTERPRET": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings)
    assert float(output) < agreement.TOLERANCE


def test_without_a_gpu_it_does_not_rehearse_in_silence(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in cli("gpu-check", status=2).stderr


def test_kernels_that_overlap_count_once():
    assert step.covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_bench_times_a_whole_step(cli, demo_run):
    arguments = "--only", "step", "--rounds", 1, "--json"
    (row,) = json.loads(cli("bench", demo_run, *arguments).stdout)["step"]
    assert 0 < row["loss_share"] < 1 and row["cpu_seconds"] > 0
    assert f"{1e3 * row['seconds']:.0f}" in step.step_table([row])
    assert row["loss"].startswith("MMI + MBR")


def test_wheels_come_with_their_requirements_but_without_torch(tmp_path, monkeypatch):
    needs = {"top": ["torch", "Low.Level", 'absent; extra == "all"'], "low_level": ["top"]}
    for name, requirements in needs.items():
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1"]
            lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
            wheel.writestr(f"{name}-1.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    gpu_wheels.gather(["top>=1", "matplotlib"], tmp_path / "out", "3.12")
    assert {path.name.split("-")[0] for path in (tmp_path / "out").iterdir()} == set(needs)
