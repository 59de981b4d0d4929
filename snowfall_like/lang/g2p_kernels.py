"""Compiled loops of the grapheme-to-phone model: alignment by EM, and the beam search.

Entry e of the lexicon has the letters `letters[letter_starts[e]:letter_starts[e + 1]]`, and its
phones likewise. Its alignment lattice has a node (i, j) for i letters and j phones read, and an arc
to (i + 1, j + k) for each k below `span`: letter i says k phones. `arcs` holds the graphone of
every arc of every entry, indexed [i, j, k] within an entry, and -1 where no whole path passes.
"""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def list_arcs(
    letters: np.ndarray,
    letter_starts: np.ndarray,
    phones: np.ndarray,
    phone_starts: np.ndarray,
    span: int,
) -> tuple[np.ndarray, np.ndarray]:
    """`arcs`, and for each graphone a row of its letter, first phone's place and phone count."""
    sizes = np.diff(letter_starts) * (np.diff(phone_starts) + 1) * span
    arcs = np.full(sizes.sum(), -1, np.int32)
    base, alphabet = phones.max() + 2, letters.max() + 1
    ids = {-1: -1}
    examples = [(0, 0, 0)][:0]
    arc = 0
    for entry in range(len(sizes)):
        rows, first = letter_starts[entry + 1] - letter_starts[entry], phone_starts[entry]
        columns = phone_starts[entry + 1] - first
        for i in range(rows):
            letter = letters[letter_starts[entry] + i]
            for j in range(columns + 1):
                code = 0
                for k in range(min(span, columns - j + 1)):
                    if k:
                        code = code * base + phones[first + j + k - 1] + 1
                    if j <= i * (span - 1) and columns - j - k <= (rows - i - 1) * (span - 1):
                        key = code * alphabet + letter
                        if key not in ids:
                            ids[key] = len(examples)
                            examples.append((letter, first + j, k))
                        arcs[arc + k] = ids[key]
                arc += span
    return arcs, np.array(examples)


@njit(cache=True, nogil=True)
def align(
    arcs: np.ndarray, rows: np.ndarray, columns: np.ndarray, span: int, probs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Expected count of each graphone, and each letter's graphone on its entry's best path."""
    counts = np.zeros(len(probs))
    path = np.empty(rows.sum(), np.int32)
    shape = (rows.max() + 1, columns.max() + 1)
    forward, backward, best = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    steps = np.zeros(shape, np.int64)
    first_arc = first_letter = 0
    for entry in range(len(rows)):
        n, m = rows[entry], columns[entry]
        lattice = arcs[first_arc : first_arc + n * (m + 1) * span].reshape(n, m + 1, span)
        for i in range(n + 1):
            for j in range(m + 1):
                forward[i, j] = backward[i, j] = 0.0
                best[i, j] = -1.0
        forward[0, 0] = best[0, 0] = backward[n, m] = 1.0
        for i in range(n):
            for j in range(m + 1):
                for k in range(span):
                    if lattice[i, j, k] >= 0:
                        prob = probs[lattice[i, j, k]]
                        forward[i + 1, j + k] += forward[i, j] * prob
                        if best[i, j] * prob > best[i + 1, j + k]:
                            best[i + 1, j + k], steps[i + 1, j + k] = best[i, j] * prob, k
        scale = 1.0 / max(forward[n, m], 1e-300)
        place = m
        for i in range(n - 1, -1, -1):
            for j in range(m + 1):
                for k in range(span):
                    if lattice[i, j, k] >= 0:
                        onward = probs[lattice[i, j, k]] * backward[i + 1, j + k]
                        backward[i, j] += onward
                        counts[lattice[i, j, k]] += forward[i, j] * onward * scale
            step = steps[i + 1, place]
            place -= step
            path[first_letter + i] = lattice[i, place, step]
        first_arc += lattice.size
        first_letter += n
    return counts, path


@njit(cache=True, nogil=True)
def search(
    ranges: np.ndarray,
    start: int,
    width: int,
    children: np.ndarray,
    labels: np.ndarray,
    log_probs: np.ndarray,
    backoffs: np.ndarray,
    suffixes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `width` label sequences and their scores, best first. Label t is within `ranges[t]`.

    The n-gram model is a tree with root 0. Node s has the nodes `children[s]:children[s + 1]`
    below it, sorted by label, and backs off to `suffixes[s]`.
    """
    states, scores = np.full(1, start, np.int64), np.zeros(1)
    parents = np.zeros((len(ranges), width), np.int64)
    chosen = np.zeros((len(ranges), width), np.int64)
    for t in range(len(ranges)):
        low, choices = ranges[t, 0], ranges[t, 1] - ranges[t, 0]
        targets = np.zeros(len(states) * choices, np.int64)
        totals = np.zeros(len(targets))
        for h in range(len(states)):
            node, score = states[h], scores[h]
            while True:
                end = children[node + 1]
                child = children[node] + np.searchsorted(labels[children[node] : end], low)
                while child < end and labels[child] < low + choices:
                    slot = h * choices + labels[child] - low
                    if targets[slot] == 0:
                        targets[slot], totals[slot] = child, score + log_probs[child]
                    child += 1
                if node == 0:
                    break
                node, score = suffixes[node], score + backoffs[node]
        states, scores = np.zeros(width, np.int64), np.zeros(width)
        alive = 0
        while alive < width:
            slot = totals.argmax()
            if totals[slot] == -np.inf:
                break
            # A node with nothing below it is as good as its suffix, and merges with more paths.
            node = targets[slot]
            while node and children[node] == children[node + 1]:
                node = suffixes[node]
            if t == len(ranges) - 1 or node not in states[:alive]:
                states[alive], scores[alive] = node, totals[slot]
                parents[t, alive], chosen[t, alive] = slot // choices, low + slot % choices
                alive += 1
            totals[slot] = -np.inf
        states, scores = states[:alive], scores[:alive]
    paths = np.empty((len(states), len(ranges)), np.int64)
    for rank in range(len(states)):
        h = rank
        for t in range(len(ranges) - 1, -1, -1):
            paths[rank, t], h = chosen[t, h], parents[t, h]
    return paths, scores
