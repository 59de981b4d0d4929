"""Where a recording's level jumps, as it does between clips joined from different sources.

The level is read from the peaks of speech alone, so a pause is never taken for a quiet clip. A
Viterbi search gives each peak a level. It pays the distance in dB between the two, and a fixed
price for each change of level.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A peak is the loudest frame this near to it, and stands this far above some frame on each side.
_NEAR_SECONDS, _PROMINENCE_DB, _SIDE_SECONDS = 0.12, 5.0, 0.5
_GRID_DB = 2.0
# A breath or a click costs less than a change, however faint it is.
_MOST_BELOW_DB, _CHANGE_DB = 15.0, 32.0
# A cut lies where the frames this near are all within so much of the quietest between two peaks.
_GAP_SECONDS, _FLOOR_DB = 0.04, 3.0
# A voice that drops leaves the noise floor where it was. Then the jump must be this much larger.
_OVER_ONE_FLOOR, _FLOOR_SHARE = 1.4, 0.05


def level_jumps(powers: np.ndarray, frame_seconds: float, least_db: float) -> list[int]:
    """The frames at which to cut (T,) `powers`, for each jump of `least_db` or more."""
    decibels = 10 * np.log10(powers.clip(1e-12, 1e12))
    near, side, reach = (
        round(s / frame_seconds) for s in (_NEAR_SECONDS, _SIDE_SECONDS, _GAP_SECONDS)
    )

    def around(before: int, after: int) -> np.ndarray:
        return sliding_window_view(np.pad(decibels, (before, after), "edge"), before + 1 + after)

    valleys = np.maximum(around(side, 0).min(1), around(0, side).min(1))
    highest = decibels == around(near, near).max(1)
    peaks = np.flatnonzero(highest & (decibels > valleys + _PROMINENCE_DB))
    if len(peaks) < 2:
        return []
    heights = decibels[peaks]
    levels = np.arange(heights.min(), heights.max() + _GRID_DB, _GRID_DB)
    costs = np.abs(np.maximum(heights[:, None] - levels, -_MOST_BELOW_DB))
    for before, row in pairwise(costs):
        row += np.minimum(before, before.min() + _CHANGE_DB)

    level, jumps, loudest = costs[-1].argmin(), {}, around(reach, reach).max(1)
    for index in reversed(range(len(peaks) - 1)):
        if costs[index, level] > costs[index].min() + _CHANGE_DB:
            later, level = level, costs[index].argmin()
            # The loud clip keeps its noise, in which the quiet one would hear speech.
            loud = peaks[heights > levels[min(level, later)] - _MOST_BELOW_DB]
            first = loud[loud <= peaks[index]].max(initial=peaks[0])
            gap = np.arange(first, loud[loud > peaks[index]].min(initial=peaks[-1]))
            floor = gap[loudest[gap] <= loudest[gap].min() + _FLOOR_DB]
            cut = floor[0] - reach if later < level else floor[-1] + reach + 1
            jumps[int(np.clip(cut, gap[0] + 1, gap[-1] + 1))] = abs(levels[later] - levels[level])
    cuts = sorted(jumps)
    floors = [np.quantile(part, _FLOOR_SHARE) for part in np.split(decibels, cuts)]
    return [
        cut
        for cut, moved in zip(cuts, np.abs(np.diff(floors)), strict=True)
        if jumps[cut] >= least_db * (1 if moved > 2 * _FLOOR_DB else _OVER_ONE_FLOOR)
    ]
