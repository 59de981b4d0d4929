"""Moving a module's weights to and from the arrays that are stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath


def to_arrays(tensors: Mapping[str, Tensor], prefix: str = "") -> dict[str, np.ndarray]:
    return {prefix + name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray], prefix: str = "") -> dict[str, Tensor]:
    """The arrays whose names begin with `prefix`, named without it."""
    return {
        name.removeprefix(prefix): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def load_weights(
    module: nn.Module, weights: Mapping[str, Tensor], path: Path, remedy: str, prefix: str = ""
) -> None:
    """`load_state_dict` of the weights whose names begin with `prefix`, after `check_fit`."""
    weights = {name: value for name, value in weights.items() if name.startswith(prefix)}
    check_fit(weights, module.state_dict(prefix=prefix), path, remedy)
    module.load_state_dict({name.removeprefix(prefix): value for name, value in weights.items()})


def check_fit(
    stored: Mapping[str, Any], wanted: Mapping[str, Tensor], path: StrPath, remedy: str
) -> None:
    """Name the first tensor that is missing, spare or of the wrong shape."""
    for name in [*wanted, *stored]:
        if name not in stored:
            problem = f"the tensor {name} is missing"
        elif name not in wanted:
            problem = f"holds the tensor {name}, which the model does not have"
        elif (shape := tuple(stored[name].shape)) != wanted[name].shape:
            problem = (
                f"holds {name} with shape {shape}, where the model has {tuple(wanted[name].shape)}"
            )
        else:
            continue
        raise InputError(f"{problem}; {remedy}", path)
