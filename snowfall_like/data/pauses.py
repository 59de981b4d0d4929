"""Where nobody speaks, told from a filterbank's level alone, and margins made of such frames."""

import numpy as np

from snowfall_like.data.front_end import LOG_FLOOR
from snowfall_like.data.prepared import Example

# A pause lies in the lowest fifth of the range between the background's level and loud speech's.
_BACKGROUND_RANK, _SPEECH_RANK, _PAUSE_SHARE = 0.05, 0.95, 0.2
_LEAST_CONTRAST = 1.5  # in nats; with less, speech and background cannot be told apart
# A stop's closure is as quiet as a pause, and a word's weak edges are nearly so.
_CLEARANCE_SECONDS = 0.06
_LEAST_BACKGROUND_FRAMES = 4


def find_pauses(frames: np.ndarray, hop_seconds: float) -> np.ndarray:
    """(T,) bool for (T, bins) log-mel `frames`: those that are surely no part of a word."""
    levels = frames.mean(axis=1, dtype=np.float32)
    heard = np.sort(levels[levels > LOG_FLOOR + 0.01])
    if not len(heard):
        return np.ones(len(frames), bool)
    background, speech = (heard[int(r * len(heard))] for r in (_BACKGROUND_RANK, _SPEECH_RANK))
    if speech - background < _LEAST_CONTRAST:
        return np.zeros(len(frames), bool)
    loud = levels > background + _PAUSE_SHARE * (speech - background)
    reach = round(_CLEARANCE_SECONDS / hop_seconds)
    return np.convolve(loud, np.ones(2 * reach + 1))[reach : reach + len(frames)] == 0


def with_margins(example: Example, most: int, rng: np.random.Generator) -> Example:
    """Each end gains, half of the time, up to `most` frames drawn from the cut's quietest."""
    before, after = (rng.integers(most + 1, size=2) * rng.integers(2, size=2)).tolist()
    if not before + after:
        return example
    frames = example.frames
    count = max(_LEAST_BACKGROUND_FRAMES, int(_BACKGROUND_RANK * len(frames)))
    quietest = np.argsort(frames.mean(axis=1, dtype=np.float32))[:count]
    drawn = rng.choice(quietest, before + after)
    order = np.concatenate([drawn[:before], np.arange(len(frames)), drawn[before:]])
    moved = []
    for supervision in example.supervisions:
        start, end = supervision.start, supervision.start + supervision.length
        start, end = start and start + before, end + before + after * (end >= len(frames))
        moved.append(supervision._replace(start=start, length=end - start))
    return Example(example.cut_id, frames[order], moved)
