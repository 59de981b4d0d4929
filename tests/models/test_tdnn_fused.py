"""The CPU kernels against torch's own operators and autograd."""

import numpy as np
import pytest
import torch

from snowfall_like.models.cpu import sparse, tdnn_blocks, tdnn_kernels
from snowfall_like.models.registry import ModelConfig, build_model

LENGTHS = torch.tensor([403, 0, 9, 611, 3, 150])


def random_tdnn(**options):
    torch.manual_seed(0)
    options = {"width": 32, "layers": 3, **options}
    model = build_model(ModelConfig("tdnn", options, front_end={"options": {"dim": 23}}), 7)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def outputs_and_gradients(model, fused, bf16=False):
    torch.manual_seed(1)
    features = torch.randn(6, 611, 23, requires_grad=True)
    model.fused = fused
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        log_probs, lengths = model(features, LENGTHS)
    real = torch.cat([row[:length] for row, length in zip(log_probs, lengths, strict=True)])
    loss = (real * torch.randn_like(real)).sum()
    return [real, *torch.autograd.grad(loss, [features, *model.parameters()])]


@pytest.fixture(params=["dense", "sparse"])
def fused_calls(monkeypatch, request):
    monkeypatch.setattr(sparse, "pays", lambda *_: request.param == "sparse")
    calls, run_blocks = [], tdnn_blocks.run_blocks

    def spy(*arguments):
        calls.append(arguments[-1])
        return run_blocks(*arguments)

    monkeypatch.setattr(tdnn_blocks, "run_blocks", spy)
    # Three pieces, which are cut inside utterances, on any machine.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    return calls


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"front_channels": 4},
        {"front_channels": 4, "front_blocks": 2, "statistics_every": 2},
        {"front_channels": 1, "kernel": 4, "subsampling": 3, "dropout": 0.5},
        {"front_channels": 0, "causal": True, "right_context": 4},
    ],
)
def test_float32_outputs_and_gradients_match_autograd(options, training, fused_calls):
    model = random_tdnn(**options).train(training)
    results = outputs_and_gradients(model, True), outputs_and_gradients(model, False)
    assert fused_calls == [torch.float32] * (2 if "statistics_every" in options else 1)
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected) < 1e-4


def test_bfloat16_is_as_close_to_float32_as_autocast_is(fused_calls):
    model = random_tdnn(front_channels=4)
    exact = outputs_and_gradients(model, False)
    fused, plain = (outputs_and_gradients(model, flag, bf16=True) for flag in (True, False))
    assert fused_calls == [torch.bfloat16]
    for ours, theirs, expected in zip(fused, plain, exact, strict=True):
        assert ours.dtype == torch.float32
        assert relative_error(ours, expected) < 2 * relative_error(theirs, expected) + 0.01


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sparse_products_over_several_tiles_and_spans_match_autograd(dtype):
    torch.manual_seed(0)
    inputs, grad = torch.randn(2, 600, 224).to(dtype)
    expand, project = (0.1 * torch.randn(2, 37, 224)).to(dtype)
    inputs[5], expand[7] = 0, 0  # a row and a column of zeros
    exact = [t.double().requires_grad_() for t in (inputs, expand, -torch.ones(37), project)]
    hidden = (exact[0] @ exact[1].T + exact[2]).relu()
    outputs = hidden @ exact[3]
    expected = outputs.detach(), *torch.autograd.grad(outputs, exact, grad.double())

    ours = sparse.Activations.of(hidden.detach().float().numpy(), int(hidden.count_nonzero()))
    arrays = [tdnn_blocks._array(tensor) for tensor in (grad, inputs, expand, project)]
    for actual, wanted in zip(
        (ours.times(arrays[3]), *ours.backward(*arrays)), expected, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, atol=1e-3)


def test_bfloat16_is_rounded_as_torch_rounds_it():
    torch.manual_seed(0)
    hidden, bias = torch.randn(200, 37).bfloat16(), torch.randn(37).bfloat16().float()
    expected = (hidden.float() + bias).relu().bfloat16()
    tdnn_kernels.bias_and_relu(hidden.view(torch.int16).numpy(), bias.numpy())
    np.testing.assert_array_equal(hidden.float(), expected.float())


@pytest.mark.parametrize("bf16", [False, True])
def test_a_nan_stays_visible_and_in_its_own_utterance(bf16, fused_calls):
    model, features = random_tdnn(front_channels=4).eval(), torch.randn(6, 611, 23)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        clean, _ = model(features, LENGTHS)
        features[3, 5, 5] = float("nan")
        spoiled, _ = model(features, LENGTHS)
    assert len(fused_calls) == 2
    assert spoiled[3, 1].isnan().all()
    torch.testing.assert_close(spoiled[[0, 1, 2, 4, 5]], clean[[0, 1, 2, 4, 5]], rtol=0, atol=0)
