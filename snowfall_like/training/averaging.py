"""Two ways to final weights that are better than the last step's: a mean and a moving average."""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.training.checkpoints import Checkpoints

logger = logging.getLogger(__name__)


def mean_of_checkpoints(checkpoints: Checkpoints) -> dict[str, Tensor]:
    """Floating-point tensors are averaged, running statistics included; counters are the newest."""
    *earlier, newest = checkpoints.averaged_steps()
    weights, used = checkpoints.load(newest).weights, [newest]
    sums = {name: value.double() for name, value in weights.items() if value.is_floating_point()}
    for step in earlier:
        try:
            others = checkpoints.load(step).weights
        except InputError as error:
            logger.warning("%s. It is left out of the average", error)
            continue
        used.append(step)
        for name, total in sums.items():
            total += others[name]
    logger.info("averaged the weights of steps %s", ", ".join(map(str, sorted(used))))
    return weights | {name: (sums[name] / len(used)).to(weights[name].dtype) for name in sums}


class MovingAverage:
    """An exponential moving average of a module's trained parameters and running statistics."""

    def __init__(self, module: nn.Module, decay: float, stored: Mapping[str, Tensor]) -> None:
        self._module, self._decay = module, decay
        self.weights = {
            name: stored.get(name, value).detach().to(value.device, copy=True)
            for name, value in self._current().items()
        }

    @torch.no_grad()
    def update(self, step: int) -> None:
        # The memory starts short, or the random initial weights would linger in a short run.
        decay = min(self._decay, (1 + step) / (10 + step))
        for name, value in self._current().items():
            self.weights[name].lerp_(value, 1 - decay)

    def _current(self) -> dict[str, Tensor]:
        return {
            name: value
            for name, value in self._module.state_dict(keep_vars=True).items()
            if value.is_floating_point()
            and (value.requires_grad or not isinstance(value, nn.Parameter))
        }
