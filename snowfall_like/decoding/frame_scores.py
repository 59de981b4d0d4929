"""Network output on its way to a search, and the checks that a lattice search needs first."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.errors import InputError

logger = logging.getLogger(__name__)

# Far outside any beam, yet small enough for float32 sums over an utterance to keep their order.
LOG_ZERO = -1e4
_BATCH_CELLS = 2**21
_BATCH_UTTERANCES = 32


class ScoredBatch(NamedTuple):
    ids: list[str]
    log_probs: Tensor  # (N, T, V)
    lengths: Tensor  # (N,)
    audio_seconds: float = 0.0  # 0 if not known


class Scored(NamedTuple):
    id: str
    log_probs: Tensor  # (T, V)
    audio_seconds: float = 0.0


def search_batches(utterances: Iterable[Scored]) -> Iterator[ScoredBatch]:
    """Batches with work for every thread. The longest come first, so that none waits at the end."""
    pending: list[Scored] = []
    for utterance in utterances:
        pending.append(utterance)
        cells = len(pending) * max(each.log_probs.numel() for each in pending)
        if cells >= _BATCH_CELLS or len(pending) == _BATCH_UTTERANCES:
            yield _padded(pending)
            pending = []
    if pending:
        yield _padded(pending)


def _padded(utterances: list[Scored]) -> ScoredBatch:
    ids, rows, seconds = zip(*sorted(utterances, key=lambda u: -len(u.log_probs)), strict=True)
    lengths = torch.tensor([len(frames) for frames in rows])
    return ScoredBatch(list(ids), pad_sequence(list(rows), True), lengths, sum(seconds))


def checked_scores(log_probs: Tensor, lengths: Tensor, num_tokens: int) -> tuple[Tensor, list[int]]:
    """Finite float32 (N, T, V) scores, and the lengths. k2 aborts the process on anything else."""
    sizes = [int(length) for length in lengths]
    if log_probs.ndim != 3 or len(log_probs) != len(sizes):
        shape = tuple(log_probs.shape)
        raise InputError(f"log_probs must be ({len(sizes)}, frames, tokens), not {shape}")
    if log_probs.shape[2] != num_tokens:
        raise InputError(
            f"the scores have {log_probs.shape[2]} tokens and the graph has {num_tokens}; "
            "use the lang folder that was made for this model"
        )
    for size in sizes:
        if not 0 <= size <= log_probs.shape[1]:
            raise InputError(f"a length is {size}, and log_probs has {log_probs.shape[1]} frames")
    scores = log_probs.detach().float()
    broken = sum(
        not (row[:size] < torch.inf).all() for row, size in zip(scores, sizes, strict=True)
    )
    if broken:
        logger.warning(
            "the scores of %d utterance(s) hold NaN or infinity, read here as impossible tokens",
            broken,
        )
    return scores.nan_to_num(LOG_ZERO, LOG_ZERO, LOG_ZERO).contiguous(), sizes
