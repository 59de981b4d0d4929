"""Streaming equals the whole utterance, for every layer and every causal model."""

import itertools

import pytest
import torch
from torch import nn

from snowfall_like.base.errors import InputError
from snowfall_like.models.acoustic_model import AcousticModel
from snowfall_like.models.attention import SelfAttention
from snowfall_like.models.convolution import CausalConv1d, CausalDepthwiseConv1d
from snowfall_like.models.normalisation import FeatureNormaliser
from snowfall_like.models.residual import Residual, feed_forward
from snowfall_like.models.streaming import Stack, padding_mask
from snowfall_like.models.tdnn import TdnnBlock, TdnnOptions

WIDTH = 10
LAYERS = {
    "regular": lambda: CausalConv1d(WIDTH, 6, 3),
    "regular, ahead": lambda: CausalConv1d(WIDTH, 6, 5, right_context=2),
    "regular, one tap": lambda: CausalConv1d(WIDTH, 6, 1),
    "depthwise": lambda: CausalDepthwiseConv1d(WIDTH, 4),
    "depthwise, multiplied": lambda: CausalDepthwiseConv1d(WIDTH, 3, multiplier=2, bias=False),
    "depthwise, all ahead": lambda: CausalDepthwiseConv1d(WIDTH, 6, right_context=5),
    "attention": lambda: SelfAttention(WIDTH, 2, left_context=5),
    "attention, no past": lambda: SelfAttention(WIDTH, 1, left_context=0),
    "attention, ahead": lambda: SelfAttention(WIDTH, 5, left_context=2, right_context=3),
    "running mean": lambda: FeatureNormaliser(WIDTH, "running"),
    "global mean": lambda: FeatureNormaliser(WIDTH, "global"),
    "feed-forward": lambda: feed_forward(WIDTH, 2, nn.SiLU()),
    "residual": lambda: Residual(WIDTH, CausalConv1d(WIDTH, WIDTH, 3, right_context=1), 0.1, 0.5),
    "tdnn block": lambda: TdnnBlock(TdnnOptions(width=WIDTH), 2),
    "stack": lambda: Stack(
        [
            CausalDepthwiseConv1d(WIDTH, 3, right_context=1),
            SelfAttention(WIDTH, 2, left_context=4, right_context=2),
            CausalConv1d(WIDTH, 3, 4, right_context=3),
        ]
    ),
}
MODELS = ["tdnn", "transformer", "conformer"]
STEPS = [(1,), (2,), (4,), (3, 0, 7, 1, 13)]


@torch.no_grad()
def assert_streams(layer, steps, tolerance):
    """Feeds two utterances in chunks of the sizes in `steps`, in turn, and flushes the tail."""
    inputs, lengths = torch.randn(2, 32, WIDTH), torch.tensor([32, 19])
    inputs[1, 19:] = float("nan")
    if isinstance(layer, AcousticModel):
        expected, out_lengths = layer(inputs, lengths)
        late = layer.right_context // layer.subsampling
    else:
        expected, out_lengths = layer(inputs, padding_mask(lengths, 32)), lengths
        late = layer.right_context

    inputs = torch.cat([inputs, torch.randn(2, layer.right_context, WIDTH)], dim=1)
    paddings = padding_mask(lengths, inputs.shape[1])
    state, start, results = layer.zero_state(2), 0, []
    for step in itertools.cycle(steps):
        chunk = inputs[:, start : start + step], paddings[:, start : start + step]
        before = [part.clone() for part in state]
        *result, after = layer.stream_step(*chunk, state)
        torch.testing.assert_close(list(state), before, rtol=0, atol=0, equal_nan=True)
        assert [(p.shape, p.dtype) for p in after] == [(p.shape, p.dtype) for p in state]
        results.append(result)
        state, start = after, start + step
        if start >= inputs.shape[1]:
            break

    outputs, out_paddings = (torch.cat(parts, dim=1) for parts in zip(*results, strict=True))
    for n, length in enumerate(out_lengths.tolist()):
        assert (~out_paddings[n]).nonzero()[:, 0].tolist() == list(range(late, late + length))
        streamed = outputs[n, late : late + length]
        torch.testing.assert_close(streamed, expected[n, :length], rtol=0, atol=tolerance)


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_streams(name, steps):
    assert_streams(LAYERS[name]().eval(), steps, 1e-6)


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"right_context": 3, "subsampling": 3},
        {"right_context": 1, "front_blocks": 2},
        {"right_context": 1, "subsampling": 2, "front_channels": 0, "normalisation": "global"},
        {"normalisation": "level"},
        {"subsampling": 1},
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_a_causal_model_streams(tiny_model, name, options, steps):
    assert_streams(tiny_model(name, causal=True, **options), steps, 1e-5)


def test_the_helper_notices_a_layer_that_forgets():
    layer = CausalConv1d(WIDTH, 6, 3)
    step = layer.stream_step
    layer.stream_step = lambda inputs, paddings, _: step(inputs, paddings, layer.zero_state(2))
    with pytest.raises(AssertionError):
        assert_streams(layer, (4,), 1e-6)


def test_delays_add_up():
    assert LAYERS["stack"]().right_context == 6


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_long_stream_keeps_its_state_size_and_does_not_drift(tiny_model, name):
    model, features = tiny_model(name, causal=True, right_context=2), torch.randn(1, 3000, 10) + 5
    state, outputs = model.zero_state(1), []
    sizes = [part.shape for part in state]
    for chunk in features.split(150, dim=1):
        log_probs, paddings, state = model.stream_step(chunk, torch.zeros(1, 150).bool(), state)
        outputs.append(log_probs[~paddings])
        assert [part.shape for part in state] == sizes
        assert all(part._base is None for part in state), "a view keeps its chunk in memory"
    whole = model(features, torch.tensor([3000]))[0][0]
    torch.testing.assert_close(torch.cat(outputs), whole[:-2], rtol=0, atol=1e-5)


@pytest.mark.parametrize("option", ["stride", "dilation"])
def test_a_stride_or_dilation_is_refused_by_name(option):
    for layer in CausalConv1d(4, 4, 3, **{option: 2}), CausalDepthwiseConv1d(4, 3, **{option: 2}):
        with pytest.raises(InputError, match=f"{option}=2"):
            layer.zero_state(1)


def test_what_needs_the_whole_utterance_refuses_to_stream(tiny_model):
    with pytest.raises(InputError, match="causal=true"):
        tiny_model("tdnn").zero_state(1)
    with pytest.raises(InputError, match="left_context"):
        SelfAttention(4, 2).zero_state(1)
    with pytest.raises(InputError, match="utterance"):
        FeatureNormaliser(4, "utterance").zero_state(1)
