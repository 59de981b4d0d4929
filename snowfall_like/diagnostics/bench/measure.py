"""The time and the peak memory of one call."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

Result = TypeVar("Result")


def timed(call: Callable[[], Result], device: torch.device) -> tuple[float, Result]:
    wait_for(device)
    start = time.perf_counter()
    result = call()
    wait_for(device)
    return time.perf_counter() - start, result


def peak_bytes(call: Callable[[], object], device: torch.device) -> int | None:
    """How far the call raises the memory in use, or None where the system cannot tell.

    On a CPU that is the resident set, which covers k2, numba and torch alike. Freed memory is first
    handed back, so the call also pays page faults: do not time it.
    """
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):
        return None
    before = _high_water_mark()
    call()
    return _high_water_mark() - before


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
