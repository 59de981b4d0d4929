"""Muon: momentum whose update to each weight matrix is made (nearly) orthogonal.

The gradient of a weight matrix is dominated by a few directions. Setting all its singular values
to one lets the other directions learn as fast. The method and the quintic's coefficients are
Keller Jordan's; scaling the update to AdamW's size follows Moonshot AI's variant.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snowfall_like.base.device import has_bfloat16
from snowfall_like.kernels.threads import map_products

_QUINTIC = (3.4445, -4.7750, 2.0315)
# AdamW's updates have about this root mean square, so one lr serves both optimisers.
_UPDATE_RMS = 0.2
# The momentum of a layer without gradient decays until its squares underflow. Its norm is then too
# small, and singular values above one make the quintic overflow. So such an update fades out.
_LEAST_NORM = 1e-12


def orthogonalise(matrices: Tensor, iterations: int) -> Tensor:
    """Bring the singular values of (N, rows, columns) to about 1, keeping the singular vectors.

    Each Newton-Schulz iteration applies an odd quintic to the singular values. It is steep at zero
    and does not converge: values end between about 0.7 and 1.2, which bfloat16 resolves well.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.transpose(1, 2), iterations).transpose(1, 2)
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_min(_LEAST_NORM)
    x = (matrices / norms).to(torch.bfloat16 if has_bfloat16(matrices.device) else torch.float32)
    if x.dtype == torch.float32 and not x.is_cuda:
        # numpy halves the work of a matrix times its own transpose, and is fast on any processor.
        return torch.from_numpy(np.stack(map_products(partial(_iterate, iterations), x.numpy())))
    linear, cubic, quintic = _QUINTIC
    for _ in range(iterations):
        gram = x @ x.transpose(1, 2)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        x = polynomial @ x
    return x


def _iterate(iterations: int, x: np.ndarray) -> np.ndarray:
    linear, cubic, quintic = _QUINTIC
    for _ in range(iterations):
        gram = x @ x.T
        polynomial = gram @ gram.T
        polynomial *= quintic
        polynomial += cubic * gram
        polynomial.flat[:: len(gram) + 1] += linear
        x = polynomial @ x
    return x


def hidden_matrices(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    """The weights that mix channels, without the first and the last: the input and output layers.

    A depthwise convolution, whose second dimension is 1, is not such a matrix.
    """
    return [weight for weight in parameters if weight.dim() > 1 and min(weight.shape[:2]) > 1][1:-1]


class Muon(torch.optim.Optimizer):
    """For hidden matrices only. A convolution's kernel counts as (outputs, inputs × width)."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        momentum: float,
        weight_decay: float,
        iterations: int,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.iterations = iterations

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        # Nesterov's momentum, on all matrices of a shape at once: a GPU pays for each launch.
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[len(weight), weight[0].numel()].append(weight)
            for shape, weights in by_shape.items():
                grads, momenta = [w.grad for w in weights], [self._momentum(w) for w in weights]
                torch._foreach_mul_(momenta, group["momentum"])
                torch._foreach_add_(momenta, grads)
                directions = torch.stack([grad.reshape(shape) for grad in grads])
                torch._foreach_add_(_like(weights, directions), momenta, alpha=group["momentum"])
                # An orthogonal matrix has a root mean square of 1 / √(its longer side).
                size = group["lr"] * _UPDATE_RMS * math.sqrt(max(shape))
                directions.copy_(orthogonalise(directions, self.iterations))
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, _like(weights, directions), alpha=-size)

    def _momentum(self, weight: Tensor) -> Tensor:
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        return self.state[weight]["momentum"]


def _like(weights: list[Tensor], stacked: Tensor) -> list[Tensor]:
    return [matrix.view(weight.shape) for weight, matrix in zip(weights, stacked, strict=True)]
