"""What all kernels share: how they are compiled and launched, and how much memory they may take."""

import inspect
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

LAUNCHES: Counter[str] = Counter()  # by kernel, for `gpu-check`
# So little is taken without asking what is free, which costs as much time as several launches.
_SMALL_BYTES = 2**28


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, with one compiled variant whatever the sizes and the tensors' alignment."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=names)


def launch(compiled: Any, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
    """The first of the kernel's `arguments` is a tensor."""
    LAUNCHES[compiled.__name__] += 1
    _start(compiled, grid, threads, arguments)


def _start(compiled: Any, grid: tuple[int, ...], threads: int, arguments: tuple[Any, ...]) -> None:
    first: Tensor = arguments[0]
    # Triton launches on the current GPU, wherever its arguments are.
    with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
        # A product fused into a sum across threads rounds differently in each of them, and they
        # would then write unequal copies of that sum to one place.
        compiled[grid](*arguments, num_warps=threads // 32, enable_fp_fusion=False)


def how_many_fit(count: int, bytes_each: int, device: torch.device) -> int:
    """At least one, and at most `count`. They take half of what the card has free."""
    if count * bytes_each <= _SMALL_BYTES or device.type != "cuda":
        return count
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return max(1, min(count, free // 2 // bytes_each))
