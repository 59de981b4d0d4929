"""Moving a module's weights to and from the arrays that are stored."""

import re
from collections.abc import Iterable, Mapping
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


def read_pickle(path: StrPath, admitted: Iterable[Any] = ()) -> Any:
    """What `torch.save` wrote, if it holds only tensors, containers and `admitted` classes."""
    if torch.__version__ < "2.6":  # torch's own string, which compares as a version
        message = f"is a pickle, which torch {torch.__version__} cannot read safely"
        raise InputError(f"{message}; convert it with torch 2.6 or later", path)
    try:
        with torch.serialization.safe_globals(list(admitted)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError("no such file; check the path", path) from None
    except Exception as error:  # a damaged pickle can raise nearly any type
        # torch's own message is not passed on, as it advises turning `weights_only` off.
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            message = f"holds {named[1]}, which is not a tensor or a setting. Nothing was run"
            raise InputError(f"{message}; ask for a checkpoint without it", path) from None
        raise InputError(
            "is not a whole torch checkpoint, or has the format of torch 1.5 and before, which "
            "cannot be read safely; fetch it again or, if you trust it, load it and save it anew",
            path,
        ) from None


def adopt_weights(
    module: nn.Module, weights: Mapping[str, Tensor], path: Path, remedy: str
) -> None:
    """`load_weights` without a copy, so that a large model's weights stay in their mapped file."""
    own = module.state_dict(keep_vars=True)
    check_fit(weights, own, path, remedy)
    for name, tensor in own.items():
        tensor.data = weights[name].to(tensor.dtype).contiguous()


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
