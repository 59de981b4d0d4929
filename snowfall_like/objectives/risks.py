"""The risk terms, each giving one value an utterance. docs/objective.md derives them."""

from collections.abc import Sequence

import torch
from kaldialign import edit_distance
from torch import Tensor


def posterior_distance(reference: Tensor, hypothesis: Tensor, tolerance: int) -> Tensor:
    """L1 distance between (N, T, V) posteriors, after averaging over the tolerated frames."""
    difference = hypothesis - reference
    if difference.is_sparse and tolerance == 0:
        # Entries for one cell must be merged before the absolute value is taken.
        cells = difference.coalesce()
        distances = cells.values().abs()
        return distances.new_zeros(len(cells)).index_add(0, cells.indices()[0], distances)
    smoothed = _window_sums(_dense(difference), tolerance)
    return _sum(smoothed.abs()) / (2 * tolerance + 1)


def frame_errors(reference: Tensor, hypothesis: Tensor, tolerance: int) -> Tensor:
    """sMBR: the expected number of frames whose token the reference does not read there.

    Both are (N, T, V) posteriors by token. The reference is a constant.
    """
    accuracy = _nearby(reference, tolerance)
    # A blank near a reference blank could be a deleted token, so blanks get no tolerance.
    accuracy = torch.cat([reference[..., :1], accuracy[..., 1:]], dim=2) if tolerance else accuracy
    return _sum(_dense(hypothesis) * (1 - accuracy))


def token_errors(reference: Tensor, hypothesis: Tensor, tolerance: int) -> Tensor:
    """MPE: the expected number of tokens that begin in only one of the two, within a tolerance.

    Both are (N, T, V) posteriors by onset. The reference is a constant.
    """
    onsets = _dense(reference).detach()[..., 1:]
    # A match takes back the error of the reference token that it stands for.
    return _sum(onsets) + _sum(_dense(hypothesis)[..., 1:] * (1 - 2 * _nearby(onsets, tolerance)))


def word_errors(reference: list[int], hypotheses: Sequence[list[int]], scores: Tensor) -> Tensor:
    """MWER: the word errors of an n-best list, weighted by its renormalised log `scores`."""
    wanted = [str(word) for word in reference]
    errors = [
        edit_distance(wanted, [str(word) for word in words])["total"] if wanted else len(words)
        for words in hypotheses
    ]
    return (scores.softmax(0) * scores.new_tensor(errors)).sum()


def _dense(posteriors: Tensor) -> Tensor:
    return posteriors.coalesce().to_dense() if posteriors.is_sparse else posteriors


def _sum(values: Tensor) -> Tensor:
    return values.flatten(1).sum(1).double()


def _window_sums(values: Tensor, tolerance: int) -> Tensor:
    """(N, T + 2 * tolerance, V) sums of all windows that touch a frame: padding changes none."""
    if tolerance == 0:
        return values
    width, frames = 2 * tolerance, values.shape[1]
    padded = torch.nn.functional.pad(values, (0, 0, width, width))
    return sum(
        (padded[:, k : k + frames + width] for k in range(1, width + 1)),
        padded[:, : frames + width],
    )


def _nearby(reference: Tensor, tolerance: int) -> Tensor:
    """How surely the reference has each label within the tolerance of each frame."""
    if tolerance == 0:
        return reference
    return _window_sums(reference, tolerance)[:, tolerance:-tolerance].clamp(max=1)
