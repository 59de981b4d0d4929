"""Settings of the training loop: the `optimizer:` and `training:` sections of a config."""

import math
from dataclasses import dataclass
from typing import Literal

from snowfall_like.base.errors import InputError

ScheduleName = Literal[
    "none", "warmup", "spec-aug-basic", "spec-aug-double", "linear", "cosine", "hold"
]
DEFAULT_EPOCHS = 20


def check_range(config: object, names: str, low: float, high: float = math.inf) -> None:
    """Refuse any of the space-separated fields `names` that is set and outside [low, high]."""
    for name in names.split():
        value = getattr(config, name)
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise InputError(f"{name} must be {allowed}, not {value}")


def _check_positive(config: object, names: str) -> None:
    for name in names.split():
        value = getattr(config, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0, not {value}")


@dataclass(frozen=True)
class OptimizerConfig:
    name: str = "AdamW"  # a class of torch.optim, in any case, or muon
    lr: float = 1e-3
    eps: float = 1e-8
    weight_decay: float = 0.01
    betas: tuple[float, ...] = (0.9, 0.98)
    momentum: float = 0.95  # muon, SGD and RMSprop
    muon_iterations: int = 5
    schedule: ScheduleName = "hold"
    warmup_steps: int = 4000  # the `warmup` schedule
    warmup_share: float = 0.07  # linear, cosine and hold
    decay_share: float = 0.5  # hold
    final_lr_scale: float = 0.0  # where linear, cosine and hold end, relative to lr
    teacher_forcing_start: float = 1.0
    teacher_forcing_end: float = 1.0
    teacher_forcing_steps: int = 1

    def __post_init__(self) -> None:
        _check_positive(self, "lr eps muon_iterations warmup_steps teacher_forcing_steps")
        check_range(self, "weight_decay", 0)
        check_range(self, "momentum warmup_share decay_share final_lr_scale", 0, 1)
        check_range(self, "teacher_forcing_start teacher_forcing_end", 0, 1)
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise InputError(f"betas must be two numbers from 0 to below 1, not {self.betas}")
        if self.schedule == "hold" and self.warmup_share + self.decay_share > 1:
            raise InputError("warmup_share and decay_share add up to more than 1; lower one")


@dataclass(frozen=True)
class TrainingConfig:
    # The run ends with the first budget to be spent; with none, after DEFAULT_EPOCHS.
    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    seed: int = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bf16", "fp16"] = "auto"
    clip_value: float | None = 5.0
    clip_norm: float | None = None
    accumulation: int = 1  # batches a step, on each rank
    log_steps: int = 50
    valid_steps: int = 1000
    checkpoint_steps: int = 500
    keep_checkpoints: int = 3
    average_checkpoints: int = 1
    ema_decay: float | None = None
    max_skipped_steps: int = 25  # in a row
    loss_scale_steps: int = 2000  # fp16: good steps before the loss scale is doubled

    def __post_init__(self) -> None:
        _check_positive(self, "steps epochs minutes clip_value clip_norm accumulation log_steps")
        _check_positive(self, "valid_steps checkpoint_steps average_checkpoints ema_decay")
        _check_positive(self, "max_skipped_steps loss_scale_steps")
        check_range(self, "seed", 0, 2**31 - 1)
        check_range(self, "ema_decay", 0, 1)
        # With a single checkpoint there would be nothing to fall back on.
        check_range(self, "keep_checkpoints", 2)
        if self.ema_decay is not None and self.average_checkpoints > 1:
            raise InputError("ema_decay and average_checkpoints are both set; choose one")

    @property
    def epoch_budget(self) -> float | None:
        unset = self.steps is None and self.epochs is None and self.minutes is None
        return DEFAULT_EPOCHS if unset else self.epochs
