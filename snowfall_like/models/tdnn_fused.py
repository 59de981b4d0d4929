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
from torch.nn.grad import conv2d_weight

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


def _image(matrix: Tensor, batch: int) -> Tensor:
    """Rows as the pixels of channels-last images, on which a 1×1 convolution is a matrix product.

    torch gives float32 products to MKL and convolutions of 16 images or more to oneDNN, which is
    several times faster on AMD processors.
    """
    return matrix.contiguous().view(batch, -1, 1, matrix.shape[1]).permute(0, 3, 1, 2)


def _linear(rows: Tensor, weight: Tensor) -> Tensor:
    """rows @ weight.T"""
    if rows.dtype == torch.bfloat16:
        return rows @ weight.t()
    product = F.conv2d(_image(rows, ROW_MULTIPLE), _image(weight, len(weight)))
    return product.permute(0, 2, 3, 1).contiguous().view(len(rows), -1)


def _linear_backward(grad: Tensor, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `_linear`: to the rows in their type, and to the weight in float32."""
    if rows.dtype == torch.bfloat16:
        return grad @ weight, (grad.t() @ rows).float()
    shape = *weight.shape, 1, 1
    grad_weight = conv2d_weight(_image(rows, ROW_MULTIPLE), shape, _image(grad, ROW_MULTIPLE))
    return _linear(grad, weight.t()), grad_weight.reshape(weight.shape)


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
        hidden = _linear(normed, expand)
        _run(kernels.bias_and_relu, hidden, expand_bias)
        branch = _linear(hidden, project)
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
        grad_hidden, grad_project = _linear_backward(grad_branch, hidden, project)
        _run(kernels.bias_and_relu_backward, grad_hidden, hidden, grad_expand_bias)
        grad_normed, grad_expand = _linear_backward(grad_hidden, normed, expand)
        _run(
            kernels.convolve_and_normalise_backward, grad_normed, *convolution, *statistics, *grads
        )

        return *grads, grad_expand, grad_expand_bias, grad_project, grad_project_bias, *[None] * 5
