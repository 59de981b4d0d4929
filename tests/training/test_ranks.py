"""Two gloo ranks on loopback against one process. One torchrun serves all the cases."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from tests.training.toy import ROOT, ToyTask, metrics, product, run

# With plain descent, equal weights mean equal gradients. Adam would hide a wrong scale.
SGD = {"name": "SGD", "lr": 0.1, "momentum": 0, "weight_decay": 0, "schedule": "none"}
# Each case: the two ranks' batches, their settings, and the joined batches of one process.
CASES = {
    "joined": ([[[1, 2, 3]], [[4]]], {"steps": 4}, [[1, 2, 3, 4]]),
    "uneven": ([[[1, 2]], [[3], [4], [5, 6]]], {"epochs": 2}, [[1, 2, 3], [4], [5, 6]]),
    "accumulated": (
        [[[1], [2], [3]], [[4, 5]]],
        {"steps": 4, "accumulation": 2},
        [[1, 2, 4, 5], [3]],
    ),
    "dropped": (
        [[[-1, -2], [-3], [6]], [[4, 5], [-7], [-8]]],
        {"steps": 6},
        [[4, 5, -1, -2], [-3, -7], [6, -8]],
    ),
}


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    # torch 1.13's launcher fails on Python 3.11 with these two at their default of 0.
    launcher += ["--redirects=1", "--tee=1"]
    address = ["--master_addr=127.0.0.1", f"--master_port={port}", "--monitor_interval=1"]
    interface = "lo" if sys.platform == "linux" else "lo0"
    return subprocess.run(
        [*launcher, *address, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "GLOO_SOCKET_IFNAME": interface, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    jobs = [
        {"folder": name, "plan": plan, "optimizer": SGD, "noisy": False, **settings}
        for name, (plan, settings, _) in CASES.items()
    ]
    jobs += [
        {"folder": "minutes", "minutes": 0.002, "valid_steps": 2, "ema_decay": 0.9},
        {"folder": "resumed", "steps": 3, "optimizer": SGD, "noisy": False},
        {"folder": "resumed", "steps": 6, "optimizer": SGD, "noisy": False},
        {"folder": "stopped", "steps": 9, "fault": ["SIGTERM", 4]},  # only rank 1 gets it
    ]
    jobs = [job | {"folder": str(folder / job["folder"])} for job in jobs]
    result = torchrun("-m", "tests.training.toy", json.dumps(jobs))
    assert (folder / "stopped" / "checkpoints").exists(), result.stderr
    return folder


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_equal_one_process_on_the_joined_batches(two_ranks, tmp_path, name):
    _, settings, joined = CASES[name]
    run(tmp_path, ToyTask(False), [joined], SGD, **{**settings, "accumulation": 1})
    torch.testing.assert_close(product(two_ranks / name), product(tmp_path))
    assert product(tmp_path)["late"] != 0
    for split in ("train", "valid"):
        (both,), (one,) = metrics(two_ranks / name, split), metrics(tmp_path, split)
        for key in ("step", "error", "rows", "dropped"):
            assert both[key] == pytest.approx(one[key], rel=1e-4)
    assert both["rows"] == 7


def test_ranks_agree_on_the_clock_on_resuming_and_on_a_signal(two_ranks):
    assert metrics(two_ranks / "minutes", "valid")[-1]["minutes"] >= 0.002
    assert [record["step"] for record in metrics(two_ranks / "resumed", "train")] == [3, 6]
    assert os.listdir(two_ranks / "stopped" / "checkpoints") == ["step-00000004.safetensors"]
