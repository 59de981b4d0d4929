import logging
import struct
import time
from itertools import count

import numba
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

from snowfall_like.base.device import choose_device, choose_precision
from snowfall_like.base.errors import InputError
from snowfall_like.models.attention import SelfAttention
from snowfall_like.training import loop
from snowfall_like.training.checkpoints import Checkpoints
from snowfall_like.training.config import TrainingConfig
from snowfall_like.training.monitor import Clock
from tests.training.toy import ToyTask, metrics, product, rows, run

PLAIN = {"name": "SGD", "lr": 1.0, "momentum": 0, "weight_decay": 0, "schedule": "none"}


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def step_taken(folder, gain, plan, **training):
    task = run(folder, ToyTask(False, gain=gain), [plan], PLAIN, steps=1, **training)
    return flat(ToyTask(False).network.parameters()) - flat(task.network.parameters())


def mean_gradient(gain, numbers):
    network, batch = ToyTask(False).network, rows(numbers)
    (gain * torch.nn.functional.mse_loss(network(batch.x)[:, 0], batch.y)).backward()
    return flat(weight.grad for weight in network.parameters())


@pytest.mark.parametrize("name", ["AdamW", "muon"])
def test_the_loop_learns_and_logs(tmp_path, name):
    run(tmp_path, optimizer={"name": name}, steps=60, log_steps=20, valid_steps=25)
    train, valid = metrics(tmp_path, "train"), metrics(tmp_path, "valid")
    assert [record["step"] for record in train] == [20, 40, 60]
    assert [record["step"] for record in valid] == [25, 50, 60]
    assert valid[-1]["error"] < 0.2 * ToyTask().eval()(rows(list(range(900, 907))), 0).total / 7
    assert train[0]["rows"] == 4 * (4 + 5 + 6 + 7 + 8) and train[-1]["epoch"] == 12
    shares = [train[0][f"{part}_share"] for part in ("data", "model", "loss", "optimiser")]
    assert min(shares) > 0 and sum(shares) == pytest.approx(1)

    (path,) = (tmp_path / "tensorboard").iterdir()
    content, curve = path.read_bytes(), {}
    while content:  # a TFRecord: length, its checksum, the event, its checksum
        (size,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        for value in event.summary.value:
            if value.tag == "valid/error":
                curve[event.step] = value.simple_value
    assert curve == pytest.approx({record["step"]: record["error"] for record in valid})


def test_a_short_run_has_curves_of_ten_points(tmp_path):
    run(tmp_path, steps=30, log_steps=None, valid_steps=None)
    for split in "train", "valid":
        assert [record["step"] for record in metrics(tmp_path, split)] == [*range(3, 31, 3)]


def test_accumulation_gives_the_joined_batchs_mean_gradient(tmp_path):
    step = step_taken(tmp_path, 1.0, [[1, 2], [-3], [4, -5, 6, 7]], accumulation=3)
    torch.testing.assert_close(step, mean_gradient(1.0, [1, 2, 4, 6, 7]))


def test_clipping_acts_on_the_mean_gradient(tmp_path):
    gradient = mean_gradient(20.0, [1, 2, 3])
    assert gradient.abs().min() < 5 < gradient.abs().max()
    by_value = step_taken(tmp_path / "value", 20.0, [[1, 2, 3]])
    torch.testing.assert_close(by_value, gradient.clamp(-5, 5))
    by_norm = step_taken(tmp_path / "norm", 20.0, [[1, 2, 3]], clip_norm=2.0)
    torch.testing.assert_close(by_norm, 2 * gradient / gradient.norm())
    assert metrics(tmp_path / "norm", "train")[0]["grad_norm"] == pytest.approx(gradient.norm())


def test_progress_follows_the_first_budget_to_be_spent(tmp_path):
    assert run(tmp_path / "a", steps=4, epochs=9).progresses == [0, 0.25, 0.5, 0.75]
    epochs = run(tmp_path / "b", epochs=1.6, steps=100).progresses
    assert epochs == pytest.approx([step / 8 for step in range(8)])


def test_a_budget_of_minutes_goes_on_across_a_resume(tmp_path, monkeypatch):
    clock = count(step=15)
    monkeypatch.setattr(Clock, "now", lambda _: next(clock))
    assert run(tmp_path, minutes=1).progresses == [0, 0.25, 0.5, 0.75]
    assert run(tmp_path, minutes=2).progresses == [0.5, 0.625, 0.75, 0.875]
    assert metrics(tmp_path, "train")[-1]["minutes"] == 2


def test_compiling_a_kernel_is_announced_and_not_charged(tmp_path, caplog, monkeypatch):
    hours, real = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(hours))
    monkeypatch.setattr(numba.core.event, "timer", time.monotonic)

    def slow_to_compile(value):
        raise NotImplementedError

    @numba.extending.overload(slow_to_compile)
    def compile_for_an_hour(value):
        hours.append(3600)
        return lambda value: value

    kernel = numba.njit(lambda value: slow_to_compile(value))
    task = ToyTask(on_step=lambda count, _: count == 2 and kernel(1))
    with caplog.at_level(logging.INFO, "snowfall_like"):
        run(tmp_path, task, minutes=30, steps=5)
    assert len(task.progresses) == 5 and caplog.text.count("compiling kernels") == 1


def test_biases_and_norms_of_any_shape_are_not_decayed():
    task = ToyTask(False)
    task.attention, task.norm = SelfAttention(8, 2), torch.nn.LayerNorm((3, 4))
    task.relative_attention_bias, task.biasing = torch.nn.Embedding(5, 2), torch.nn.Linear(3, 3)
    exempt = set(task.undecayed())
    matrices = {name for name, p in task.named_parameters() if p in exempt and p.dim() > 1}
    assert matrices == {
        "attention.position_bias",
        "norm.weight",
        "norm.bias",
        "relative_attention_bias.weight",
    }


def saved_weights(folder, name):
    checkpoints = Checkpoints(folder / "checkpoints", TrainingConfig())
    return {step: checkpoints.load(step).weights[name] for step in checkpoints.steps()}


def test_final_weights_are_the_mean_of_the_last_checkpoints(tmp_path):
    run(tmp_path, steps=11, checkpoint_steps=2, average_checkpoints=4, keep_checkpoints=2)
    for name in ("network.0.weight", "network.1.running_mean"):
        saved = saved_weights(tmp_path, name)
        assert list(saved) == [6, 8, 10, 11]
        torch.testing.assert_close(product(tmp_path)[name], sum(saved.values()) / 4)


def test_final_weights_are_a_moving_average(tmp_path):
    run(tmp_path, steps=6, checkpoint_steps=1, keep_checkpoints=6, ema_decay=0.3)
    expected = ToyTask().network[0].weight.detach()
    decays = [2 / 11, 3 / 12, 0.3, 0.3, 0.3, 0.3]
    for decay, weight in zip(
        decays, saved_weights(tmp_path, "network.0.weight").values(), strict=True
    ):
        expected = decay * expected + (1 - decay) * weight
    torch.testing.assert_close(product(tmp_path)["network.0.weight"], expected)


def test_dropped_utterances_are_counted_and_named_once(tmp_path, caplog):
    run(tmp_path, plan=[[[1, 2, -7]]], steps=3)
    assert metrics(tmp_path, "train")[0]["dropped"] == 3
    assert caplog.text.count("row-7") == 1


def test_bfloat16_computes_in_it_and_keeps_float32_weights(tmp_path):
    task, seen = ToyTask(False), set()
    task.network.register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    run(tmp_path, task, steps=2, precision="bf16")
    assert seen == {torch.bfloat16} and product(tmp_path)["late"].dtype == torch.float32


def test_the_loss_scale_of_fp16_falls_on_overflow_and_leaves_the_gradient(
    tmp_path, monkeypatch, caplog
):
    # A CPU has no float16 autocast, but the scaling around it is the same on any device.
    monkeypatch.setattr(loop, "choose_precision", lambda *_: torch.float16)
    monkeypatch.setattr(torch, "autocast", lambda *_: torch.enable_grad())
    task, incoming = ToyTask(False), []

    def overflow_twice(gradient):
        incoming.append(gradient.item())
        return gradient * (torch.inf if len(incoming) <= 2 else 1)

    task.network[-1].bias.register_hook(overflow_twice)
    with caplog.at_level(logging.WARNING):
        run(tmp_path, task, [[[1, 2]]], PLAIN, steps=3, clip_value=None)
    assert incoming == pytest.approx([incoming[0] / scale for scale in (1, 2, 4)])
    step = flat(ToyTask(False).network.parameters()) - flat(task.network.parameters())
    torch.testing.assert_close(step, mean_gradient(1.0, [1, 2]))


def test_impossible_devices_and_settings_are_errors():
    with pytest.raises(InputError, match="fp16 needs a GPU"):
        choose_precision("fp16", torch.device("cpu"))
    with pytest.raises(InputError, match="did you mean 'cuda'"):
        choose_device("cdua")
    if not torch.cuda.is_available():
        with pytest.raises(InputError, match="no CUDA device"):
            choose_device("cuda")
    for settings in ({"steps": 0}, {"minutes": -1}, {"ema_decay": 0.9, "average_checkpoints": 2}):
        with pytest.raises(InputError, match=next(iter(settings))):
            TrainingConfig(**settings)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16", "float32"])
def test_training_and_resuming_on_a_gpu(tmp_path, precision):
    for steps in (30, 60):
        run(tmp_path, steps=steps, device="cuda", precision=precision, ema_decay=0.9, log_steps=10)
    first, *_, last = metrics(tmp_path, "train")
    assert last["error"] < first["error"] / 2
