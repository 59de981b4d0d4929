"""P, the learned bigram over tokens."""

import numpy as np
import torch
from torch import Tensor, nn


class TokenBigram(nn.Module):
    def __init__(self, counts: np.ndarray) -> None:
        """Start from (V, V) pair counts, smoothed towards the unigram so that none is zero."""
        super().__init__()
        unigram = (counts.sum(0) + 1.0) / (counts.sum() + len(counts))
        followers = np.maximum((counts > 0).sum(1, keepdims=True), 1)
        logits = torch.from_numpy(np.log(counts + followers * unigram)).log_softmax(1)
        self.logits = nn.Parameter(logits.float())

    def log_probs(self) -> Tensor:
        """(V, V), from row to column. Row 0 is the start and column 0 the end; rows sum to 1."""
        return self.logits.log_softmax(1)
