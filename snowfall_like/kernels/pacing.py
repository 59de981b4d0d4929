"""Reweights a transcript's graph so that the numerator's band works on an untrained model's scores.

On flat scores the forward mass advances at the pace that the weights favour, and not at the pace
that reaches the last token at the last frame. The two directions' bands then miss each other.
Adding `potential[target] - potential[source]` to each arc changes all whole paths alike, so
posteriors stay exact, and the potentials can be chosen to set the pace.
"""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def paced_weights(
    scores: np.ndarray, source: np.ndarray, destination: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """New weights for the arcs and ends of a transcript, and what they add to its total."""
    nodes, arcs = len(weight) - len(source), len(source)
    arc_splits, depth = np.zeros(nodes + 1, np.int64), np.zeros(nodes)
    for arc in range(arcs):
        arc_splits[destination[arc] + 1] = arc + 1
    for i in range(1, nodes):
        depth[i] = depth[source[arc_splits[i]]] + 1
    step = _step_weight(scores[:, 0].mean() - scores[:, 1:].mean(), depth[-1] / len(scores))

    paced, potential = weight.copy(), np.zeros(nodes)
    for i in range(1, nodes):
        # A word's pronunciations are parallel ways on, so their mass counts together.
        first, last, mass = arc_splits[i], arc_splits[i + 1], 0.0
        for arc in range(first, last):
            mass += np.exp(weight[arc] + potential[source[first]] - potential[source[arc]])
        potential[i] = potential[source[first]] + step - np.log(mass)
        for arc in range(first, last):
            paced[arc] += potential[i] - potential[source[arc]]
    for i in range(nodes):
        paced[arcs + i] += potential[-1] - potential[i]
    return paced, potential[-1]


@njit(cache=True, nogil=True)
def _step_weight(blank_lead: float, pace: float) -> float:
    """The log weight of an arc at which an endless chain is passed at `pace` tokens a frame.

    With `z` that weight and `b` the blank's emission over a token's, a frame multiplies (inside,
    after) by [[1 + z, z], [b, b]]. The pace is d log(its larger eigenvalue) / d log z.
    """
    b, low, high = np.exp(blank_lead), -15.0, 15.0
    for _ in range(20):
        middle = (low + high) / 2
        z = np.exp(middle)
        if z / np.sqrt((1 + z + b) ** 2 - 4 * b) < pace:
            low = middle
        else:
            high = middle
    return low
