"""Moving a module's weights to and from the arrays that are stored."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError


def to_arrays(tensors: Mapping[str, Tensor], prefix: str = "") -> dict[str, np.ndarray]:
    return {prefix + name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray], prefix: str = "") -> dict[str, Tensor]:
    """The arrays whose names begin with `prefix`, named without it."""
    return {
        name.removeprefix(prefix): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], path: Path, remedy: str) -> None:
    """`load_state_dict`, with an error that names the first tensor that does not fit."""
    expected = module.state_dict()
    for name in [*expected, *weights]:
        if name not in weights:
            problem = f"lacks the tensor {name!r}"
        elif name not in expected:
            problem = f"holds the tensor {name!r}, which the model does not have"
        elif weights[name].shape != expected[name].shape:
            stored, wanted = tuple(weights[name].shape), tuple(expected[name].shape)
            problem = f"holds {name!r} with shape {stored}, where the model has {wanted}"
        else:
            continue
        raise InputError(f"{problem}; {remedy}", path)
    module.load_state_dict(weights)
