"""The grid of LM scales and word penalties to try, and the choice among them."""

import logging
from collections.abc import Mapping, Sequence

from snowfall_like.decoding.decode_config import DecodeConfig, SearchConfig, Trial
from snowfall_like.decoding.lattices.lattice import Weights
from snowfall_like.scoring.wer import Score

logger = logging.getLogger(__name__)

# The default grid lies around the present values, so that a second sweep goes on from the first.
SCALE_FACTORS = (0.6, 0.8, 1.0, 1.25, 1.5)
PENALTY_STEPS = (-1.0, 0.0, 1.0)


def plan_trials(
    config: DecodeConfig,
    methods: Sequence[str],
    lm_scales: Sequence[float],
    word_penalties: Sequence[float],
    sweep: bool,
) -> list[Trial]:
    """Each method at each pair of values, nearest to its present ones first, so that they win ties.

    An axis with no values given has the present value, or with `sweep` the default grid.
    """
    trials = []
    for method in methods:
        scale, penalty = config.trial(method).weights
        scales = lm_scales or [round(scale * f, 4) for f in (SCALE_FACTORS if sweep else [1])]
        penalties = word_penalties or [
            round(penalty + s, 4) for s in (PENALTY_STEPS if sweep else [0])
        ]
        grid = sorted({Weights(s, p) for s in scales for p in penalties})
        grid.sort(
            key=lambda point: (abs(point.lm_scale - scale), abs(point.word_penalty - penalty))
        )
        for point in grid:
            SearchConfig(*point)  # validates
        if method == "oracle":  # it ignores scores
            grid = [Weights(scale, penalty)]
        trials += [Trial(method, point) for point in grid]
    return trials


def best_trial(scores: Mapping[Trial, Score]) -> Trial:
    """The first with the fewest errors. Logs the grid, and warns if it may end too early."""
    wers = {trial.weights: total.wer for trial, total in scores.items()}
    scales, penalties = axes = [sorted(set(axis)) for axis in zip(*wers, strict=True)]
    best = min(scores, key=lambda trial: scores[trial].errors)
    logger.info("%s: WER by lm_scale (down) and word_penalty (across)", best.method)
    logger.info("%s", " " * 8 + "".join(f"{penalty:8g}" for penalty in penalties))
    for scale in scales:
        logger.info("%8g%s", scale, "".join(f"{wers[Weights(scale, p)]:8.2f}" for p in penalties))
    for name, value, values in zip(Weights._fields, best.weights, axes, strict=True):
        if len(values) > 2 and value in (values[0], values[-1]):
            message = "%s: the best %s, %g, is at the edge of the grid; sweep again around it"
            logger.warning(message, best.method, name, value)
    return best
