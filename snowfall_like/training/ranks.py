"""The processes that torchrun started, or this one alone: what they share, and how they stop."""

import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# A gloo thread that frees a tensor needs the GIL, and the group's destructor waits for that thread
# while holding it. So the last tensors are kept until the group has gone.
_RECENT: deque[Tensor] = deque(maxlen=8)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    # Python numbers are exchanged on a CUDA stream of their own, behind none of the step's work.
    stream: Any = None

    @property
    def is_first(self) -> bool:
        """The first rank alone writes files and logs."""
        return self.rank == 0

    def sum(self, values: Sequence[float]) -> list[float]:
        return self._reduce(values, "SUM")

    def max(self, values: Sequence[float]) -> list[float]:
        return self._reduce(values, "MAX")

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        if self.world_size > 1:
            for tensor in tensors:
                _RECENT.append(tensor)
                dist.broadcast(tensor, 0)

    def _reduce(self, values: Sequence[float], operation: str) -> list[float]:
        if self.world_size == 1:
            return list(values)
        with nullcontext() if self.stream is None else torch.cuda.stream(self.stream):
            tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
            _RECENT.append(tensor)
            dist.all_reduce(tensor, getattr(dist.ReduceOp, operation))
            return tensor.tolist()


def _this_rank(device: torch.device) -> Ranks:
    if device.type != "cuda":
        return Ranks(device, dist.get_rank(), dist.get_world_size())
    # torchrun leaves each process one thread, and the risk's search needs this rank's cores.
    if torch.get_num_threads() == 1 and (here := int(os.environ.get("LOCAL_WORLD_SIZE", "1"))) > 1:
        torch.set_num_threads(max(len(os.sched_getaffinity(0)) // here, 1))
    return Ranks(device, dist.get_rank(), dist.get_world_size(), torch.cuda.Stream(device))


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the process group that torchrun's environment describes, if there is one."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if dist.is_available() and dist.is_initialized():
        yield _this_rank(device)
    elif int(os.environ.get("WORLD_SIZE", "1")) > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        yield _this_rank(device)
        # Not after an error: leaving in good order could wait for ranks that are mid-step.
        dist.barrier()
        dist.destroy_process_group()
    else:
        yield Ranks(device)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects the numbers of the signals that arrive.

    A second signal does not force the exit: under torchrun one Ctrl-C can reach a rank twice.
    """
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main_thread else ())
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
