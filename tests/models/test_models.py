"""What holds for every built-in model."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load, save

from snowfall_like.base.errors import InputError

NAMES = ["tdnn", "transformer", "conformer"]
every_model = pytest.mark.parametrize("name", NAMES)
either_direction = pytest.mark.parametrize("causal", [False, True])


@every_model
@either_direction
@pytest.mark.parametrize(
    "options",
    [{}, {"front_blocks": 2, "normalisation": "level"}, {"subsampling": 3, "front_channels": 0}],
)
@torch.no_grad()
def test_padding_and_neighbours_never_change_an_output(tiny_model, name, causal, options):
    model = tiny_model(name, causal=causal, right_context=2 * causal, **options)
    # Long enough together, but not alone, for the TDNN to take its fused path.
    lengths = torch.tensor([37, 0, 500, 2, 479, 5])
    features = torch.randn(6, 507, 10)
    for row, length, junk in zip(features, lengths, [torch.nan, torch.inf, 1e30] * 2, strict=True):
        row[length:] = junk
    log_probs, out_lengths = model(features, lengths)
    assert log_probs.isfinite().all()
    for n, length in enumerate(lengths.tolist()):
        alone, _ = model(features[n : n + 1, :length], lengths[n : n + 1])
        torch.testing.assert_close(log_probs[n, : out_lengths[n]], alone[0], rtol=0, atol=2e-5)


@every_model
def test_statistics_read_the_whole_utterance_and_none_of_its_padding(tiny_model, name):
    model = tiny_model(name, statistics_every=1, normalisation="global")
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    features = torch.randn(2, 300, 10, requires_grad=True)
    log_probs, _ = model(features, torch.tensor([200, 0]))
    (gradient,) = torch.autograd.grad(log_probs[0, 0, 0], features)
    assert gradient[0].any(1).tolist() == [True] * 200 + [False] * 100
    alone, _ = model(features[:1, :200], torch.tensor([200]))
    torch.testing.assert_close(log_probs[0, :50], alone[0], rtol=0, atol=2e-5)
    assert log_probs.isfinite().all()
    with pytest.raises(InputError, match="set statistics_every to 0"):
        tiny_model(name, statistics_every=1, causal=True)


@either_direction
@torch.no_grad()
def test_the_level_is_taken_out_and_the_spectrum_left(tiny_model, causal):
    normaliser = tiny_model("tdnn", normalisation="level", causal=causal).normaliser
    features, paddings = torch.randn(1, 20_000, 10), torch.zeros(1, 20_000, dtype=torch.bool)
    tilt = torch.linspace(-1, 1, 10)
    plain, changed = (normaliser(x, paddings)[0, -1] for x in (features, features + 3 + tilt))
    torch.testing.assert_close((changed - plain) * normaliser.std, tilt, rtol=0, atol=0.02)


@every_model
@pytest.mark.parametrize("ahead", [0, 3])
def test_a_causal_output_reads_exactly_up_to_its_right_context(tiny_model, name, ahead):
    model = tiny_model(name, causal=True, right_context=ahead)
    features = torch.randn(1, 60, 10, requires_grad=True)
    log_probs, _ = model(features, torch.tensor([60]))
    (gradient,) = torch.autograd.grad(log_probs[0, 5, 0], features)
    assert model.right_context == 4 * ahead
    assert gradient[0].any(1).nonzero().max() == 4 * 6 - 1 + model.right_context


@every_model
@either_direction
@pytest.mark.parametrize("front_channels", [0, 3])
def test_zero_and_few_frames(tiny_model, name, causal, front_channels):
    model = tiny_model(name, causal=causal, front_channels=front_channels).train()
    for frames in 0, 1, 3, 4, 5, 8:
        log_probs, lengths = model(torch.randn(2, frames, 10), torch.tensor([frames, 0]))
        assert log_probs.shape == (2, frames // 4, 7)
        assert lengths.tolist() == [frames // 4, 0]
        gradients = torch.autograd.grad(log_probs.sum(), list(model.parameters()))
        assert all(gradient.isfinite().all() for gradient in gradients)


@every_model
@either_direction
def test_autocast_gives_float32_log_probabilities_and_gradients(tiny_model, name, causal):
    model, inputs = tiny_model(name, causal=causal), (torch.randn(2, 40, 10), torch.tensor([40, 9]))
    with torch.autocast("cpu", torch.bfloat16):
        log_probs, _ = model(*inputs)
    log_probs[0].sum().backward()
    torch.testing.assert_close(log_probs.logsumexp(-1), torch.zeros(2, 10))
    torch.testing.assert_close(log_probs[0], model(*inputs)[0][0], rtol=0, atol=0.1)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@every_model
def test_a_model_learns(tiny_model, name):
    model, targets = tiny_model(name, layers=1).train(), torch.randint(7, (4, 10))
    features = F.one_hot(targets, 10).repeat_interleave(4, dim=1) * 3.0
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        loss = F.nll_loss(model(features, torch.full((4,), 40))[0].transpose(1, 2), targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.3


@every_model
def test_the_stored_tensors_are_the_whole_model(tiny_model, name):
    model, other = tiny_model(name), tiny_model(name)
    other.load_state_dict(load(save(model.state_dict())))
    inputs = torch.randn(1, 20, 10), torch.tensor([20])
    torch.testing.assert_close(other(*inputs), model(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize(
    "shape, lengths, message",
    [
        ((1, 8, 11), [8], r"10.*11"),
        ((8, 10), [8], "batch, frames"),
        ((1, 8, 10), [9], "9.*8 frames"),
        ((1, 8, 10), [-1], "-1"),
        ((2, 8, 10), [8], "lengths"),
    ],
)
def test_a_wrong_shape_gives_both_numbers(tiny_model, shape, lengths, message):
    with pytest.raises(InputError, match=message):
        tiny_model("tdnn")(torch.zeros(shape), torch.tensor(lengths))


@pytest.mark.gpu
@every_model
@either_direction
def test_cuda_agrees_with_the_cpu(tiny_model, name, causal):
    model, features = tiny_model(name, causal=causal), torch.randn(2, 40, 10)
    lengths = torch.tensor([40, 40])
    expected, _ = model(features, lengths)
    with torch.autocast("cuda"):
        actual, _ = model.cuda()(features.cuda(), lengths)
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0.05)
