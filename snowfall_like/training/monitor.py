"""A run's figures, and where it shows them: the log, a bar, metrics.jsonl and TensorBoard."""

import json
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch
from numba.core import event as numba_events
from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tqdm import tqdm

from snowfall_like.base.storage import write_text, writing
from snowfall_like.training.ranks import Ranks
from snowfall_like.training.run_folder import EVENTS, METRICS
from snowfall_like.training.task import BatchLoss, Figure, Task

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Monitor:
    def __init__(self, folder: Path, step: int, finished: bool) -> None:
        """Forget what is about to be measured again: steps after `step`, or the last validation."""
        self._metrics = folder / METRICS
        old = self._metrics.read_text(errors="replace") if self._metrics.exists() else ""
        kept = (line for line in old.splitlines() if _place(line) <= (step, not finished))
        write_text(self._metrics, "".join(f"{line}\n" for line in kept))
        # SummaryWriter writes from a thread, and blocks for good once a full disk has killed it.
        (folder / EVENTS).mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}"
        self._events = RecordWriter(str(folder.resolve() / EVENTS / name))
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        layout = "training {percentage:3.0f}%|{bar}| {desc}"
        self._bar = tqdm(total=1.0, bar_format=layout, disable=None, leave=False)
        self._left = ""

    def advance(self, step: int, progress: float, seconds_left: float) -> None:
        self._left = f"{progress:.0%} done, {tqdm.format_interval(seconds_left)} left"
        self._bar.set_description_str(f"step {step}, {self._left}", refresh=False)
        self._bar.update(progress - self._bar.n)

    def report(self, split: str, step: int, minutes: float, figures: Mapping[str, float]) -> None:
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        record = {"format_version": FORMAT_VERSION, "step": step, "split": split}
        with writing(self._metrics), self._metrics.open("a") as file:
            file.write(json.dumps({**record, "minutes": round(minutes, 4), **finite}) + "\n")
        values = [Summary.Value(tag=f"{split}/{n}", simple_value=v) for n, v in finite.items()]
        self._write_event(step=step, summary=Summary(value=values))
        line = f"step {step} {split}: {_describe(figures)}"
        with tqdm.external_write_mode():
            logger.info("%s", f"{line} | {self._left}" if split == "train" else line)

    def close(self) -> None:
        self._bar.close()
        self._events.close()

    def _write_event(self, **fields: object) -> None:
        with writing(self._metrics.with_name(EVENTS)):
            self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._events.flush()


def _describe(figures: Mapping[str, float]) -> str:
    numbers, shares = [], []
    for name, value in figures.items():
        if name.endswith("_share"):
            shares.append(f"{name.removesuffix('_share')} {value:.0%}")
        else:
            numbers.append(f"{name} {value}" if isinstance(value, int) else f"{name} {value:.4g}")
    return ", ".join(numbers) + (f" | time in {', '.join(shares)}" if shares else "")


def _place(line: str) -> tuple[float, bool]:
    """A record's step and whether it is a validation. A line that a kill cut short comes last."""
    try:
        record = json.loads(line)
        return float(record["step"]), record["split"] == "valid"
    except (ValueError, KeyError, TypeError):
        return math.inf, True


class Clock(numba_events.TimingListener):
    """The time that counts against a budget.

    It stands still while numba compiles a kernel, and while `task` fills a cache.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._task, self._announced = task, False

    def now(self) -> float:
        compiling = self.duration if self.done else 0.0
        return time.monotonic() - compiling - self._task.unbudgeted_seconds

    @contextmanager
    def running(self) -> Iterator["Clock"]:
        with numba_events.install_listener("numba:compile", self):
            yield self

    def on_start(self, event: numba_events.Event) -> None:
        super().on_start(event)
        if not self._announced:
            self._announced = True
            logger.info(
                "compiling kernels for this CPU: about a minute, once, and outside the budget"
            )


def _read(figures: Sequence[Figure]) -> Iterator[float]:
    """Every number in `figures`, in order."""
    tensors = [
        torch.as_tensor(figure, dtype=torch.float64).detach().flatten() for figure in figures
    ]
    remote = [tensor for tensor in tensors if tensor.is_cuda]
    copied = iter(torch.cat(remote).tolist() if remote else ())
    for tensor in tensors:
        yield from islice(copied, len(tensor)) if tensor.is_cuda else tensor.tolist()


class Totals:
    """Sums of a task's figures over a stretch of training, or over the validation set."""

    def __init__(self, task: Task) -> None:
        # Each metric has its own count, since a term can start or stop within the stretch.
        self._sums = dict.fromkeys(task.metric_names, 0.0)
        self._counts = dict.fromkeys(task.metric_names, 0.0)
        self._tallies = dict.fromkeys((*task.tally_names, "dropped"), 0.0)
        self.seconds = dict.fromkeys(("data", "model", "loss", "optimiser"), 0.0)
        self.dropped: list[str] = []
        self.norms: list[float] = []

    def add(self, losses: Sequence[BatchLoss], extra: Figure = 0.0) -> tuple[float, float]:
        """Returns the sum of their counts, and `extra`. All is read from the device in one copy."""
        figures: list[Figure] = [extra]
        for loss in losses:
            figures += [loss.count, *loss.metrics.values(), *loss.tallies.values()]
            figures += [] if loss.kept is None else [loss.kept]
        numbers = _read(figures)
        extra, total = next(numbers), 0.0
        for loss in losses:
            count = next(numbers)
            for name, value in zip(loss.metrics, numbers, strict=False):
                if count > 0:
                    self._sums[name] += value
                    self._counts[name] += count
            for name in loss.tallies:
                self._tallies[name] += next(numbers)
            dropped = [name for name in loss.ids if not next(numbers)]
            self._tallies["dropped"] += len(dropped)
            self.dropped += dropped
            total += count
        return total, extra

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[part] += time.perf_counter() - start

    def figures(self, ranks: Ranks) -> dict[str, float]:
        """Means and tallies over all ranks, each of which must call this. Times are this rank's."""
        tables = (self._sums, self._counts, self._tallies)
        joined = iter(ranks.sum([value for table in tables for value in table.values()]))
        sums, counts, tallies = ({name: next(joined) for name in table} for table in tables)
        figures = {name: sums[name] / count for name, count in counts.items() if count > 0}
        figures |= {name: round(value) for name, value in tallies.items()}
        if self.norms:
            figures["grad_norm"] = sum(self.norms) / len(self.norms)
        if spent := sum(self.seconds.values()):
            figures |= {f"{part}_share": value / spent for part, value in self.seconds.items()}
        return figures
