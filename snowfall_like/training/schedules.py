"""Learning-rate schedules. Some follow the step count, the others the share of the budget spent."""

import math

from snowfall_like.training.config import OptimizerConfig


class Schedule:
    def __init__(self, config: OptimizerConfig) -> None:
        self.config = config
        self.rate = config.lr * self.factor(1, 0.0)

    def __call__(self, step: int, progress: float = 0.0) -> tuple[float, float]:
        """Move to `step`, counted from 0, and return the old and the new rate."""
        old, self.rate = self.rate, self.config.lr * self.factor(step + 1, min(progress, 1.0))
        return old, self.rate

    def factor(self, count: int, progress: float) -> float:
        """The rate relative to `lr` for the step numbered `count` from 1."""
        raise NotImplementedError


class NoSchedule(Schedule):
    def factor(self, count: int, progress: float) -> float:
        return 1.0


class Warmup(Schedule):
    """The Transformer's schedule, scaled so that its peak is `lr`."""

    def factor(self, count: int, progress: float) -> float:
        peak = self.config.warmup_steps
        return min(count / peak, math.sqrt(peak / count))


class SpecAugBasic(Schedule):
    corners = (500, 20_000, 80_000)

    def factor(self, count: int, progress: float) -> float:
        risen, falling, fallen = self.corners
        if count <= falling:
            return min(count / risen, 1.0)
        return 0.01 ** min((count - falling) / (fallen - falling), 1.0)


class SpecAugDouble(SpecAugBasic):
    corners = (1_000, 40_000, 160_000)


class Linear(Schedule):
    def factor(self, count: int, progress: float) -> float:
        warmup, floor = self.config.warmup_share, self.config.final_lr_scale
        if progress < warmup:
            return progress / warmup
        return floor + (1 - floor) * self.height(1 - progress, 1 - warmup)

    def height(self, left: float, span: float) -> float:
        """From 1 to 0, as the share `left` of the budget falls from `span` to nothing."""
        return left / span if left < span else 1.0


class Cosine(Linear):
    def height(self, left: float, span: float) -> float:
        return math.sin(math.pi / 2 * super().height(left, span)) ** 2


class Hold(Linear):
    def height(self, left: float, span: float) -> float:
        return super().height(left, self.config.decay_share)


SCHEDULES: dict[str, type[Schedule]] = {
    "none": NoSchedule,
    "warmup": Warmup,
    "spec-aug-basic": SpecAugBasic,
    "spec-aug-double": SpecAugDouble,
    "linear": Linear,
    "cosine": Cosine,
    "hold": Hold,
}
