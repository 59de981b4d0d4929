"""The TDNN on a CPU, where torch's own operators spend most of a step outside the matrix products.

Padding is packed away, and each block is two matrix products with numba kernels between them.
Where few of a ReLU's outputs are above zero, the products that follow from them are sparse.

The rows are cut into one piece a thread, and a piece runs through all blocks without waiting for
the others. It also computes the rows beyond its ends that its own rows depend on. Dense products in
float32 are numpy's: those of torch 1.13 are three times slower on AMD processors.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from snowfall_like.kernels.threads import map_products
from snowfall_like.models.cpu import sparse
from snowfall_like.models.cpu import tdnn_kernels as kernels
from snowfall_like.models.subsampling import Operators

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
    project: Array  # transposed, so that it has a row for each hidden unit as `expand` has
    project_bias: Array

    @classmethod
    def of(cls, parameters: Sequence[Tensor], dtype: torch.dtype) -> "_Weights":
        named = dict(zip(cls._fields, parameters, strict=True))
        named |= {name: named[name].to(dtype).contiguous() for name in ("expand", "project")}
        return cls(*map(_array, named.values()))


class _Block(NamedTuple):
    mask: Array  # of dropout, with a row for each utterance
    left: int
    eps: float


class _Piece(NamedTuple):
    computed: slice  # of all rows
    own: slice  # of the computed rows
    offsets: Array  # of the utterances within the computed rows


def run_blocks(
    blocks: Sequence[Any], inputs: Tensor, paddings: Tensor, dtype: torch.dtype
) -> Tensor:
    """`TdnnBlock`s in turn on float32 (N, T, C), with matrix products in `dtype`.

    Padding must be at the end of each utterance, and comes out as zeros.
    """
    rows = (~paddings).flatten().nonzero()[:, 0]
    multiple = 1 if dtype == torch.float32 else ROW_MULTIPLE
    filler = -len(rows) % multiple
    # The filler rows are one more utterance, whose output and so whose gradient is discarded.
    offsets = np.cumsum([0, *(~paddings).sum(1).tolist(), filler], dtype=np.int64)
    packed = F.pad(inputs.flatten(0, 1).index_select(0, rows), (0, 0, 0, filler))
    settings, weights = [], []
    for block in blocks:
        mask = F.pad(block.dropout_mask(inputs)[:, 0], (0, 0, 0, 1)).numpy()
        settings.append(_Block(mask, block.depthwise.reach - block.right_context, block.norm.eps))
        weights += [block.depthwise.conv.weight[:, 0].t().contiguous(), *block.norm.parameters()]
        weights += [
            block.expand.weight,
            block.expand.bias,
            block.project.weight.t(),
            block.project.bias,
        ]
    reach = sum(block.left for block in settings), sum(block.right_context for block in blocks)
    pieces = _cut(offsets, *reach, multiple)
    with torch.autocast("cpu", enabled=False):
        packed = _Blocks.apply(packed, settings, pieces, dtype, torch.is_grad_enabled(), *weights)
    outputs = inputs.new_zeros(paddings.numel(), inputs.shape[2])
    return outputs.index_copy_(0, rows, packed[: len(rows)]).view(inputs.shape)


def _cut(offsets: Array, left: int, right: int, multiple: int) -> list[_Piece]:
    rows = int(offsets[-1])
    count = max(min(torch.get_num_threads(), rows // (OWN_ROWS_PER_SHARED * (left + right) + 1)), 1)
    pieces = []
    for n in range(count):
        start, end = rows * n // count, rows * (n + 1) // count
        low = max(start - left, 0) // multiple * multiple
        high = min(end + right + -(end + right) % multiple, rows)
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
        dtype: torch.dtype,
        for_training: bool,
        *parameters: Tensor,
    ) -> Tensor:
        size = len(_Weights._fields)
        weights = [
            _Weights.of(parameters[n : n + size], dtype) for n in range(0, len(parameters), size)
        ]
        rows, outputs = _array(inputs), np.empty(inputs.shape, np.float32)

        def work(piece: _Piece) -> list[tuple[Array, ...]]:
            hidden, kept = rows[piece.computed], []
            for block, own in zip(blocks, weights, strict=True):
                hidden, saved = _forward(hidden, piece.offsets, block, own)
                kept += [saved] if for_training else []
            outputs[piece.computed][piece.own] = hidden[piece.own]
            return kept

        ctx.problem = blocks, weights, list(zip(pieces, _map_pieces(work, pieces), strict=True))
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

        results, grad_inputs = _map_pieces(work, pieces), np.zeros(incoming.shape, np.float32)
        for (piece, _), (grad, _) in zip(pieces, results, strict=True):
            grad_inputs[piece.computed] += grad
        totals = results[0][1]
        for _, grads in results[1:]:
            for total, grad in zip(totals, grads, strict=True):
                total += grad
        return _tensor(grad_inputs), None, None, None, None, *map(_tensor, totals)


def _forward(
    inputs: Array, offsets: Array, block: _Block, weights: _Weights
) -> tuple[Array, tuple[Array, ...]]:
    """One block's outputs, and what its backward pass needs."""
    convolution = inputs, offsets, weights.taps, block.left, weights.gain
    statistics = np.empty_like(inputs), np.empty(len(inputs), np.float32)
    normed, outputs = _aligned(inputs.shape, weights.expand.dtype), np.empty_like(inputs)
    kernels.convolve_and_normalise(*convolution, weights.shift, block.eps, *statistics, normed)
    hidden: Any = _product(normed, weights.expand.T)
    nonzeros = kernels.bias_and_relu(hidden, weights.expand_bias)
    if sparse.pays(nonzeros, hidden, weights.project):
        hidden = sparse.Activations.of(hidden, nonzeros)
        branch = hidden.times(weights.project)
    else:
        branch = _product(hidden, weights.project)
    kernels.add_branch(inputs, branch, weights.project_bias, block.mask, offsets, outputs)
    return outputs, (inputs, normed, hidden, *statistics)


def _backward(
    grad: Array, offsets: Array, block: _Block, weights: _Weights, saved: tuple[Any, ...]
) -> _Weights:
    """The gradients of one block's weights. `grad` turns from the outputs' into the inputs'."""
    inputs, normed, hidden, standardised, inverse_std = saved
    taps, gain, shift, expand_bias, project_bias = (
        np.zeros_like(weight)
        for weight in (*weights[:3], weights.expand_bias, weights.project_bias)
    )
    grad_branch = _aligned(normed.shape, normed.dtype)
    kernels.add_branch_backward(grad, block.mask, offsets, grad_branch, project_bias)
    if isinstance(hidden, sparse.Activations):
        grad_normed, expand, expand_bias, project = hidden.backward(
            grad_branch, normed, weights.expand, weights.project
        )
    else:
        grad_hidden = _product(grad_branch, weights.project.T)
        kernels.bias_and_relu_backward(grad_hidden, hidden, expand_bias)
        grad_normed = _product(grad_hidden, weights.expand)
        project, expand = (
            _tensor(_product(left.T, right)).float().numpy()
            for left, right in ((hidden, grad_branch), (grad_hidden, normed))
        )
    convolution = inputs, offsets, weights.taps, block.left, weights.gain
    kernels.convolve_and_normalise_backward(
        grad_normed, *convolution, standardised, inverse_std, grad, taps, gain, shift
    )
    return _Weights(taps, gain, shift, expand, expand_bias, project, project_bias)


def _map_pieces(work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    """`map_products`, in which torch's products too take one thread each."""

    def alone(piece: Any) -> Any:
        torch.get_num_threads()  # a thread's first call of torch would undo the limit
        with _openmp().limit(limits=1):
            return work(piece)

    return map_products(alone if len(pieces) > 1 else work, pieces)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _product(left: Array, right: Array) -> Array:
    return left @ right if left.dtype == np.float32 else _array(_tensor(left) @ _tensor(right))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """`np.empty`, but on a line of the cache, as torch allocates: a vector then spans only one."""
    return torch.empty(shape, dtype=torch.float32 if dtype == np.float32 else torch.int16).numpy()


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
