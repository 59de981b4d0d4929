"""Everything in a TDNN block that is not a matrix product, one pass over memory at a time.

Frames are packed: utterance n owns rows `offsets[n]` to `offsets[n + 1]` of an (M, C) array.
The residual stream and all sums are float32. Arrays that enter or leave a matrix product are
float32 or bfloat16; numpy has no bfloat16, so those arrive as int16 and go through `load` and
`store`. Each call uses one thread. `TdnnBlock.forward` is the reference for all of them.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

Array = np.ndarray

# Sums may be reordered so that they vectorise, but a NaN must stay a NaN.
kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


def load(row: Array, index: int) -> Any:
    """row[index] as a float32. Compiled code only."""


def store(row: Array, index: int, value: Any) -> None:
    """row[index] = value, rounded to the nearest even if the row is bfloat16."""


@overload(load)
def _compile_load(row, index):  # type: ignore[no-untyped-def]
    if row.dtype == types.float32:
        return lambda row, index: row[index]
    return lambda row, index: np.int32(row[index] << 16).view(np.float32)


@overload(store)
def _compile_store(row, index, value):  # type: ignore[no-untyped-def]
    def exact(row, index, value):  # type: ignore[no-untyped-def]
        row[index] = value

    def rounded(row, index, value):  # type: ignore[no-untyped-def]
        bits = np.float32(value).view(np.int32)
        row[index] = np.int32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16

    return exact if row.dtype == types.float32 else rounded


@kernel
def convolve_and_normalise(
    inputs: Array,
    offsets: Array,
    taps: Array,
    left: int,
    gain: Array,
    shift: Array,
    eps: float,
    standardised: Array,
    inverse_std: Array,
    outputs: Array,
) -> None:
    """Depthwise convolution with (K, C) `taps`, then LayerNorm. Fills the last three arguments."""
    width = inputs.shape[1]
    for n in range(len(offsets) - 1):
        for t in range(offsets[n], offsets[n + 1]):
            row, output = standardised[t], outputs[t]
            for c in range(width):
                row[c] = 0
            for s in range(max(offsets[n], t - left), min(offsets[n + 1], t - left + len(taps))):
                source, tap = inputs[s], taps[s - t + left]
                for c in range(width):
                    row[c] += source[c] * tap[c]
            total = squares = np.float32(0)
            for c in range(width):
                total += row[c]
            mean = np.float32(total / width)
            for c in range(width):
                squares += (row[c] - mean) * (row[c] - mean)
            scale = np.float32(1 / np.sqrt(squares / width + eps))
            inverse_std[t] = scale
            for c in range(width):
                value = (row[c] - mean) * scale
                row[c] = value
                store(output, c, value * gain[c] + shift[c])


@kernel
def convolve_and_normalise_backward(
    grad_outputs: Array,
    inputs: Array,
    offsets: Array,
    taps: Array,
    left: int,
    gain: Array,
    standardised: Array,
    inverse_std: Array,
    grad_inputs: Array,
    grad_taps: Array,
    grad_gain: Array,
    grad_shift: Array,
) -> None:
    """Adds to the last four arguments."""
    width = inputs.shape[1]
    grad = np.empty(width, np.float32)
    for n in range(len(offsets) - 1):
        for t in range(offsets[n], offsets[n + 1]):
            row, incoming = standardised[t], grad_outputs[t]
            for c in range(width):
                value = load(incoming, c)
                grad_shift[c] += value
                grad_gain[c] += value * row[c]
                grad[c] = value * gain[c]
            total = product = np.float32(0)
            for c in range(width):
                total += grad[c]
                product += grad[c] * row[c]
            mean, slope = np.float32(total / width), np.float32(product / width)
            scale = inverse_std[t]
            for c in range(width):
                grad[c] = (grad[c] - mean - row[c] * slope) * scale
            for s in range(max(offsets[n], t - left), min(offsets[n + 1], t - left + len(taps))):
                source, grad_source = inputs[s], grad_inputs[s]
                tap, grad_tap = taps[s - t + left], grad_taps[s - t + left]
                for c in range(width):
                    grad_source[c] += grad[c] * tap[c]
                    grad_tap[c] += grad[c] * source[c]


@kernel
def bias_and_relu(hidden: Array, bias: Array) -> int:
    """In place. Returns how many results are not zero."""
    nonzeros = 0
    for t in range(len(hidden)):
        row = hidden[t]
        for c in range(len(bias)):
            value = load(row, c) + bias[c]
            # A product, since the compiler does not vectorise a choice here.
            store(row, c, value * np.float32(value > 0))
        count = np.int32(0)
        for c in range(len(bias)):
            count = np.int32(count + np.int32(load(row, c) != 0))
        nonzeros += int(count)
    return nonzeros


@kernel
def bias_and_relu_backward(grad: Array, hidden: Array, grad_bias: Array) -> None:
    """Masks `grad` in place where `hidden`, the forward result, is zero; adds to `grad_bias`."""
    for t in range(len(hidden)):
        row, grad_row = hidden[t], grad[t]
        for c in range(len(grad_bias)):
            value = load(grad_row, c) * np.float32(load(row, c) > 0)
            store(grad_row, c, value)
            grad_bias[c] += value


@kernel
def add_branch(
    inputs: Array, branch: Array, bias: Array, mask: Array, offsets: Array, outputs: Array
) -> None:
    """outputs = inputs + (branch + bias) * mask, with one row of `mask` an utterance."""
    for n in range(len(offsets) - 1):
        keep = mask[n]
        for t in range(offsets[n], offsets[n + 1]):
            source, row, output = inputs[t], branch[t], outputs[t]
            for c in range(len(bias)):
                output[c] = source[c] + (load(row, c) + bias[c]) * keep[c]


@kernel
def add_branch_backward(
    grad: Array, mask: Array, offsets: Array, grad_branch: Array, grad_bias: Array
) -> None:
    """Fills `grad_branch` and adds to `grad_bias`."""
    for n in range(len(offsets) - 1):
        keep = mask[n]
        for t in range(offsets[n], offsets[n + 1]):
            incoming, row = grad[t], grad_branch[t]
            for c in range(len(grad_bias)):
                value = incoming[c] * keep[c]
                store(row, c, value)
                grad_bias[c] += value
