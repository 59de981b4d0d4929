"""Each layer against a slow, obvious computation."""

import numpy as np
import pytest
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.models.attention import MAX_DISTANCE, SelfAttention
from snowfall_like.models.convolution import CausalConv1d, CausalDepthwiseConv1d
from snowfall_like.models.normalisation import PRIOR_FRAMES, FeatureNormaliser
from snowfall_like.models.streaming import padding_mask


@pytest.mark.parametrize("ahead", [0, 2])
@torch.no_grad()
def test_depthwise_convolution_is_numpy_correlation(ahead):
    layer = CausalDepthwiseConv1d(3, 4, multiplier=2, right_context=ahead)
    inputs = torch.randn(1, 12, 3)
    outputs = layer(inputs, padding_mask(torch.tensor([9]), 12))[0, :9]
    for channel in range(6):
        signal = np.pad(inputs[0, :9, channel // 2], (3 - ahead, ahead))
        expected = np.correlate(signal, layer.conv.weight[channel, 0].detach())
        np.testing.assert_allclose(
            outputs[:, channel] - layer.conv.bias[channel], expected, atol=1e-6
        )


@torch.no_grad()
def test_stride_and_dilation_work_on_a_whole_utterance():
    layer, inputs = CausalConv1d(2, 3, 2, stride=2, dilation=3, bias=False), torch.randn(1, 9, 2)
    outputs, weight = layer(inputs, torch.zeros(1, 9).bool()), layer.conv.weight
    assert outputs.shape == (1, 5, 3)
    expected = weight[:, :, 0] @ inputs[0, 1] + weight[:, :, 1] @ inputs[0, 4]
    torch.testing.assert_close(outputs[0, 2], expected)


@pytest.mark.parametrize("left, right", [(None, 0), (4, 0), (2, 3)])
@torch.no_grad()
def test_attention_matches_torch_multihead_attention(left, right):
    frames, length = 80, 75
    layer = SelfAttention(8, 2, left_context=left, right_context=right)
    layer.position_bias.normal_()
    reference = torch.nn.MultiheadAttention(8, 2)
    reference.in_proj_weight.copy_(torch.cat([layer.query.weight, layer.key_value.weight]))
    reference.in_proj_bias.copy_(torch.cat([layer.query.bias, layer.key_value.bias]))
    reference.out_proj.load_state_dict(layer.output.state_dict())
    mask = torch.full((2, length, length), -torch.inf)
    for query, key in np.ndindex(length, length):
        if left is None or query - left <= key <= query + right:
            distance = max(-MAX_DISTANCE, min(MAX_DISTANCE, key - query))
            mask[:, query, key] = layer.position_bias[:, MAX_DISTANCE + distance]

    inputs = torch.randn(1, frames, 8)
    real = inputs[0, :length, None]
    expected = reference(real, real, real, attn_mask=mask)[0][:, 0]
    actual = layer(inputs, padding_mask(torch.tensor([length]), frames))[0, :length]
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("kind", ["global", "utterance", "running"])
def test_normalisation_subtracts_the_stated_mean(kind):
    mean, std, inputs = torch.randn(3), torch.rand(3) + 0.5, torch.randn(1, 9, 3) - 4
    layer = FeatureNormaliser(3, kind)
    layer.set_statistics(mean, std)
    outputs = layer(inputs, padding_mask(torch.tensor([6]), 9))[0]
    for t in range(6):
        running = (inputs[0, : t + 1].sum(0) + PRIOR_FRAMES * mean) / (t + 1 + PRIOR_FRAMES)
        centre = {"global": mean, "utterance": inputs[0, :6].mean(0), "running": running}[kind]
        torch.testing.assert_close(outputs[t], (inputs[0, t] - centre) / std)
    assert not outputs[6:].any()


def test_a_constant_channel_is_not_divided_by_zero():
    layer = FeatureNormaliser(2, "global")
    layer.set_statistics(torch.zeros(2), torch.zeros(2))
    assert layer(torch.ones(1, 3, 2), torch.zeros(1, 3).bool()).isfinite().all()


@pytest.mark.parametrize(
    "make, named",
    [
        (lambda: CausalConv1d(2, 2, 0), "kernel"),
        (lambda: CausalConv1d(2, 2, 3, right_context=3), "right_context"),
        (lambda: SelfAttention(6, 4), "heads"),
        (lambda: SelfAttention(4, 2, left_context=-1), "left_context"),
        (lambda: SelfAttention(4, 2, right_context=1), "right_context"),
    ],
)
def test_a_wrong_argument_is_named(make, named):
    with pytest.raises(InputError, match=named):
        make()
