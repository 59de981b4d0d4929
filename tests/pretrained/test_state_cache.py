import os
import shutil
from types import SimpleNamespace

import torch

from snowfall_like.base import user_cache
from snowfall_like.models.encoders.frozen import StateCache

STATE = torch.ones(100, 5).half()  # 1,000 bytes


def fill(folder, model, utterances=3):
    cache = StateCache(folder, [f"0-{16 * model}"], [0], writes=True)
    for number in range(utterances):
        cache.write(0, f"{number:040}", STATE, since=0.0)
    return sum(cache.read(0, f"{number:040}") is not None for number in range(utterances))


def test_other_models_states_go_in_the_order_of_their_last_use(tmp_path, monkeypatch):
    monkeypatch.setattr(user_cache, "MOST_BYTES", 7000)
    (tmp_path / "notes").mkdir()
    for age, model in enumerate("abc"):
        assert fill(tmp_path, model) == 3
        os.utime(tmp_path / f"0-{16 * model}", (age, age))
    fill(tmp_path, "a", utterances=0)
    assert fill(tmp_path, "d", utterances=20) == 20
    assert sorted(path.name[-1] for path in tmp_path.iterdir()) == [*"acds"]


def test_a_models_own_states_stop_at_half_of_the_free_space(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9000, total=10**6))
    assert fill(tmp_path, "a", utterances=8) == 4
    assert caplog.text.count("takes no more") == 1


def test_a_set_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert fill(tmp_path / "file/encoder-cache", "a") == 0
    assert caplog.text.count("takes no more") == 1
