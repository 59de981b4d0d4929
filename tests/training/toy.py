"""A small regression task for testing the loop, and a script that runs it in a process of its own.

python -m tests.training.toy JSON_LIST_OF_RUNS
"""

import json
import os
import resource
import signal
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from snowfall_like.data.batch import Batch
from snowfall_like.training.config import OptimizerConfig, TrainingConfig
from snowfall_like.training.loop import train
from snowfall_like.training.task import BatchLoss, Task

ROOT = Path(__file__).resolve().parents[2]


class ToyTask(Task):
    """`late` joins half-way, as P does. Rows whose target is 99 are dropped."""

    metric_names = ("error",)
    tally_names = ("rows",)
    outputs = ("toy.safetensors",)

    def __init__(self, noisy=True, width=8, on_step=None, gain=1.0):
        super().__init__()
        torch.manual_seed(0)
        middle = [nn.BatchNorm1d(width), nn.Dropout(0.2)] if noisy else []
        layers = nn.Linear(4, width), *middle, nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        self.network = nn.Sequential(*layers, nn.Linear(width, 1))
        self.late = nn.Parameter(torch.zeros(1))
        self.width, self.on_step, self.gain = width, on_step, gain
        self.progresses, self.starts = [], 0

    def forward(self, batch, progress):
        if self.training:
            self.progresses.append(progress)
            if self.on_step:
                self.on_step(len(self.progresses), batch)
        output = self.network(batch.x)[:, 0] + (self.late if progress >= 0.5 else 0)
        kept = batch.y != 99
        total, count = self.gain * ((output - batch.y) * kept).square().sum(), kept.sum()
        return BatchLoss(
            total, count, {"error": total}, {"rows": count}, batch.ids, kept, 0, output
        )

    def start(self):
        self.starts += 1

    def identity(self):
        return {"model": {"width": self.width}}

    def save(self, folder):
        save_file(
            {name: value.cpu() for name, value in self.state_dict().items()},
            folder / "toy.safetensors",
        )


def rows(numbers):
    """A batch of the numbered examples. Negative ones will be dropped."""
    x = torch.tensor(numbers)[:, None].mul(torch.tensor([1.0, 2.3, 3.7, 5.1])).sin()
    y = torch.where(torch.tensor(numbers) < 0, torch.tensor(99.0), x[:, 0] - 2 * x[:, 1] + 1)
    return Batch.from_fields(x=x, y=y, ids=[f"row{number}" for number in numbers])


class ToyBatches:
    """`plan[rank]` lists that rank's batches. By default: five an epoch, new in every epoch."""

    def __init__(self, plan=None):
        self.plan = plan

    def training(self, device, *, seed, epoch, skip, rank, world_size):
        first = 100 * epoch + seed
        default = [list(range(first + 10 * i, first + 11 * i + 4)) for i in range(5)]
        return map(rows, (self.plan[rank] if self.plan else default)[skip:])

    def validation(self, device, *, rank, world_size):
        return map(rows, [[900, 901], [902, 903, 904], [905, 906]][rank::world_size])

    def epoch_batches(self, world_size):
        return max(map(len, self.plan)) if self.plan else 5

    def identity(self):
        return {}

    def settings(self):
        return {}


def run(folder, task=None, plan=None, optimizer=(), **training):
    task = task or ToyTask()
    optimizer = OptimizerConfig(**{"lr": 0.02, **dict(optimizer)})
    plain = {"device": "cpu", "precision": "float32", "log_steps": 50, "valid_steps": 1000}
    config = TrainingConfig(**plain | training)
    train(task, ToyBatches(plan), folder, optimizer, config)
    return task


def product(folder):
    return load_file(Path(folder) / "toy.safetensors")


def metrics(folder, split):
    records = map(json.loads, (Path(folder) / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["split"] == split]


def fill_disk():
    """From now on this process can write no file past a size that a checkpoint exceeds."""
    sys.dont_write_bytecode = True  # Python would keep a cached module that was cut short
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))


def main(folder, options):
    fault, at = options.pop("fault", (None, 0))

    def on_step(count, batch):
        if count == at and fault == "disk":
            fill_disk()
        elif count == at and os.environ.get("RANK", "1") == "1":
            os.kill(os.getpid(), getattr(signal, fault))

    run(folder, ToyTask(options.pop("noisy", True), on_step=on_step), **options)


if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")  # once for all the runs
    for job in json.loads(sys.argv[1]):
        main(job.pop("folder"), job)
