"""Choosing the device and the precision, and setting the process up for fast steps."""

import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch

from snowfall_like.base.errors import InputError, suggest

logger = logging.getLogger(__name__)

_DEVICES = ("auto", "cpu", "cuda")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str = "auto") -> torch.device:
    """The device called `name`. Under torchrun, `cuda` is the GPU of this process's local rank."""
    if name not in _DEVICES:
        raise InputError(f"unknown device {name!r}; {suggest(name, _DEVICES)}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device; choose cpu, or run `snowfall-like doctor`")
    if index >= count:
        raise InputError(f"local rank {index} has no GPU; start at most {count} processes here")
    device = torch.device("cuda", index)
    try:
        # A torch with no code for this GPU reports it as available, and fails at its first kernel.
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        problem = f"torch {torch.__version__} cannot use the GPU ({cause})"
        if name == "cuda" or "LOCAL_RANK" in os.environ:  # ranks must not choose differently
            raise InputError(f"{problem}; choose cpu, or run `snowfall-like doctor`") from None
        logger.warning("%s, so this runs on the CPU; `snowfall-like doctor` has the cure", problem)
        return torch.device("cpu")
    return device


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor.to(device)`, but the host does not wait for the work that a GPU has queued."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return False
    return torch.backends.mkldnn.is_available() and bool(flags & {"avx512_bf16", "amx_bf16"})


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """The type that the network's products are computed in. Weights and losses stay float32."""
    if name == "auto":
        fallback = torch.float16 if device.type == "cuda" else torch.float32
        return torch.bfloat16 if has_bfloat16(device) else fallback
    if name == "fp16" and device.type != "cuda":
        raise InputError("training.precision fp16 needs a GPU; choose auto, bf16 or float32")
    if name == "bf16" and not has_bfloat16(device):
        if device.type == "cuda":
            raise InputError("this GPU has no bfloat16; set training.precision to auto or fp16")
        logger.warning("this CPU has no bfloat16 instructions, so float32 would be faster")
    return {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[name]


@contextmanager
def tuned_process() -> Iterator[None]:
    """Remove two costs that a CPU pays on every step.

    Denormal numbers, which decayed moments and saturated gradients are full of, take a slow path
    through the processor. And glibc hands large freed blocks back to the system, so that each step
    would fault its activations in again page by page; that setting lasts until the process ends.

    A thread takes the first setting from the one that starts it, so enter this before torch has
    done any work in parallel.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
    # numpy works these out once, and warns if its denormals are being flushed at the time.
    for kind in (np.float32, np.float64):
        np.finfo(kind)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
