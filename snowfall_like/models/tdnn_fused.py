"""The TDNN on a CPU, where torch's own operators spend most of a step outside the matrix products.

Padding is packed away, and each block is two matrix products with numba kernels between them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from snowfall_like.models import tdnn_kernels as kernels

if TYPE_CHECKING:
    from snowfall_like.models.tdnn import TdnnBlock

# oneDNN compiles a kernel for each shape it meets, so row counts are rounded up to few values.
ROW_MULTIPLE = 64


def run_blocks(
    blocks: Sequence["TdnnBlock"], inputs: Tensor, paddings: Tensor, dtype: torch.dtype
) -> Tensor:
    """The blocks in turn on float32 (N, T, C), with matrix products in `dtype`.

    Padding must be at the end of each utterance, and comes out as zeros.
    """
    rows = (~paddings).flatten().nonzero()[:, 0]
    filler = -len(rows) % ROW_MULTIPLE
    # The filler rows are one more utterance, whose output and so whose gradient is discarded.
    offsets = np.cumsum([0, *(~paddings).sum(1).tolist(), filler], dtype=np.int64)
    packed = F.pad(inputs.flatten(0, 1).index_select(0, rows), (0, 0, 0, filler))
    for block in blocks:
        with torch.autocast("cpu", enabled=False):
            packed = _Block.apply(
                packed,
                block.depthwise.conv.weight[:, 0].t().contiguous(),
                block.norm.weight,
                block.norm.bias,
                block.expand.weight,
                block.expand.bias,
                block.project.weight,
                block.project.bias,
                F.pad(block.dropout_mask(inputs)[:, 0], (0, 0, 0, 1)),
                offsets,
                block.depthwise.reach - block.right_context,
                block.norm.eps,
                dtype,
            )
    outputs = inputs.new_zeros(paddings.numel(), inputs.shape[2])
    return outputs.index_copy_(0, rows, packed[: len(rows)]).view(inputs.shape)


def convolve_and_relu(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    """relu(conv(inputs)), from and to (N, T, F, C)."""
    assert conv.bias is not None
    hidden = F.conv2d(inputs.permute(0, 3, 1, 2), conv.weight, None, conv.stride, conv.padding)
    return _BiasRelu.apply(hidden.permute(0, 2, 3, 1), conv.bias.repeat(hidden.shape[3]))


def _array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _run(kernel: Any, *arguments: Any) -> None:
    kernel(*(_array(value) if isinstance(value, Tensor) else value for value in arguments))


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == torch.bfloat16 or not torch.backends.mkldnn.is_available():
        return left @ right
    # torch gives float32 products to MKL, which is several times slower than oneDNN on AMD.
    image = left.contiguous()[None, :, None].permute(0, 3, 1, 2)
    weight = right.t().contiguous()[:, None, None].permute(0, 3, 1, 2)
    product = torch.mkldnn_convolution(image, weight, None, (0, 0), (1, 1), (1, 1), 1)
    return product[0, :, :, 0].t().contiguous()


class _BiasRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, bias: Tensor) -> Tensor:
        hidden = inputs.clone(memory_format=torch.contiguous_format)
        _run(kernels.bias_and_relu, hidden.view(-1, len(bias)), bias)
        ctx.save_for_backward(hidden, bias)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        hidden, bias = ctx.saved_tensors
        grad, grad_bias = grad.clone(memory_format=torch.contiguous_format), torch.zeros_like(bias)
        rows = grad.view(-1, len(bias)), hidden.view(-1, len(bias))
        _run(kernels.bias_and_relu_backward, *rows, grad_bias)
        return grad, grad_bias


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        taps: Tensor,
        gain: Tensor,
        shift: Tensor,
        expand: Tensor,
        expand_bias: Tensor,
        project: Tensor,
        project_bias: Tensor,
        mask: Tensor,
        offsets: np.ndarray,
        left: int,
        eps: float,
        dtype: torch.dtype,
    ) -> Tensor:
        expand, project = expand.to(dtype), project.to(dtype)
        convolution = inputs, offsets, taps, left, gain
        statistics = torch.empty_like(inputs), inputs.new_empty(len(inputs))
        normed, outputs = torch.empty_like(inputs, dtype=dtype), torch.empty_like(inputs)

        _run(kernels.convolve_and_normalise, *convolution, shift, eps, *statistics, normed)
        hidden = _multiply(normed, expand.t())
        _run(kernels.bias_and_relu, hidden, expand_bias)
        branch = _multiply(hidden, project.t())
        _run(kernels.add_branch, inputs, branch, project_bias, mask, offsets, outputs)

        ctx.save_for_backward(
            inputs, taps, gain, expand, project, mask, normed, hidden, *statistics
        )
        ctx.offsets, ctx.left = offsets, left
        return outputs

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, taps, gain, expand, project, mask, normed, hidden, *statistics = ctx.saved_tensors
        convolution = inputs, ctx.offsets, taps, ctx.left, gain
        # The residual connection passes `grad` on, and the convolution adds its part.
        grad = grad.clone(memory_format=torch.contiguous_format)
        grads = grad, torch.zeros_like(taps), torch.zeros_like(gain), torch.zeros_like(gain)
        grad_expand_bias, grad_project_bias = gain.new_zeros(len(expand)), torch.zeros_like(gain)
        grad_branch = torch.empty_like(normed)

        _run(kernels.add_branch_backward, grad, mask, ctx.offsets, grad_branch, grad_project_bias)
        grad_project = _multiply(grad_branch.t(), hidden).float()
        grad_hidden = _multiply(grad_branch, project)
        _run(kernels.bias_and_relu_backward, grad_hidden, hidden, grad_expand_bias)
        grad_expand = _multiply(grad_hidden.t(), normed).float()
        grad_normed = _multiply(grad_hidden, expand)
        _run(
            kernels.convolve_and_normalise_backward, grad_normed, *convolution, *statistics, *grads
        )

        return *grads, grad_expand, grad_expand_bias, grad_project, grad_project_bias, *[None] * 5
