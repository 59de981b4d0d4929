"""Whatever interrupts a run, the same command ends with the weights of an unbroken one."""

import json
import logging
import os
import signal
import subprocess
import sys

import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import exclusive
from snowfall_like.training.checkpoints import Checkpoints
from tests.training.toy import ROOT, ToyTask, metrics, product, run

# Five batches an epoch, so the checkpoints fall mid-epoch.
SETTINGS = {"steps": 14, "checkpoint_steps": 3, "log_steps": 1, "average_checkpoints": 3}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, **SETTINGS)
    return folder


def assert_same_weights(folder, other):
    torch.testing.assert_close(product(folder), product(other), rtol=0, atol=0)


def in_process_of_its_own(folder, **options):
    jobs = json.dumps([{"folder": str(folder), **options}])
    command = [sys.executable, "-m", "tests.training.toy", jobs]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


def interrupted(folder, at, number=signal.SIGTERM, **settings):
    task = ToyTask(on_step=lambda count, _: count == at and os.kill(os.getpid(), number))
    with pytest.raises(SystemExit) as exit_:
        run(folder, task, **settings)
    assert exit_.value.code == 128 + number


def test_sigkill_mid_epoch(tmp_path, unbroken):
    killed = in_process_of_its_own(tmp_path, fault=["SIGKILL", 9], **SETTINGS)
    assert killed.returncode == -signal.SIGKILL
    # What a kill in the middle of a write leaves behind.
    (tmp_path / "checkpoints" / ".partial-1-step-00000007.safetensors").write_bytes(b"half")
    with open(tmp_path / "metrics.jsonl", "a") as file:
        file.write('{"format_version": 1, "st')
    task = run(tmp_path, **SETTINGS)
    assert (len(task.progresses), task.starts) == (14 - 6, 0)
    assert_same_weights(tmp_path, unbroken)
    curves = [[(r["step"], r["error"]) for r in metrics(f, "train")] for f in (tmp_path, unbroken)]
    assert curves[0] == curves[1]
    assert not list((tmp_path / "checkpoints").glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(tmp_path, unbroken, number):
    handler = signal.getsignal(number)
    interrupted(tmp_path, 10, number, **SETTINGS)
    interrupted(tmp_path, 1, number, **SETTINGS)
    assert len(run(tmp_path, **SETTINGS).progresses) == 14 - 11
    assert_same_weights(tmp_path, unbroken)
    assert signal.getsignal(number) is handler


def test_resuming_with_muon_accumulation_epochs_and_a_moving_average(tmp_path):
    settings = {"optimizer": {"name": "muon"}, "accumulation": 2, "epochs": 3, "ema_decay": 0.9}
    run(tmp_path / "unbroken", **settings)
    for at in (3, 1, 2):
        interrupted(tmp_path / "broken", at, **settings)
    run(tmp_path / "broken", **settings)
    assert_same_weights(tmp_path / "broken", tmp_path / "unbroken")


def test_a_finished_run_is_not_trained_again(tmp_path, unbroken):
    run(tmp_path, **SETTINGS)
    (tmp_path / "toy.safetensors").unlink()
    assert run(tmp_path, **SETTINGS).progresses == []
    assert_same_weights(tmp_path, unbroken)
    assert len(metrics(tmp_path, "valid")) == 1


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, unbroken):
    result = in_process_of_its_own(tmp_path, fault=["disk", 5], **SETTINGS)
    assert result.returncode and "OSError: cannot save a checkpoint" in result.stderr
    assert os.listdir(tmp_path / "checkpoints") == ["step-00000003.safetensors"]
    run(tmp_path, **SETTINGS)
    assert_same_weights(tmp_path, unbroken)


DAMAGES = {
    "cut short": lambda content: content[:-100],
    "empty": lambda content: b"",
    "one bit": lambda content: content[:-900] + bytes([content[-900] ^ 1]) + content[-899:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_corrupt_newest_checkpoint_falls_back(tmp_path, unbroken, caplog, damage):
    interrupted(tmp_path, 8, **SETTINGS)
    newest = tmp_path / "checkpoints" / "step-00000008.safetensors"
    newest.write_bytes(DAMAGES[damage](newest.read_bytes()))
    assert len(run(tmp_path, **SETTINGS).progresses) == 14 - 6
    assert f"{newest}: is damaged" in caplog.text
    assert_same_weights(tmp_path, unbroken)


def test_with_no_whole_checkpoint_the_run_does_not_silently_start_over(tmp_path):
    run(tmp_path, steps=2)
    (tmp_path / "checkpoints" / "step-00000002.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="every checkpoint is damaged"):
        run(tmp_path, steps=4)


def test_a_non_finite_step_changes_nothing(tmp_path, caplog):
    task = ToyTask(on_step=lambda count, batch: count == 3 and batch.x.fill_(torch.nan))
    run(tmp_path, task, steps=4, checkpoint_steps=1)
    assert "step 3 is skipped: the gradient is not finite" in caplog.text
    before, after, later = map(Checkpoints(tmp_path / "checkpoints", None).load, (2, 3, 4))
    for checkpoint in (before, after):
        del checkpoint.weights["network.1.num_batches_tracked"]
    torch.testing.assert_close(after.weights, before.weights, rtol=0, atol=0)
    torch.testing.assert_close(after.optimizer, before.optimizer, rtol=0, atol=0)
    assert (later.weights["late"] - after.weights["late"]).abs() > 0


def test_many_skipped_steps_in_a_row_stop_the_run(tmp_path):
    def spoil(count, batch):
        if count % 2 or count > 8:
            batch.x.fill_(torch.inf)

    with pytest.raises(InputError, match=r"step 11 after 3 skipped.*not finite.*from step 10"):
        run(
            tmp_path / "a",
            ToyTask(on_step=spoil),
            steps=20,
            max_skipped_steps=3,
            checkpoint_steps=5,
        )
    with pytest.raises(InputError, match="more tokens than"):
        run(tmp_path / "b", plan=[[[-1, -2]]], steps=20, max_skipped_steps=3)


def test_a_changed_learning_rate_is_applied_and_logged(tmp_path, caplog):
    before = run(tmp_path, optimizer={"schedule": "none"}, steps=3).network[0].weight
    with caplog.at_level(logging.INFO, "snowfall_like"):
        after = run(tmp_path, optimizer={"schedule": "none", "lr": 1e-5}, steps=4).network[0].weight
    assert "optimizer.lr was 0.02, is now 1e-05" in caplog.text
    assert 0 < (after - before).abs().max() < 1e-4


def test_incompatible_changes_are_refused(tmp_path):
    run(tmp_path, steps=2)
    with pytest.raises(InputError, match=r"model\.width was 8, is now 16"):
        run(tmp_path, ToyTask(width=16), steps=4)
    with pytest.raises(InputError, match=r"optimizer\.name was adamw, is now sgd"):
        run(tmp_path, optimizer={"name": "SGD"}, steps=4)
    (tmp_path / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format_version 2"):
        run(tmp_path, steps=4)


def test_a_folder_in_use_or_with_other_peoples_files_is_refused(tmp_path):
    with exclusive(tmp_path), pytest.raises(InputError, match="another run"):
        run(tmp_path, steps=1)
    (tmp_path / "toy.safetensors").write_text("mine")
    with pytest.raises(InputError, match=r"toy\.safetensors: this command did not write"):
        run(tmp_path, steps=1)
    assert (tmp_path / "toy.safetensors").read_text() == "mine"
