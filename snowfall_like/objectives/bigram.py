"""P, the learned bigram over tokens."""

import numpy as np
import torch
from torch import Tensor, nn


def smoothed(counts: np.ndarray) -> np.ndarray:
    """Log-probabilities from (V, V) pair counts, moved towards the unigram so that none is zero."""
    unigram = (counts.sum(0) + 1.0) / (counts.sum() + len(counts))
    followers = np.maximum((counts > 0).sum(1, keepdims=True), 1)
    weights = counts + followers * unigram
    return np.log(weights / weights.sum(1, keepdims=True))


class TokenBigram(nn.Module):
    def __init__(self, log_probs: np.ndarray) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.from_numpy(log_probs).float())

    def log_probs(self) -> Tensor:
        """(V, V), from row to column. Row 0 is the start and column 0 the end; rows sum to 1."""
        return self.logits.log_softmax(1)
