"""Learning-rate schedules. Some follow the step count, the others the share of the budget spent."""

import math

from snowfall_like.training.config import OptimizerConfig

# The steps at which the rate has risen, starts to fall, and has fallen to a hundredth.
_SPEC_AUG = {"spec-aug-basic": (500, 20_000, 80_000), "spec-aug-double": (1_000, 40_000, 160_000)}


class Schedule:
    def __init__(self, config: OptimizerConfig) -> None:
        self.config = config
        self.rate = config.lr * self._factor(1, 0.0)

    def __call__(self, step: int, progress: float = 0.0) -> tuple[float, float]:
        """Move to `step`, counted from 0, and return the old and the new rate."""
        old, self.rate = self.rate, self.config.lr * self._factor(step + 1, min(progress, 1.0))
        return old, self.rate

    def _factor(self, count: int, progress: float) -> float:
        """The rate relative to `lr` for the step numbered `count` from 1."""
        config, name = self.config, self.config.schedule
        if name == "none":
            return 1.0
        if name == "warmup":  # the Transformer's, scaled so that its peak is `lr`
            return min(count / config.warmup_steps, math.sqrt(config.warmup_steps / count))
        if name in _SPEC_AUG:
            risen, falling, fallen = _SPEC_AUG[name]
            if count <= falling:
                return min(count / risen, 1.0)
            return 0.01 ** min((count - falling) / (fallen - falling), 1.0)
        if progress < config.warmup_share:
            return progress / config.warmup_share
        left, span = 1 - progress, config.decay_share if name == "hold" else 1 - config.warmup_share
        height = left / span if left < span else 1.0
        if name == "cosine":
            height = math.sin(math.pi / 2 * height) ** 2
        return config.final_lr_scale + (1 - config.final_lr_scale) * height
