"""The grid of LM scales and word penalties to try, how it grows, and the choice within it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from snowfall_like.decoding.lattices.lattice import Weights
from snowfall_like.scoring.wer import Score

logger = logging.getLogger(__name__)

# The default grid lies around the present values, so that a second sweep goes on from the first.
SCALE_FACTORS, PENALTY_STEPS = (0.6, 0.8, 1.0, 1.25, 1.5), (-1.0, 0.0, 1.0)
# A grid grows by these steps, and no further than these bounds.
_SCALE_GROWTH, _PENALTY_GROWTH = 1.2, 1.0
_BOUNDS = (0.05, 8.0), (-12.0, 12.0)


@dataclass(frozen=True)
class Grid:
    """An axis with no values has the present value, or with `sweep` the default ones around it."""

    lm_scales: Sequence[float] = ()
    word_penalties: Sequence[float] = ()
    sweep: bool = False

    @property
    def has_choice(self) -> bool:
        return self.sweep or len({*self.lm_scales}) > 1 or len({*self.word_penalties}) > 1

    def points(self, present: Weights) -> list[Weights]:
        scales, penalties = [present.lm_scale], [present.word_penalty]
        if self.sweep:
            scales = [round(present.lm_scale * factor, 4) for factor in SCALE_FACTORS]
            penalties = [round(present.word_penalty + step, 4) for step in PENALTY_STEPS]
        pairs = product(self.lm_scales or scales, self.word_penalties or penalties)
        return sorted({Weights(*pair) for pair in pairs})


def search_grid(
    method: str,
    points: list[Weights],
    present: Weights,
    evaluate: Callable[[list[Weights]], Mapping[Weights, Score]],
) -> tuple[Weights, dict[Weights, Score]]:
    """The best weights, and the score of every point tried. Logs those as a table.

    An axis of three or more values grows while its first or last is better than all the others.
    """
    scores: dict[Weights, Score] = {}
    while points:
        scores |= evaluate(points)
        fewest = min(score.errors for score in scores.values())
        tied = sorted(point for point, score in scores.items() if score.errors == fewest)
        axes = [sorted(set(axis)) for axis in zip(*scores, strict=True)]
        wider = [_widened(axis, {point[n] for point in tied}, n) for n, axis in enumerate(axes)]
        points = [Weights(*pair) for pair in product(*wider) if pair not in scores]
    # A small set ties on many points, and one in their middle is the safest on other speech.
    places = np.array([[*map(list.index, axes, point)] for point in tied])
    distances = np.square(places - places.mean(0)).sum(1).round(6)
    _, _, best = min(
        (distance, tuple(np.abs(np.subtract(point, present))), point)
        for distance, point in zip(distances, tied, strict=True)
    )
    logger.info("%s: WER by lm_scale (down) and word_penalty (across)", method)
    logger.info("%s", " " * 8 + "".join(f"{penalty:8g}" for penalty in axes[1]))
    for scale in axes[0]:
        logger.info(
            "%8g%s", scale, "".join(f"{scores[Weights(scale, p)].wer:8.2f}" for p in axes[1])
        )
    for n, (name, axis) in enumerate(zip(Weights._fields, axes, strict=True)):
        if axis[2:] and {point[n] for point in tied} in ({axis[0]}, {axis[-1]}):
            message = "%s: the best %s, %g, is as far as a sweep goes; check the model and the LM"
            logger.warning(message, method, name, best[n])
    return best, scores


def _widened(axis: list[float], best: set[float], number: int) -> list[float]:
    """Axis 0 is the scale's and 1 the penalty's. `best` are the values with the fewest errors."""
    if len(axis) < 3 or best not in ({axis[0]}, {axis[-1]}):
        return axis
    (edge,), (least, most) = best, _BOUNDS[number]
    sign = 1 if edge == axis[-1] else -1
    value = round(edge + sign * _PENALTY_GROWTH if number else edge * _SCALE_GROWTH**sign, 2)
    return sorted({*axis, value}) if least <= value <= most else axis
