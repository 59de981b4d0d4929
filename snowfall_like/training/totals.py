"""Sums of a task's figures over a stretch of training, or over the validation set."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from snowfall_like.training.ranks import Ranks
from snowfall_like.training.task import BatchLoss, Task


class Totals:
    def __init__(self, task: Task) -> None:
        # Each metric has its own count, since a term can start or stop within the stretch.
        self._sums = dict.fromkeys(task.metric_names, 0.0)
        self._counts = dict.fromkeys(task.metric_names, 0.0)
        self._tallies = dict.fromkeys((*task.tally_names, "dropped"), 0.0)
        self.seconds = dict.fromkeys(("data", "model", "loss", "optimiser"), 0.0)
        self.dropped: list[str] = []
        self.norms: list[float] = []

    def add(self, loss: BatchLoss) -> None:
        if loss.count > 0:
            for name, value in loss.metrics.items():
                self._sums[name] += value
                self._counts[name] += loss.count
        for name, value in {**loss.tallies, "dropped": len(loss.dropped)}.items():
            self._tallies[name] += value
        self.dropped += loss.dropped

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
