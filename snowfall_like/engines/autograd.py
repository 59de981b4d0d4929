"""Joins the kernels to autograd, and keeps `torch.compile` out of them."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, but without the second that it takes to import the compiler."""

    disabled: list[Callable[Arguments, Result]] = []  # made once

    @wraps(function)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not disabled and (compiler := sys.modules.get("torch._dynamo")):
            disabled.append(compiler.disable(function))
        return (disabled[0] if disabled else function)(*arguments, **keywords)

    return run


class WithGradient(torch.autograd.Function):
    """Make a kernel's `value` a function of `inputs`; `backward` maps its gradient to theirs."""

    @staticmethod
    def forward(
        ctx: Any,
        value: Tensor,
        backward: Callable[[Tensor], tuple[Tensor | None, ...]],
        *inputs: Tensor | None,
    ) -> Tensor:
        ctx.kernel_backward = backward
        return value.detach()

    @staticmethod
    @uncompiled
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None, None, *ctx.kernel_backward(gradient)
