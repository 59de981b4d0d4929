"""A Transformer encoder as an acoustic model."""

from dataclasses import dataclass

from torch import nn

from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegativeInt, PositiveInt
from snowfall_like.models.acoustic_model import AcousticModel, EncoderOptions
from snowfall_like.models.attention import SelfAttention
from snowfall_like.models.residual import Residual, feed_forward
from snowfall_like.models.streaming import Stack


@dataclass(frozen=True)
class TransformerOptions(EncoderOptions):
    heads: PositiveInt = 4
    left_context: NonNegativeInt = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"heads={self.heads} must divide width={self.width}")


def attention_module(options: TransformerOptions, lookahead: int) -> Residual:
    left_context = options.left_context if options.causal else None
    attention = SelfAttention(
        options.width, options.heads, left_context=left_context, right_context=lookahead
    )
    return Residual(options.width, attention, options.dropout)


class TransformerAM(AcousticModel):
    """Pre-norm blocks of self-attention and a feed-forward layer; there is no decoder."""

    def __init__(self, num_features: int, num_tokens: int, options: TransformerOptions) -> None:
        blocks = options.stacked(_block(options, lookahead) for lookahead in options.lookaheads())
        super().__init__(num_features, num_tokens, options, blocks)


def _block(options: TransformerOptions, lookahead: int) -> Stack:
    dense = feed_forward(options.width, options.expansion, nn.ReLU())
    return Stack(
        [attention_module(options, lookahead), Residual(options.width, dense, options.dropout)]
    )
