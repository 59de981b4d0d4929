"""Placing the boundaries of words and phones in the sound, near the network's spikes.

A spike says that a token was heard, somewhere within its sound. Between two spikes the boundary is
the mean of a posterior over 10 ms steps. Its prior lies between the spikes. Its evidence is how
fast the spectrum changes there, and how much the frames on each side are like that side's spike.
Beside a pause, a word ends and begins where the level crosses a threshold.

The constants were chosen on half of the speakers of the TIMIT sample.
"""

import numpy as np

from snowfall_like.data.front_end import LOG_FLOOR, Fbank

FILTERBANK = Fbank()
_HOP, _BANDS = FILTERBANK.hop_seconds, 8

# The prior lies this share of the gap before the next spike, and widens with the gap.
_GAP_SHARE, _WIDEST_GAP, _PRIOR_DELAY = 0.7, 0.16, 0.02
_DEVIATION, _DEVIATION_PER_GAP = 0.02, 0.1
_STEPS = np.arange(-10, 11)
_LIKENESS_WEIGHT = 0.2
# Each trained network spikes a little early or late. All boundaries vote on that one shift.
_SHIFTS, _SHIFT_DEVIATION, _SHIFT_WEIGHT = _HOP * np.arange(-4, 5), 0.02, 0.3

# Quiet is the lowest part of the range from background to loud speech, over this many frames.
_QUIET_SHARE, _LEVEL_FRAMES = 0.4, 1000
_PAUSE_SECONDS, _LEAST_QUIET = 0.12, 0.03
_BEFORE_SPIKE, _AFTER_SPIKE = 0.04, 0.02  # a pause may reach so far into a spike beside it
_CLOSURE_SECONDS = 0.2  # quiet that is shorter, with more quiet to come, is within the last word
_REACH_SECONDS = 0.5  # sound further than this from a spike is not its token's
_SPIKE_SHARE = 0.25  # of a word's end, as sounds fade and the threshold alone is unsure


def bands(frames: np.ndarray) -> np.ndarray:
    """(T, 8) log energies from (T, 80) frames of `FILTERBANK`: 6 MB for an hour."""
    powers = np.exp(frames.astype(np.float16).astype(np.float32).clip(max=50))
    return np.log(powers.reshape(len(frames), _BANDS, frames.shape[1] // _BANDS).mean(2)).astype(
        np.float16
    )


def between_spikes(spikes: np.ndarray, sound: np.ndarray, lag: float) -> np.ndarray:
    """The (K - 1,) boundaries between (K, 2) spans of seconds, in (T, 8) `bands`."""

    def at(frames: np.ndarray) -> np.ndarray:
        return sound[frames.clip(0, len(sound) - 1)].astype(np.float32)

    def size(differences: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(differences).mean(-1))

    gaps = (spikes[1:, 0] - spikes[:-1, 1]).clip(0, _WIDEST_GAP)
    expected = spikes[1:, 0] - _GAP_SHARE * gaps - lag + _PRIOR_DELAY
    steps = np.round(expected / _HOP).astype(int)[:, None] + _STEPS
    deviations = _DEVIATION + _DEVIATION_PER_GAP * gaps
    scores = np.sqrt(size(at(steps) + at(steps + 1) - at(steps - 1) - at(steps - 2)) / 2)
    centres = (spikes.mean(1) / _HOP).astype(int)
    own = at(centres[:, None] + np.arange(-1, 2)).mean(1, keepdims=True)
    before = at(steps - 1)
    scores += _LIKENESS_WEIGHT * (size(before - own[1:]) - size(before - own[:-1])).cumsum(1)
    evidence = np.exp(scores - scores.max(1, keepdims=True))

    sums, means = [], []
    for shift in _SHIFTS:
        distances = (steps * _HOP - expected[:, None] - shift) / deviations[:, None]
        weights = evidence * np.exp(-0.5 * np.square(distances))
        sums.append(np.log(weights.sum(1)).sum())
        means.append((weights * steps).sum(1) / weights.sum(1))
    fits = _SHIFT_WEIGHT * np.array(sums) - 0.5 * np.square(_SHIFTS / _SHIFT_DEVIATION)
    return _HOP * np.average(means, axis=0, weights=np.exp(fits - fits.max()))


def around_pauses(
    gaps: np.ndarray, rough: np.ndarray, joins: np.ndarray, sound: np.ndarray
) -> np.ndarray:
    """(W + 1, 2): around and between W words, where one word ends and where the next begins.

    `gaps` has the same from the spikes' own edges, and `rough` as a guess without the sound. Words
    with no pause between them meet at their `joins`, (W - 1,).
    """
    runs, placed = _quiet_runs(sound), rough.copy()
    for n, (first, last) in enumerate(gaps):
        low, high = first - _BEFORE_SPIKE, last + _AFTER_SPIKE
        near = runs[runs[:, 1].searchsorted(low, "right") : runs[:, 0].searchsorted(high)]
        near = near.clip(low, high)
        lengths = (near[:, 1] - near[:, 0]).round(6)  # or the place in the file would decide ties
        if 0 < n < len(gaps) - 1 and lengths.max(initial=0) < _PAUSE_SECONDS:
            placed[n] = joins[n - 1]
        elif (lengths >= _LEAST_QUIET).any():
            long, near = near[lengths >= _CLOSURE_SECONDS], near[lengths >= _LEAST_QUIET]
            end = long[0, 0] if len(long) else near[-1, 0]
            if end - first < _REACH_SECONDS:
                placed[n, 0] = end + _SPIKE_SHARE * (rough[n, 0] - end)
            if last - near[-1, 1] < _REACH_SECONDS:
                placed[n, 1] = near[-1, 1]
    return placed


def _quiet_runs(sound: np.ndarray) -> np.ndarray:
    """(R, 2) seconds. The threshold follows the level, which may change over a long recording."""
    levels = sound.mean(1, dtype=np.float32)
    quiet = np.ones(len(levels), bool)
    for first in range(0, len(levels), step := _LEVEL_FRAMES // 5):
        around = levels[max(first - 2 * step, 0) : first + 3 * step]
        if len(heard := around[around > LOG_FLOOR + 0.01]):
            background, speech = np.percentile(heard, [5, 95])
            threshold = background + _QUIET_SHARE * (speech - background)
            quiet[first : first + step] = levels[first : first + step] < threshold
    return _HOP * np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
