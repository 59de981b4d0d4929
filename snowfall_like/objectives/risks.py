"""The built-in risks. docs/objective.md derives them. `reach` is the tolerance, in frames."""

from collections.abc import Callable

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from snowfall_like.engines.paths import Labels, Paths

# From the reference's paths and the competitors' to one value an utterance.
Risk = Callable[[Paths, Paths], Tensor]


def posterior_distance(reference: Paths, competitors: Paths, labels: Labels, reach: int) -> Tensor:
    """L1 distance between the posteriors, after averaging over the tolerated frames."""
    sparse = [getattr(paths, "sparse_posteriors", None) for paths in (reference, competitors)]
    if sparse[0] and sparse[1] and reach == 0:
        # Entries for one cell must be merged before the absolute value is taken.
        cells = (sparse[1](labels) - sparse[0](labels)).coalesce()
        distances = cells.values().abs()
        return distances.new_zeros(len(cells)).index_add(0, cells.indices()[0], distances)
    difference = competitors.posteriors(labels) - reference.posteriors(labels)
    return _sum(_window_sums(difference, reach).abs()) / (2 * reach + 1)


def frame_errors(reference: Paths, competitors: Paths, reach: int) -> Tensor:
    """sMBR: the expected number of frames whose token the reference does not read there."""
    right = reference.occupancy()
    if reach:
        # A blank near a reference blank could be a deleted token, so blanks get no tolerance.
        right = torch.cat([right[..., :1], _nearby(right, reach)[..., 1:]], dim=2)
    return _sum(competitors.posteriors("tokens") * (1 - right))


def token_errors(reference: Paths, competitors: Paths, reach: int) -> Tensor:
    """MPE: the expected number of tokens that begin in only one of the two."""
    onsets = reference.posteriors("onsets").detach()[..., 1:]
    # A match takes back the error of the reference token that it stands for.
    costs = 1 - 2 * _nearby(onsets, reach)
    return _sum(onsets) + _sum(competitors.posteriors("onsets")[..., 1:] * costs)


def word_errors(
    reference: Paths,
    competitors: Paths,
    count: int,
    sentence_totals: Callable[[list[int], list[list[int]]], Tensor],
) -> Tensor:
    """MWER: the word errors of an n-best list, weighted by its renormalised probabilities.

    `sentence_totals(utterances, sentences)` gives their logarithms.
    """
    lists = competitors.nbest(count)
    owners = [n for n, sentences in enumerate(lists) for _ in sentences]
    if not owners:
        return competitors.totals
    totals = sentence_totals(owners, [words for sentences in lists for words in sentences])
    groups = zip(reference.nbest(1), lists, totals.split(list(map(len, lists))), strict=True)
    values = []
    for spoken, sentences, scores in groups:
        wanted = [word for words in spoken for word in words]
        errors = [Levenshtein.distance(wanted, words) for words in sentences]
        values.append((scores.softmax(0) * scores.new_tensor(errors)).sum())
    return torch.stack(values)


def _sum(values: Tensor) -> Tensor:
    return values.flatten(1).sum(1).double()


def _window_sums(values: Tensor, reach: int) -> Tensor:
    """(N, T + 2 * reach, V) sums of all windows that touch a frame: padding changes none."""
    if reach == 0:
        return values
    width, frames = 2 * reach, values.shape[1]
    padded = torch.nn.functional.pad(values, (0, 0, width, width))
    return sum(
        (padded[:, k : k + frames + width] for k in range(1, width + 1)),
        padded[:, : frames + width],
    )


def _nearby(reference: Tensor, reach: int) -> Tensor:
    """How surely the reference has each label within the tolerance of each frame."""
    if reach == 0:
        return reference
    return _window_sums(reference, reach)[:, reach:-reach].clamp(max=1)
