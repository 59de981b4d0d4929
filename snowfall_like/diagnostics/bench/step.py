"""Whole steps of the training loop: their time, the loss's share, and how busy the device is."""

import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snowfall_like.base.device import choose_device, tuned_process
from snowfall_like.data.batch import Batch
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.diagnostics.bench.measure import wait_for
from snowfall_like.lang.lang_dir import LangDir
from snowfall_like.objectives.competitors import PrunedLm
from snowfall_like.recognition.model_folder import StoredModel
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.training import loop
from snowfall_like.training.acoustic import TrainConfig, build_task
from snowfall_like.training.acoustic_task import AcousticTask
from snowfall_like.training.batches import PreparedBatches
from snowfall_like.training.config import TrainingConfig

# The weights must stay as they are, since a step's time depends on how sure the model is.
_LR = 1e-7
_PROFILED_STEPS = 4


def step_rows(run: Path, steps: int, device: str) -> list[dict[str, Any]]:
    """The last phase of each of a recipe's runs of `train`, on its final model."""
    train, stored = PreparedSet(run / "data" / "train"), StoredModel.read(run / "exp")
    rows = []
    for path in filter(Path.exists, (run / "base.yaml", run / "train.yaml")):
        config = last_phase(TrainConfig.read(path), device)
        with tuned_process():
            task = build_task(config, train, LangDir(run / "lang"), stored)
            figures = time_steps(task, train, config, steps)
        rows.append({"config": path.name, "loss": _describe(task), **figures})
    return rows


def _describe(task: AcousticTask) -> str:
    config, grammar = task.criterion.config, task.criterion.compiler.grammar
    if not config.mbr_weight:
        return "MMI"
    if config.competitor_graph != "decoding":
        return "MMI + MBR"
    source = "the decoder's LM" if isinstance(grammar, PrunedLm) else "a unigram"
    return f"MMI + MBR, competitors from {source}, beam {config.search_beam:g}"


def step_table(rows: list[dict[str, Any]]) -> str:
    cells = [
        [
            *(row[name] for name in ("config", "loss")),
            *(f"{1e3 * row[name]:.0f}" for name in ("seconds", "cpu_seconds")),
            f"{row['loss_share']:.0%}",
        ]
        for row in rows
    ]
    return markdown_table(["A whole step of", "Loss", "ms", "CPU ms", "The loss's share"], cells)


def last_phase(config: TrainConfig, device: Any) -> TrainConfig:
    """Every term from the first step on, with one batch a step."""
    return replace(
        config,
        objective=replace(config.objective, ctc_warmup=0, mbr_start=0, mbr_ramp=0),
        optimizer=replace(config.optimizer, lr=_LR),
        training=TrainingConfig(device=device, precision=config.training.precision),
    )


def time_steps(
    task: AcousticTask, train: PreparedSet, config: TrainConfig, steps: int
) -> dict[str, float]:
    """Means over `steps` steps, after as many to warm up. On a GPU a few more are profiled."""
    device, figures = choose_device(config.training.device), dict[str, float]()
    watcher = _watch(task.model, device, steps, figures)

    class Watched(PreparedBatches):
        def training(self, device: torch.device, **place: Any) -> Iterator[Batch]:
            for batch in super().training(device, **place):
                next(watcher, None)
                yield batch

        def validation(self, device: torch.device, **place: Any) -> Iterator[Batch]:
            return iter(())

    total = 2 * steps + _PROFILED_STEPS * (device.type == "cuda") + 1
    with tempfile.TemporaryDirectory() as folder:
        batches = Watched(train, train, config.data, task.model.front_end, task.prepare)
        loop.train(task, batches, folder, config.optimizer, replace(config.training, steps=total))
    return figures


def _watch(
    model: nn.Module, device: torch.device, steps: int, figures: dict[str, float]
) -> Iterator[object]:
    """Fills `figures`. Each value that it yields lets one step run."""
    yield from range(steps)
    # The loss's time is that from the network's output to the gradient that comes back to it.
    marks: list[_Mark] = []

    def mark_output(module: nn.Module, inputs: object, outputs: tuple[Tensor, Tensor]) -> None:
        marks.append(_Mark(device))
        outputs[0].register_hook(lambda _: marks.append(_Mark(device)))

    with model.register_forward_hook(mark_output):
        wait_for(device)
        start, cpu_start = time.perf_counter(), time.process_time()
        yield from range(steps)
        wait_for(device)
    figures["seconds"] = seconds = (time.perf_counter() - start) / steps
    figures["cpu_seconds"] = (time.process_time() - cpu_start) / steps
    in_loss = sum(a.seconds_until(b) for a, b in zip(marks[::2], marks[1::2], strict=True))
    figures["loss_share"] = in_loss / steps / seconds
    if device.type == "cuda":
        # Profiling slows the host, so the kernels' time is set against the steps above.
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            yield from range(_PROFILED_STEPS)
            wait_for(device)
        figures["busy_share"] = busy_share(profile.events(), _PROFILED_STEPS * seconds)


def busy_share(events: Iterable[Any], seconds: float) -> float:
    """The share of `seconds` in which one of the profiler's `events` ran on the GPU."""
    ranges = [e.time_range for e in events if e.device_type == torch.autograd.DeviceType.CUDA]
    return covered([(each.start, each.end) for each in ranges]) / 1e6 / seconds


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of their union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total


class _Mark:
    """The moment at which the device gets this far. The host does not wait for it."""

    def __init__(self, device: torch.device) -> None:
        self._time = time.perf_counter()
        self._event = torch.cuda.Event(enable_timing=True) if device.type == "cuda" else None
        if self._event is not None:
            self._event.record()

    def seconds_until(self, later: "_Mark") -> float:
        if self._event is None or later._event is None:
            return later._time - self._time
        return self._event.elapsed_time(later._event) / 1e3
