"""Making the products of an encoder's fixed weights quick. Its `state_dict` keeps its names."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_KEPT_SHAPES = "256"
_TABLE_FRAMES = 512  # 40 seconds of Parakeet's


def fix_products(parts: Iterable[nn.Module], precision: torch.dtype) -> None:
    """Keep the weights that do not learn in `precision`, which autocast would cast in every call.

    They must not change afterwards.
    """
    # oneDNN, and torch's layer over it, keep code for each of the last 1,024 shapes. Those small
    # blocks pin large, freed ones in the heap. Both read their limit when they are first used.
    for name in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(name, _KEPT_SHAPES)
    modules: list[Any] = [module for part in parts for module in part.modules()]
    for module in modules:
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
            for weight in module.weight, module.bias:
                if weight is not None and not weight.requires_grad:
                    weight.data = weight.data.to(precision)
    convolutions_as_products(modules)
    for module in modules:
        if isinstance(module, nn.Conv2d):
            module.register_forward_pre_hook(_channels_last)
        elif type(module).__name__ == "ParakeetEncoder":
            _project_positions_once(module, precision)


def convolutions_as_products(modules: Iterable[nn.Module]) -> None:
    """A convolution over one frame is a matrix product, which is quicker and can be quantised."""
    for module in modules:
        if type(module) is nn.Conv1d:
            shape = module.kernel_size, module.stride, module.padding, module.groups
            if shape == ((1,), (1,), (0,), 1):
                module.__class__ = _Pointwise


class _Pointwise(nn.Conv1d):
    def forward(self, hidden: Tensor) -> Tensor:
        # For input in another layout, torch copies a fixed weight once for each utterance.
        frames = hidden.transpose(1, 2).contiguous()
        return functional.linear(frames, self.weight[:, :, 0], self.bias).transpose(1, 2)


def _channels_last(convolution: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """oneDNN's own layout, which it would otherwise convert to and from in every call."""
    return inputs[0].to(memory_format=torch.channels_last)


class _TabledPositions(nn.Linear):
    """The projection of (N, 2T - 1, width) relative positions, which are the same in each row."""

    table: Tensor

    def forward(self, positions: Tensor) -> Tensor:
        count, size, _ = positions.shape
        spare = (len(self.table) - size) // 2
        rows = self.table[spare : spare + size] if spare >= 0 else super().forward(positions[0])
        return rows.expand(count, -1, -1)


@torch.no_grad()
def _project_positions_once(encoder: Any, precision: torch.dtype) -> None:
    """It is a twelfth of each layer's work, and does not depend on the audio."""
    like = encoder.encode_positions.inv_freq.new_empty(1, _TABLE_FRAMES, 0)
    positions = encoder.encode_positions(like)[0].to(precision)
    for projection in (layer.self_attn.relative_k_proj for layer in encoder.layers):
        projection.register_buffer("table", functional.linear(positions, projection.weight), False)
        projection.__class__ = _TabledPositions
