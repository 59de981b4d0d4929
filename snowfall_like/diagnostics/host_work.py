"""What a loss on a GPU asks of the host: time, torch operations, launches and waits.

Without a GPU, the counts come from torch's `meta` device, whose tensors hold no numbers, and are
those of a GPU. That device is slow, so the time is taken on two frames of CPU tensors, with the
kernels left out. It lacks the driver's part of each operation and launch.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from snowfall_like.diagnostics.bench.measure import wait_for
from snowfall_like.diagnostics.bench.workload import LossBatch

# For each batch, a call of the loss and its backward pass. Getting the next call is not measured.
Calls = Callable[[Sequence[LossBatch], torch.device], Iterator[Callable[[], None]]]

_META, _FRAMES = torch.device("meta"), 2
# To finish one of these, the host needs a value from the device, or uploads without a pin.
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_ctc_loss", "_ctc_loss_backward"}


class HostWork(NamedTuple):
    """Of one call. Views and the backward pass count as operations too."""

    seconds: float
    operations: int
    launches: int  # of Triton's kernels
    waits: int


def host_work(calls: Calls, batches: Sequence[LossBatch], device: torch.device) -> HostWork:
    """`batches` are on the CPU. The time is the median over them."""
    if device.type == "cuda":
        return HostWork(_seconds(calls, batches, device), *_counts(calls, batches, device))
    short = [
        LossBatch(scores[:, :_FRAMES].clone(), lengths.clamp(max=_FRAMES), texts)
        for scores, lengths, texts in batches
    ]
    with (
        patch("snowfall_like.engines.intersect._on_gpu", lambda _: "triton"),
        patch("snowfall_like.kernels.gpu.launch._start", lambda *_: None),
    ):
        return HostWork(_seconds(calls, short, device), *_counts(calls, batches, _META))


def _seconds(calls: Calls, batches: Sequence[LossBatch], device: torch.device) -> float:
    times, clock = [], time.thread_time if device.type == "cpu" else time.perf_counter
    for call in calls(batches, device):
        wait_for(device)
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


def _counts(calls: Calls, batches: Sequence[LossBatch], device: torch.device) -> tuple[int, ...]:
    """Of the second call, as the first also lays out the denominator."""
    from snowfall_like.kernels.gpu.launch import LAUNCHES

    for call in islice(calls(batches, device), 2):
        launched = LAUNCHES.total()
        with _Operations() as seen, _reported_waits(device) as reported:
            call()
    return seen.count, LAUNCHES.total() - launched, seen.waits + len(reported)


@contextmanager
def _reported_waits(device: torch.device) -> Iterator[list[warnings.WarningMessage]]:
    """CUDA's own warnings about them."""
    if device.type != "cuda":
        yield []
        return
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", ".*called a synchronizing")
            yield caught
    finally:
        torch.cuda.set_sync_debug_mode("default")


class _Operations(TorchDispatchMode):
    """Counts all operations, and on the meta device those where the host would wait for a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.count, self.waits = 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        source, target = getattr(args[0], "device", None) if args else None, kwargs.get("device")
        is_move = name == "_to_copy" and target not in (None, source)
        # Before an upload to a real GPU come `is_pinned` and `_pin_memory`.
        self.count += 3 if is_move and target == _META else 1
        if source == _META and (is_move or name in _WAITING):
            self.waits += 1
            args = [torch.zeros_like(a, device="cpu") if torch.is_tensor(a) else a for a in args]
        return func(*args, **kwargs)
