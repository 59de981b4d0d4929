"""The Conformer: attention and a convolution between two half-step feed-forward layers."""

from dataclasses import dataclass

from torch import Tensor, nn

from snowfall_like.base.settings import PositiveInt
from snowfall_like.models.acoustic_model import AcousticModel
from snowfall_like.models.convolution import CausalDepthwiseConv1d
from snowfall_like.models.residual import Framewise, Residual, feed_forward
from snowfall_like.models.streaming import Stack
from snowfall_like.models.transformer import TransformerOptions, attention_module


@dataclass(frozen=True)
class ConformerOptions(TransformerOptions):
    kernel: PositiveInt = 15


class Conformer(AcousticModel):
    """When causal, all the look-ahead is in the attention, and the convolutions have none."""

    def __init__(self, num_features: int, num_tokens: int, options: ConformerOptions) -> None:
        blocks = options.stacked(_block(options, lookahead) for lookahead in options.lookaheads())
        super().__init__(num_features, num_tokens, options, blocks)


class _FullPrecisionNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        # On a CPU, autocast leaves a convolution's bfloat16 to meet these float32 weights.
        return super().forward(input.to(self.weight.dtype))


def _block(options: ConformerOptions, lookahead: int) -> Stack:
    return Stack(
        [
            _half_step(options),
            attention_module(options, lookahead),
            _convolution_module(options),
            _half_step(options),
            Framewise(nn.LayerNorm(options.width)),
        ]
    )


def _half_step(options: ConformerOptions) -> Residual:
    dense = feed_forward(options.width, options.expansion, nn.SiLU())
    return Residual(options.width, dense, options.dropout, scale=0.5)


def _convolution_module(options: ConformerOptions) -> Residual:
    width, lookahead = options.width, 0 if options.causal else (options.kernel - 1) // 2
    layers = [
        Framewise(nn.Linear(width, 2 * width), nn.GLU()),
        CausalDepthwiseConv1d(width, options.kernel, right_context=lookahead),
        # Not BatchNorm, which would make an output depend on the padding and on the neighbours.
        Framewise(_FullPrecisionNorm(width), nn.SiLU(), nn.Linear(width, width)),
    ]
    return Residual(width, Stack(layers), options.dropout)
