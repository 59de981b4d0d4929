"""Sparse posterior matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor


def create_sparse(
    indices: Sequence[Tensor],
    values: Tensor,
    size: Sequence[int] | None = None,
    min_col_index: int | None = None,
) -> Tensor:
    """A sparse tensor of shape `size` from two or three (K,) `indices` and (K,) `values`.

    It has the values' device, type and gradient, and by default the least size that fits. Entries
    whose last index is under `min_col_index` are dropped, and those for one cell add up.
    """
    if len(indices) not in (2, 3):
        raise ValueError(f"create_sparse takes 2 or 3 index vectors, not {len(indices)}")
    if values.dim() != 1 or any(index.shape != values.shape for index in indices):
        shapes = [tuple(vector.shape) for vector in (*indices, values)]
        raise ValueError(f"indices and values must be vectors of one length, not {shapes}")
    stacked = torch.stack([index.to(values.device, torch.int64) for index in indices])
    if min_col_index is not None:
        kept = stacked[-1] >= min_col_index
        stacked, values = stacked[:, kept], values[kept]
    needed = (stacked.amax(1) + 1).tolist() if len(values) else [0] * len(indices)
    shape = needed if size is None else list(size)
    # Recent torch does not check the indices, and would write out of bounds.
    if len(shape) != len(needed) or any(map(int.__gt__, needed, shape)) or (stacked < 0).any():
        raise ValueError(
            f"indices must lie in 0..size-1; they need size {needed}, and size is {shape}"
        )
    return torch.sparse_coo_tensor(stacked, values, shape)
