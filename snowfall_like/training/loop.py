"""The one training loop.

A step's result depends on the weights, the optimiser's state and its place in the run, and on
nothing else: batches are a function of (seed, epoch, position) and torch's generator is seeded from
(seed, step, rank). So a run that resumes from any checkpoint repeats the unbroken run exactly.
"""

import dataclasses
import logging
import math
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import torch

from snowfall_like.base.device import choose_device, choose_precision, tuned_process
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import exclusive
from snowfall_like.base.textio import StrPath
from snowfall_like.data.batch import Batch
from snowfall_like.models.tensors import load_weights
from snowfall_like.training import run_folder
from snowfall_like.training.batches import BatchSource
from snowfall_like.training.checkpoints import (
    Checkpoint,
    Checkpoints,
    MovingAverage,
    RunState,
    mean_of_checkpoints,
)
from snowfall_like.training.config import LOG_STEPS, VALID_STEPS, OptimizerConfig, TrainingConfig
from snowfall_like.training.gradients import Gradients
from snowfall_like.training.monitor import Clock, Monitor, Totals
from snowfall_like.training.optimizer import Optimizer
from snowfall_like.training.ranks import Ranks, deferred_signals, join_ranks
from snowfall_like.training.task import Task

logger = logging.getLogger(__name__)


def train(
    task: Task,
    batches: BatchSource,
    folder: StrPath,
    optimizer: OptimizerConfig,
    config: TrainingConfig,
) -> dict[str, float]:
    """Train `task` in `folder`, or carry on with the run that is there, and save its product.

    Returns the final weights' validation figures. The caller seeds torch with `config.seed` before
    it builds the task. On SIGTERM or Ctrl-C this saves a checkpoint and raises SystemExit.
    """
    device = choose_device(config.device)
    with ExitStack() as stack:
        stack.enter_context(tuned_process())
        ranks = stack.enter_context(join_ranks(device))
        if ranks.is_first:
            stack.enter_context(exclusive(folder))
        clock = stack.enter_context(Clock(task).running())
        run = _Run(task, batches, Path(folder), optimizer, config, ranks)
        if run.monitor:
            stack.enter_context(closing(run.monitor))
        with deferred_signals() as signals:
            run.train(signals, clock)
        return run.finish()


class _Run:
    def __init__(
        self,
        task: Task,
        source: BatchSource,
        folder: Path,
        optimizer: OptimizerConfig,
        config: TrainingConfig,
        ranks: Ranks,
    ) -> None:
        self.task, self.source, self.folder = task, source, folder
        self.config, self.ranks = config, ranks
        self.precision = choose_precision(config.precision, ranks.device)
        self.checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS, config)
        checkpoint = self._find_checkpoint(optimizer)
        if checkpoint is None:
            task.start()
        else:
            path = self.checkpoints.path(checkpoint.state.step)
            task.expect(checkpoint.weights)
            load_weights(task, checkpoint.weights, path, "choose another --out")
        task.to(ranks.device).rehearse(ranks.device)
        self.optimizer = Optimizer(
            task.named_parameters(), optimizer, task.undecayed(), task.pretrained()
        )
        self.optimizer.load_state_dict(checkpoint.optimizer if checkpoint else {})
        self.gradients = Gradients(task, config, ranks, self.precision)
        self.average = None
        if config.ema_decay is not None:
            stored = checkpoint.average if checkpoint else {}
            self.average = MovingAverage(task, config.ema_decay, stored)
        self.state = checkpoint.state if checkpoint else RunState()
        self.saved_step = self.state.step
        self._announce()
        self.totals = Totals(task)
        self.named: set[str] = set()
        self.skipped: list[bool] = []  # the steps skipped in a row: had each any loss at all?
        self.epoch_batches = source.epoch_batches(ranks.world_size)
        self._open_epoch()
        finished = self.progress >= 1
        self.monitor = Monitor(folder, self.state.step, finished) if ranks.is_first else None

    def _find_checkpoint(self, optimizer: OptimizerConfig) -> Checkpoint | None:
        checkpoint = None
        if self.ranks.is_first:
            identity = {**self.task.identity(), **self.source.identity()}
            identity["optimizer.name"] = optimizer.name.lower()
            resuming = bool(self.checkpoints.steps())
            run_folder.claim(self.folder, identity, self.task.outputs, resuming)
            checkpoint = self.checkpoints.newest()
        (step,) = self.ranks.max([checkpoint.state.step if checkpoint else 0])
        return self.checkpoints.load(int(step)) if step and checkpoint is None else checkpoint

    def _announce(self) -> None:
        settings = {
            **self.task.settings(),
            **self.source.settings(),
            "optimizer": dataclasses.asdict(self.optimizer.config),
            "training": dataclasses.asdict(self.config),
            "ranks": self.ranks.world_size,
        }
        size = sum(weight.numel() for weight in self.optimizer.parameters)
        precision = str(self.precision).removeprefix("torch.")
        self._say(f"training {size:,} parameters on {self.ranks.device} in {precision}")
        self._say(f"optimiser: {self.optimizer}")
        if self.state.step:
            self._say(f"resuming from step {self.state.step}")
            for change in run_folder.changes(self.state.settings, settings):
                self._say(f"changed setting applies from here: {change}")
        self.state.settings = settings
        if self.precision != torch.float16:
            self.state.loss_scale = 1.0

    @property
    def progress(self) -> float:
        """The share of the budget that is spent; with several budgets, the largest share."""
        config, state, shares = self.config, self.state, []
        if config.steps is not None:
            shares.append(state.step / config.steps)
        if config.minutes is not None:
            shares.append(state.seconds / (60 * config.minutes))
        if config.epoch_budget is not None:
            within = min(state.position / max(self.epoch_batches, 1), 1.0)
            shares.append((state.epoch + within) / config.epoch_budget)
        return min(max(shares), 1.0)

    def train(self, signals: list[int], clock: Clock) -> None:
        config, state = self.config, self.state
        origin = None
        first_seconds, first_progress = state.seconds, self.progress
        self.task.train()
        tenths = self._tenths()
        while self.progress < 1:
            batches = self._next_batches()
            if origin is None:  # only now have the loader's workers started
                self.totals, origin = Totals(self.task), clock.now() - state.seconds
            self._step(batches)
            is_tenth, tenths = self._tenths() > tenths, self._tenths()
            if self._is_due(config.valid_steps, VALID_STEPS, is_tenth) and self.progress < 1:
                self._validate(signals)
            # Ranks must agree on the clock and on stopping, or one would wait for another for good.
            # The slowest clock counts: the others ran on while their ranks waited for it.
            behind, stop = self.ranks.max([origin - clock.now(), max(signals or [0])])
            state.seconds = max(state.seconds, -behind)
            progress = self.progress
            if self.monitor:
                pace = (state.seconds - first_seconds) / max(progress - first_progress, 1e-9)
                self.monitor.advance(state.step, progress, pace * (1 - progress))
            last = stop > 0 or progress >= 1
            if last or self._is_due(config.log_steps, LOG_STEPS, is_tenth):
                extra = {"lr": self.optimizer.lr, "epoch": state.epoch + 1}
                self._report("train", self.totals.figures(self.ranks) | extra)
                self.totals = Totals(self.task)
            if last or state.step % config.checkpoint_steps == 0:
                self._save()
            if stop:
                self._say(f"stopped and saved at step {state.step}; the same command carries on")
                self.ranks.sum([0])  # torchrun ends every rank as soon as one has left
                raise SystemExit(128 + int(stop))

    def _tenths(self) -> int:
        return math.floor(round(10 * self.progress, 9))

    def _is_due(self, every: int | None, usual: int, is_tenth: bool) -> bool:
        return self.state.step % (every or usual) == 0 or (every is None and is_tenth)

    def finish(self) -> dict[str, float]:
        if self.ranks.is_first:
            if self.average is not None:
                self.task.load_state_dict(self.task.state_dict() | self.average.weights)
            elif self.config.average_checkpoints > 1:
                self.task.load_state_dict(mean_of_checkpoints(self.checkpoints))
            self.task.eval()
            self.task.save(self.folder)
        self.ranks.copy_from_first(self.task.state_dict().values())
        figures = self._validate([])
        self.task.eval()
        return figures

    def _open_epoch(self) -> None:
        self.batches: Iterator[Batch] = self.source.training(
            self.ranks.device,
            seed=self.config.seed,
            epoch=self.state.epoch,
            skip=self.state.position,
            rank=self.ranks.rank,
            world_size=self.ranks.world_size,
        )

    def _next_batches(self) -> list[Batch]:
        """This rank's batches for a step. It may have none, so long as another rank has some."""
        with self.totals.timing("data"):
            while True:
                batches = list(islice(self.batches, self.config.accumulation))
                if self.ranks.max([len(batches)])[0]:
                    return [self._on_device(batch) for batch in batches]
                if self.state.position == 0:
                    raise InputError("the training set gives no batch; check it and `data:`")
                self.state.epoch, self.state.position = self.state.epoch + 1, 0
                self._open_epoch()

    def _on_device(self, batch: Batch) -> Batch:
        batch.device_prep_keys = [
            key for key in batch.device_prep_keys if key not in self.task.host_fields
        ]
        return batch.to(self.ranks.device, non_blocking=True)

    def _step(self, batches: list[Batch]) -> None:
        state, progress = self.state, self.progress
        with self.totals.timing("optimiser"):
            self._seed(f"step {state.step}")
            self.task.teacher_forcing = self.optimizer.pre_step(state.step, progress)
            statistics = [(value, value.clone()) for value in self._running_statistics()]
        count, norm = self.gradients.compute(batches, progress, state.loss_scale, self.totals)
        self._name_dropped(self.totals)
        state.step += 1
        state.position += self.config.accumulation
        with self.totals.timing("optimiser"):
            if math.isfinite(norm):
                self.optimizer.step()
                if self.average is not None:
                    self.average.update(state.step)
                self.totals.norms.append(norm)
                self.skipped.clear()
            else:
                # What spoilt the gradient has probably spoilt the norms' running statistics too.
                for value, before in statistics:
                    value.copy_(before)
                self._skip(had_loss=count > 0)
            if self.precision == torch.float16 and count > 0:
                self._adapt_loss_scale(overflowed=not math.isfinite(norm))

    def _running_statistics(self) -> list[torch.Tensor]:
        return [value for name, value in self.task.named_buffers() if "running_" in name]

    def _adapt_loss_scale(self, overflowed: bool) -> None:
        # The loss is a sum over thousands of frames, so a scale of 1 is already a large one.
        self.state.good_steps += 1
        if overflowed or self.state.good_steps >= self.config.loss_scale_steps:
            self.state.loss_scale *= 0.5 if overflowed else 2.0
            self.state.good_steps = 0

    def _skip(self, had_loss: bool) -> None:
        self.skipped.append(had_loss)
        cause = "the gradient is not finite" if had_loss else "every utterance was dropped"
        self._say(f"step {self.state.step} is skipped: {cause}", logging.WARNING)
        if len(self.skipped) < self.config.max_skipped_steps:
            return
        if any(self.skipped):
            named = self.task.named_parameters()
            spoilt = [n for n, p in named if p.grad is not None and not p.grad.isfinite().all()]
            cause = "gradients were not finite" + (f", last in {spoilt[-1]}" if spoilt else "")
        else:
            cause = (
                "every utterance was dropped, so either the transcripts have more tokens than the "
                "model has output frames (subsample less) or its output is not finite"
            )
        raise InputError(
            f"stopped at step {self.state.step} after {len(self.skipped)} skipped steps in a row: "
            f"{cause}. Lower optimizer.lr (the rate is now {self.optimizer.lr:.3g}), set "
            "training.clip_norm or training.precision=float32, and check the features; "
            f"the same command then carries on from step {self.saved_step}",
            self.folder,
        )

    def _validate(self, signals: list[int]) -> dict[str, float]:
        self.ranks.copy_from_first(self._running_statistics())
        self._seed("validation")
        totals = Totals(self.task)
        self.task.eval()
        with torch.no_grad():
            for batch in self.source.validation(
                self.ranks.device, rank=self.ranks.rank, world_size=self.ranks.world_size
            ):
                if signals:
                    break
                totals.add(
                    [self.gradients.objective.evaluate(self._on_device(batch), self.progress)]
                )
        self.task.train()
        self._name_dropped(totals)
        figures = totals.figures(self.ranks)
        if not self.ranks.max([len(signals)])[0]:
            self._report("valid", figures)
        return figures

    def _save(self) -> None:
        self.saved_step = self.state.step
        if self.ranks.is_first:
            average = self.average.weights if self.average else {}
            weights, moments = self.task.state_dict(), self.optimizer.state_dict()
            self.checkpoints.save(Checkpoint(self.state, weights, moments, average))

    def _seed(self, occasion: str) -> None:
        seed = zlib.crc32(f"{self.config.seed} {occasion} {self.ranks.rank}".encode())
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _name_dropped(self, totals: Totals) -> None:
        """Each is named once, as an utterance that is too short is dropped in every epoch."""
        if names := [name for name in totals.dropped if name not in self.named]:
            self.named.update(names)
            logger.warning("dropped (too short, or no finite loss): %s", " ".join(names))
        totals.dropped.clear()

    def _report(self, split: str, figures: dict[str, float]) -> None:
        if self.monitor:
            self.monitor.report(split, self.state.step, self.state.seconds / 60, figures)

    def _say(self, message: str, level: int = logging.INFO) -> None:
        if self.ranks.is_first:
            logger.log(level, "%s", message)
