"""Network output on its way to a search, and the checks that a lattice search needs first."""

import logging
from typing import NamedTuple

import torch
from torch import Tensor

from snowfall_like.errors import InputError

logger = logging.getLogger(__name__)

# Far outside any beam, yet small enough for float32 sums over an utterance to keep their order.
LOG_ZERO = -1e4


class ScoredBatch(NamedTuple):
    ids: list[str]
    log_probs: Tensor  # (N, T, V)
    lengths: Tensor  # (N,)
    audio_seconds: float = 0.0  # 0 if not known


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
