"""The TDNN on a CPU, where torch's own operators spend most of a step outside the matrix products.

Padding is packed away, and each block is two matrix products with numba kernels between them.

In float32 the rows are cut into one piece a thread, and a piece runs through all blocks without
waiting for the others. It also computes the rows beyond its ends that its own rows depend on. The
products are numpy's: those of torch 1.13 are three times slower on AMD processors. numpy has no
bfloat16, so that type makes one piece, whose products torch shares among its threads.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from snowfall_like.kernels.threads import map_products
from snowfall_like.models import tdnn_kernels as kernels
from snowfall_like.models.subsampling import Operators

if TYPE_CHECKING:
    from snowfall_like.models.tdnn import TdnnBlock

Array = np.ndarray

# oneDNN compiles a kernel for each shape it meets, so row counts are rounded up to few values.
ROW_MULTIPLE = 64
# A piece has at least this many rows of its own for each one that it shares.
OWN_ROWS_PER_SHARED = 4


class _Weights(NamedTuple):
    """One block's parameters, or their gradients."""

    taps: Array
    gain: Array
    shift: Array
    expand: Array
    expand_bias: Array
    project: Array
    project_bias: Array


class _Block(NamedTuple):
    mask: Array  # of dropout, with a row for each utterance
    left: int
    eps: float


class _Piece(NamedTuple):
    computed: slice  # of all rows
    own: slice  # of the computed rows
    offsets: Array  # of the utterances within the computed rows


def run_blocks(
    blocks: Sequence["TdnnBlock"], inputs: Tensor, paddings: Tensor, dtype: torch.dtype
) -> Tensor:
    """The blocks in turn on float32 (N, T, C), with matrix products in `dtype`.

    Padding must be at the end of each utterance, and comes out as zeros.
    """
    rows = (~paddings).flatten().nonzero()[:, 0]
    filler = 0 if dtype == torch.float32 else -len(rows) % ROW_MULTIPLE
    # The filler rows are one more utterance, whose output and so whose gradient is discarded.
    offsets = np.cumsum([0, *(~paddings).sum(1).tolist(), filler], dtype=np.int64)
    packed = F.pad(inputs.flatten(0, 1).index_select(0, rows), (0, 0, 0, filler))
    settings, weights = [], []
    for block in blocks:
        mask = F.pad(block.dropout_mask(inputs)[:, 0], (0, 0, 0, 1)).numpy()
        settings.append(_Block(mask, block.depthwise.reach - block.right_context, block.norm.eps))
        weights += [block.depthwise.conv.weight[:, 0].t().contiguous(), *block.norm.parameters()]
        for linear in block.expand, block.project:
            weights += [linear.weight.to(dtype), linear.bias]
    reach = sum(block.left for block in settings), sum(block.right_context for block in blocks)
    pieces = _cut(offsets, *reach, torch.get_num_threads() if dtype == torch.float32 else 1)
    with torch.autocast("cpu", enabled=False):
        packed = _Blocks.apply(packed, settings, pieces, torch.is_grad_enabled(), *weights)
    outputs = inputs.new_zeros(paddings.numel(), inputs.shape[2])
    return outputs.index_copy_(0, rows, packed[: len(rows)]).view(inputs.shape)


def _cut(offsets: Array, left: int, right: int, most: int) -> list[_Piece]:
    rows = int(offsets[-1])
    count = max(min(most, rows // (OWN_ROWS_PER_SHARED * (left + right) + 1)), 1)
    pieces = []
    for n in range(count):
        start, end = rows * n // count, rows * (n + 1) // count
        low, high = max(start - left, 0), min(end + right, rows)
        within = np.clip(offsets, low, high) - low
        pieces.append(_Piece(slice(low, high), slice(start - low, end - low), within))
    return pieces


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        blocks: list[_Block],
        pieces: list[_Piece],
        for_training: bool,
        *parameters: Tensor,
    ) -> Tensor:
        arrays, size = [_array(parameter) for parameter in parameters], len(_Weights._fields)
        weights = [_Weights(*arrays[n : n + size]) for n in range(0, len(arrays), size)]
        rows, outputs = _array(inputs), np.empty(inputs.shape, np.float32)

        def work(piece: _Piece) -> list[tuple[Array, ...]]:
            hidden, kept = rows[piece.computed], []
            for block, own in zip(blocks, weights, strict=True):
                hidden, saved = _forward(hidden, piece.offsets, block, own)
                kept += [saved] if for_training else []
            outputs[piece.computed][piece.own] = hidden[piece.own]
            return kept

        ctx.problem = blocks, weights, list(zip(pieces, map_products(work, pieces), strict=True))
        return torch.from_numpy(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (blocks, weights, pieces), incoming = ctx.problem, _array(grad_outputs)

        def work(task: tuple[_Piece, list[tuple[Array, ...]]]) -> tuple[Array, list[Array]]:
            piece, kept = task
            grad = np.zeros(incoming[piece.computed].shape, np.float32)
            grad[piece.own] = incoming[piece.computed][piece.own]
            layers = reversed(list(zip(blocks, weights, kept, strict=True)))
            grads = [_backward(grad, piece.offsets, *layer) for layer in layers]
            return grad, [array for layer in reversed(grads) for array in layer]

        results, grad_inputs = map_products(work, pieces), np.zeros(incoming.shape, np.float32)
        for (piece, _), (grad, _) in zip(pieces, results, strict=True):
            grad_inputs[piece.computed] += grad
        totals = results[0][1]
        for _, grads in results[1:]:
            for total, grad in zip(totals, grads, strict=True):
                total += grad
        return _tensor(grad_inputs), None, None, None, *map(_tensor, totals)


def _forward(
    inputs: Array, offsets: Array, block: _Block, weights: _Weights
) -> tuple[Array, tuple[Array, ...]]:
    """One block's outputs, and what its backward pass needs."""
    convolution = inputs, offsets, weights.taps, block.left, weights.gain
    statistics = np.empty_like(inputs), np.empty(len(inputs), np.float32)
    normed, outputs = np.empty(inputs.shape, weights.expand.dtype), np.empty_like(inputs)
    kernels.convolve_and_normalise(*convolution, weights.shift, block.eps, *statistics, normed)
    hidden = _product(normed, weights.expand.T)
    kernels.bias_and_relu(hidden, weights.expand_bias)
    branch = _product(hidden, weights.project.T)
    kernels.add_branch(inputs, branch, weights.project_bias, block.mask, offsets, outputs)
    return outputs, (inputs, normed, hidden, *statistics)


def _backward(
    grad: Array, offsets: Array, block: _Block, weights: _Weights, saved: tuple[Array, ...]
) -> _Weights:
    """The gradients of one block's weights. `grad` turns from the outputs' into the inputs'."""
    inputs, normed, hidden, standardised, inverse_std = saved
    taps, gain, shift, expand_bias, project_bias = (
        np.zeros_like(weight)
        for weight in (*weights[:3], weights.expand_bias, weights.project_bias)
    )
    grad_branch = np.empty_like(normed)
    kernels.add_branch_backward(grad, block.mask, offsets, grad_branch, project_bias)
    grad_hidden, project = _product(grad_branch, weights.project), _product(grad_branch.T, hidden)
    kernels.bias_and_relu_backward(grad_hidden, hidden, expand_bias)
    grad_normed, expand = _product(grad_hidden, weights.expand), _product(grad_hidden.T, normed)
    convolution = inputs, offsets, weights.taps, block.left, weights.gain
    kernels.convolve_and_normalise_backward(
        grad_normed, *convolution, standardised, inverse_std, grad, taps, gain, shift
    )
    return _Weights(taps, gain, shift, expand, expand_bias, project, project_bias)


def _product(left: Array, right: Array) -> Array:
    return left @ right if left.dtype == np.float32 else _array(_tensor(left) @ _tensor(right))


def _array(tensor: Tensor) -> Array:
    tensor = tensor.detach()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _tensor(array: Array) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.int16 else tensor


class FusedOperators(Operators):
    @staticmethod
    def convolve_and_relu(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
        assert conv.bias is not None
        hidden = F.conv2d(inputs.permute(0, 3, 1, 2), conv.weight, None, conv.stride, conv.padding)
        return _BiasRelu.apply(hidden.permute(0, 2, 3, 1), conv.bias.repeat(hidden.shape[3]))

    @staticmethod
    def project(linear: nn.Linear, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.float32:
            return linear(inputs)
        outputs = _Product.apply(inputs.flatten(0, 1), linear.weight.t()) + linear.bias
        return outputs.view(*inputs.shape[:2], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        result, count = np.empty((len(left), right.shape[1]), np.float32), torch.get_num_threads()
        parts = zip(np.array_split(_array(left), count), np.array_split(result, count), strict=True)
        map_products(lambda part: np.matmul(part[0], _array(right), out=part[1]), parts)
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return _Product.apply(grad, right.t()), _Product.apply(left.t(), grad)


class _BiasRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, bias: Tensor) -> Tensor:
        hidden = inputs.clone(memory_format=torch.contiguous_format)
        kernels.bias_and_relu(_array(hidden).reshape(-1, len(bias)), _array(bias))
        ctx.save_for_backward(hidden, bias)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        hidden, bias = ctx.saved_tensors
        grad, grad_bias = grad.clone(memory_format=torch.contiguous_format), torch.zeros_like(bias)
        grad_rows, rows = (_array(tensor).reshape(-1, len(bias)) for tensor in (grad, hidden))
        kernels.bias_and_relu_backward(grad_rows, rows, _array(grad_bias))
        return grad, grad_bias
