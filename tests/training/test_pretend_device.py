"""The commands as on CUDA, and the pretend device itself against planted faults."""

import threading
from collections import Counter

import pytest
import torch

from snowfall_like import GraphCompiler, Lexicon, MmiLoss, MmiMbrLoss, intersect
from snowfall_like.base.device import choose_device, to_device
from snowfall_like.base.errors import InputError
from snowfall_like.engines import intersect as engine
from snowfall_like.engines.agreement import graph_problem
from snowfall_like.models import acoustic_model
from snowfall_like.training.batches import PreparedBatches
from snowfall_like.training.optimizer import Optimizer
from tests.pretend_device import CUDA, MPS, PretendDevice
from tests.training.toy import metrics, product, run

SMALL = "model.options={width: 16, layers: 1, subsampling: 3, front_channels: 2, dropout: 0}"
PHASES = "objective={ctc_warmup: 0.25, mbr_start: 0.5, mbr_ramp: 0}", "loss.search_beam=6"
QUICK = (
    "training.steps=4",
    "training.log_steps=1",
    "training.valid_steps=4",
    "data={batch_seconds: 6, max_hours: 0.01}",
)
# The CPU's engine stands in for Triton's, which has its own test on this device.
STAND_IN = ("engines/cpu", "engines/frames", "engines/sparse_cpu", "kernels/")


@pytest.fixture
def gpu(monkeypatch):
    """With `steps`: the reads and the blocking uploads from each step's start to the next one's."""
    monkeypatch.setattr(engine, "_on_gpu", lambda *_: "cpu")
    with PretendDevice() as device:
        device.steps, pre_step = [], Optimizer.pre_step

        def record(*arguments):
            places = device.reads, device.waits
            device.steps.append(
                [[p for p in kind if not p.startswith(STAND_IN)] for kind in places]
            )
            device.reads.clear(), device.waits.clear()
            return pre_step(*arguments)

        monkeypatch.setattr(Optimizer, "pre_step", record)
        yield device


def train(cli, demo_run, out, *settings):
    data = demo_run / "data" / "valid"
    folders = "--train", data, "--valid", data, "--lang", demo_run / "lang", "--out", out
    return cli("train", *folders, SMALL, *PHASES, *QUICK, *settings)


def assert_one_read_a_step(gpu):
    steps = gpu.steps[1:]
    assert steps and [(len(reads), waits) for reads, waits in steps] == [(1, [])] * len(steps), (
        steps
    )


@pytest.mark.parametrize(
    "settings",
    [
        ("optimizer.name=muon", "training.accumulation=2", "objective.whole_words=1"),
        ("model.name=conformer", "training.ema_decay=0.9", "training.clip_norm=0.1"),
    ],
    ids=["tdnn", "conformer"],
)
def test_a_step_reads_back_once_unless_it_has_a_risk(cli, demo_run, tmp_path, gpu, settings):
    assert "on cuda:0 in bfloat16" in train(cli, demo_run, tmp_path, *settings).stderr
    reads, waits = gpu.steps.pop()
    assert_one_read_a_step(gpu)
    # The risk takes the scores and P to the host, and its gradient goes there and back.
    files = Counter(place.partition(":")[0] for place in reads + waits)
    assert set(files) == {"objectives/loss.py", "training/gradients.py", "training/monitor.py"}
    assert {"ctc", "mmi", "mbr"} <= set(metrics(tmp_path, "train")[2])


def test_training_gives_the_cpus_figures(cli, demo_run, tmp_path, request):
    train(cli, demo_run, tmp_path / "cpu", "training.precision=float32", "training.device=cpu")
    request.getfixturevalue("gpu")
    train(cli, demo_run, tmp_path / "gpu", "training.precision=float32")
    (ours,), (theirs,) = (metrics(tmp_path / name, "valid") for name in ("gpu", "cpu"))
    for name in ("mmi", "mbr", "ctc", "frames"):
        assert ours[name] == pytest.approx(theirs[name], rel=0.01)


def test_resuming_is_exact(tmp_path, gpu):
    settings = {"optimizer": {"name": "muon"}, "device": "cuda", "ema_decay": 0.9}
    run(tmp_path, steps=4, checkpoint_steps=2, **settings)
    unbroken = product(tmp_path)
    max((tmp_path / "checkpoints").iterdir()).unlink()
    assert len(run(tmp_path, steps=4, checkpoint_steps=2, **settings).progresses) == 2
    torch.testing.assert_close(product(tmp_path), unbroken, rtol=0, atol=0)


def test_pretraining_and_training_on_its_encoder(cli, demo_run, tmp_path, gpu):
    data, encoder = demo_run / "data" / "valid", tmp_path / "encoder"
    size = "encoder={hidden_size: 8, intermediate_size: 8, num_attention_heads: 1, "
    size += "num_hidden_layers: 1, downsample_rate: 4}"
    cli(
        "pretrain",
        "--train",
        data,
        "--valid",
        data,
        "--out",
        encoder,
        size,
        *QUICK,
        "attention_maps=true",
    )
    assert_one_read_a_step(gpu)
    gpu.steps.clear()
    extractor = f"model.extractor={{ckpt_file: {encoder}, spec_aug: true, no_grad: false}}"
    train(cli, demo_run, tmp_path / "exp", extractor, "objective.ctc_warmup=1")
    assert_one_read_a_step(gpu)


def test_decoding_and_transcribing_give_the_cpus_words(cli, demo_run, tmp_path, gpu):
    audio, found = min((demo_run / "corpus/test").rglob("*.wav")), {}
    for device in ("cpu", "cuda"):
        gpu.reads.clear()
        out = "--out", tmp_path / device, "--device", device
        cli("decode", demo_run / "exp", demo_run / "data" / "valid", *out)
        decoding_reads = len(gpu.reads)
        words = cli("transcribe", demo_run / "exp", audio, "--device", device).stdout
        found[device] = (tmp_path / device / "hyp.txt").read_text(), words
        assert (1 < decoding_reads < len(gpu.reads) - 1) == (device == "cuda")
    assert found["cuda"] == found["cpu"] and all(map(str.split, found["cpu"]))


def test_numerators_are_built_outside_the_training_thread(
    cli, demo_run, tmp_path, gpu, monkeypatch
):
    chain, in_step = Lexicon.chain, []

    def watched(lexicon, words):
        in_step.append(threading.current_thread() is threading.main_thread())
        return chain(lexicon, words)

    monkeypatch.setattr(Lexicon, "chain", watched)
    monkeypatch.setattr(PreparedBatches, "validation", lambda *_, **__: iter(()))
    train(cli, demo_run, tmp_path, "objective={ctc_warmup: 0, mbr_start: 1}")
    assert in_step[0] and in_step[1:] and not any(in_step[1:])  # the first is the rehearsal's


@pytest.mark.parametrize(
    ("device", "name", "hip"),
    [(CUDA, "cpu", None), (CUDA, "auto", "7.0"), (MPS, "auto", None)],
    ids=["asked for", "AMD", "Apple"],
)
def test_the_cpus_engine_takes_tensors_on_any_device(device, name, hip, monkeypatch):
    lexicon = Lexicon.from_entries([("A", ["a"]), ("AB", ["a", "b"]), ("C", ["c"])])
    compiler, texts, size = (
        GraphCompiler(lexicon, ["AB A", "C"]),
        ["C AB", "A"],
        len(lexicon.tokens),
    )
    noise = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0))
    graph = graph_problem([5], 4, 20, shared=True).graphs

    def results(device):
        scores, criterion = (
            noise.to(device, copy=True),
            MmiMbrLoss(compiler, engine=name).to(device),
        )
        by_ids = MmiLoss(7, [[1, 2], [3]], engine=name)
        terms = (
            criterion(scores.requires_grad_()[..., :size], [5, 3], texts).total,
            by_ids(scores.transpose(0, 1), torch.tensor([1, 3, 2]), [5, 3], [2, 1]),
            intersect(scores, [5, 3], graph, engine=name).posteriors()[..., 1].sum(),
        )
        assert {term.device for term in terms} == {scores.device}
        sum(terms).backward()
        return [t.cpu().float() for t in (*terms, scores.grad, criterion.bigram.logits.grad)]

    expected = results("cpu")
    monkeypatch.setattr(engine, "_on_gpu", engine._on_gpu.__wrapped__)
    monkeypatch.setattr(engine, "self_check", engine.self_check.__wrapped__)
    with PretendDevice(device) as gpu:
        monkeypatch.setattr(torch.version, "hip", hip)
        found = results(device)
    torch.testing.assert_close(found, expected)
    assert not gpu.launches


def test_a_torch_with_no_code_for_the_gpu_is_not_chosen_in_silence(gpu, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    assert choose_device("auto") == CUDA
    monkeypatch.setattr(torch, "ones", fail)
    assert choose_device("auto").type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(InputError, match=r"no kernel image.*doctor"):
        choose_device("cuda")


def test_lengths_left_on_the_host_by_the_model_are_caught(
    cli, demo_run, tmp_path, gpu, monkeypatch
):
    monkeypatch.setattr(acoustic_model, "to_device", lambda tensor, device: tensor)
    with pytest.raises(RuntimeError, match="one device"):
        train(cli, demo_run, tmp_path)


def test_a_read_planted_in_the_model_is_counted(cli, demo_run, tmp_path, gpu, monkeypatch):
    monkeypatch.setattr(acoustic_model, "_check_lengths", lambda _, features: features.max().item())
    train(cli, demo_run, tmp_path, "objective.ctc_warmup=1")
    with pytest.raises(AssertionError, match=r"test_pretend_device\.py"):
        assert_one_read_a_step(gpu)


class HostGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.ones(3)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.arange(3),
        lambda x: torch.nn.Linear(3, 3)(x),
        lambda x: torch.cat([x[1:], torch.zeros(1)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.detach().numpy(),
        lambda x: x.pin_memory(),
        lambda x: HostGradient.apply(x).sum().backward(),
    ],
)
def test_what_cuda_refuses_is_refused(gpu, fault):
    with pytest.raises((RuntimeError, TypeError), match=r"one device|to numpy|pinned"):
        fault(torch.zeros(3, device="cuda", requires_grad=True))


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda x: x.sum().item(), {"reads": 1}),
        (lambda x: x.tolist(), {"reads": 1}),
        (lambda x: bool(x.any()) or x.cpu(), {"reads": 2}),
        (lambda x: x[x > 0], {"reads": 1}),
        (lambda x: torch.empty(3).copy_(x), {"reads": 1}),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True), {"waits": 1}),
        (lambda x: x.new_tensor([1, 2]), {"waits": 1}),
        (lambda x: x[torch.tensor([1, 2])], {"waits": 1}),
        (lambda x: x * to_device(torch.ones(3), x.device) + torch.tensor(2.0), {}),
    ],
)
def test_what_makes_the_host_wait_is_counted(gpu, action, expected):
    action(torch.zeros(3, device="cuda"))
    assert Counter(reads=len(gpu.reads), waits=len(gpu.waits)) == Counter(expected)
