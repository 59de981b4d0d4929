"""Settings of the training loop: the `optimizer:` and `training:` sections of a config."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt

from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegative, Positive, PositiveInt, Settings, Share

ScheduleName = Literal[
    "none", "warmup", "spec-aug-basic", "spec-aug-double", "linear", "cosine", "hold"
]
DEFAULT_EPOCHS, LOG_STEPS, VALID_STEPS = 20, 50, 1000


_Beta = Annotated[float, Ge(0), Lt(1)]


@dataclass(frozen=True)
class OptimizerConfig(Settings):
    name: str = "AdamW"  # a class of torch.optim, in any case, or muon
    lr: Positive = 1e-3
    encoder_lr: Positive | None = None  # of a pretrained encoder; by default lr, up to 1e-4
    eps: Positive = 1e-8
    weight_decay: NonNegative = 0.01
    betas: tuple[_Beta, _Beta] = (0.9, 0.98)
    momentum: Share = 0.95  # muon, SGD and RMSprop
    muon_iterations: PositiveInt = 5
    schedule: ScheduleName = "hold"
    warmup_steps: PositiveInt = 4000  # the `warmup` schedule
    warmup_share: Share = 0.07  # linear, cosine and hold
    decay_share: Share = 0.5  # hold
    final_lr_scale: Share = 0.0  # where linear, cosine and hold end, relative to lr
    teacher_forcing_start: Share = 1.0
    teacher_forcing_end: Share = 1.0
    teacher_forcing_steps: PositiveInt = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schedule == "hold" and self.warmup_share + self.decay_share > 1:
            raise InputError("warmup_share and decay_share add up to more than 1; lower one")


@dataclass(frozen=True)
class TrainingConfig(Settings):
    # The run ends with the first budget to be spent; with none, after DEFAULT_EPOCHS.
    steps: PositiveInt | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    seed: Annotated[int, Ge(0), Lt(2**31)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bf16", "fp16"] = "auto"
    clip_value: Positive | None = 5.0
    clip_norm: Positive | None = None
    accumulation: PositiveInt = 1  # batches a step, on each rank
    # Unless these are set: every LOG_STEPS and VALID_STEPS, and after each tenth of the run.
    log_steps: PositiveInt | None = None
    valid_steps: PositiveInt | None = None
    checkpoint_steps: PositiveInt = 500
    keep_checkpoints: Annotated[int, Ge(2)] = 3  # one more to fall back on
    average_checkpoints: PositiveInt = 1
    ema_decay: Annotated[float, Gt(0), Le(1)] | None = None
    max_skipped_steps: PositiveInt = 25  # in a row
    loss_scale_steps: PositiveInt = 2000  # fp16: good steps before the loss scale is doubled

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ema_decay is not None and self.average_checkpoints > 1:
            raise InputError("ema_decay and average_checkpoints are both set; choose one")

    @property
    def epoch_budget(self) -> float | None:
        unset = self.steps is None and self.epochs is None and self.minutes is None
        return DEFAULT_EPOCHS if unset else self.epochs
