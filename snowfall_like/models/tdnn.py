"""A time-delay network of residual blocks: a depthwise convolution, then a feed-forward layer."""

from dataclasses import dataclass
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import PositiveInt
from snowfall_like.models.acoustic_model import AcousticModel, EncoderOptions
from snowfall_like.models.convolution import CausalDepthwiseConv1d
from snowfall_like.models.streaming import Stack, State, StreamingLayer, delay, padding_mask

# Smaller batches (in feature frames) do not repay the loading of numba and its kernels.
MIN_FUSED_FRAMES = 1000


@dataclass(frozen=True)
class TdnnOptions(EncoderOptions):
    expansion: PositiveInt = 2
    kernel: PositiveInt = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        most = self.layers * (self.kernel - 1)
        if self.right_context > most:
            raise InputError(
                f"right_context can be at most layers * (kernel - 1) = {most}, "
                f"not {self.right_context}"
            )


class TdnnBlock(StreamingLayer):
    """x + dropout(project(relu(expand(norm(depthwise(x))))))."""

    num_states = 3

    def __init__(self, options: TdnnOptions, right_context: int) -> None:
        super().__init__()
        width = options.width
        self.right_context, self.dropout = right_context, options.dropout
        self.depthwise = CausalDepthwiseConv1d(
            width, options.kernel, right_context=right_context, bias=False
        )
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, width * options.expansion)
        self.project = nn.Linear(width * options.expansion, width)

    def forward(self, inputs: Tensor, paddings: Tensor) -> Tensor:
        return self._add_branch(inputs, self.depthwise(inputs, paddings))

    def zero_state(self, batch_size: int) -> State:
        frames, paddings = self.depthwise.zero_state(batch_size)
        return frames, paddings, frames.new_zeros(batch_size, self.right_context, frames.shape[2])

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        filtered, paddings, conv_state = self.depthwise.stream_step(inputs, paddings, state[:2])
        inputs, waiting = delay(state[2], inputs)
        return self._add_branch(inputs, filtered), paddings, (*conv_state, waiting)

    def dropout_mask(self, like: Tensor) -> Tensor:
        """(N, 1, C). One draw an utterance, as in Kaldi: cheap, and no neighbour fills the gap."""
        return F.dropout(like.new_ones(len(like), 1, like.shape[2]), self.dropout, self.training)

    def _add_branch(self, inputs: Tensor, filtered: Tensor) -> Tensor:
        branch = self.project(F.relu(self.expand(self.norm(filtered.to(inputs.dtype)))))
        return inputs + (branch * self.dropout_mask(inputs) if self.training else branch)


class Tdnn(AcousticModel):
    """Set `fused` to False to keep to torch's own operators on a CPU, as on any other device."""

    fused = True

    def __init__(self, num_features: int, num_tokens: int, options: TdnnOptions) -> None:
        centred = [(options.kernel - 1) // 2] * options.layers
        lookaheads = options.lookaheads() if options.causal else centred
        blocks = options.stacked(TdnnBlock(options, lookahead) for lookahead in lookaheads)
        super().__init__(num_features, num_tokens, options, blocks)

    def _encode(self, features: Tensor, out_lengths: Tensor) -> Tensor:
        dtype = self._fused_dtype(features, out_lengths)
        if dtype is None:
            return super()._encode(features, out_lengths)
        from snowfall_like.models.cpu.tdnn_blocks import FusedOperators

        hidden = self.front(features, FusedOperators)
        return run_fused(self.layers, hidden, padding_mask(out_lengths, hidden.shape[1]), dtype)

    def _fused_dtype(self, features: Tensor, out_lengths: Tensor) -> torch.dtype | None:
        dtype = fused_dtype(features) if self.fused else None
        return dtype if dtype and out_lengths.sum() * self.subsampling >= MIN_FUSED_FRAMES else None


def fused_dtype(inputs: Tensor) -> torch.dtype | None:
    """The type of the matrix products, or None if the CPU's kernels cannot run."""
    # A tracer does not see inside the kernels, and torch.export passes tensors without data.
    if torch.jit.is_tracing() or type(inputs) is not Tensor:
        return None
    if inputs.device.type != "cpu" or inputs.dtype != torch.float32:
        return None
    # The calls that report autocast's type differ between versions of torch.
    dtype = inputs.new_ones(1, 1).mm(inputs.new_ones(1, 1)).dtype
    return dtype if dtype in (torch.float32, torch.bfloat16) else None


def run_fused(stack: Stack, hidden: Tensor, paddings: Tensor, dtype: torch.dtype) -> Tensor:
    """`stack(hidden, paddings)`, with each run of `TdnnBlock`s on the CPU's kernels."""
    from snowfall_like.models.cpu.tdnn_blocks import run_blocks

    for kind, layers in groupby(stack.children(), type):
        if kind is TdnnBlock:
            hidden = run_blocks(list(layers), hidden, paddings, dtype)
        else:
            hidden = next(layers)(hidden, paddings)
    return hidden
