"""A finished model's scores in the encoder cache, as a recipe decodes one set several times."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from snowfall_like import __version__
from snowfall_like.models.encoders.frozen import StateCache, key_of

Network = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class KeptScores:
    """`description` is all that decides the scores, besides the weights as they are now."""

    def __init__(self, folder: Path, model: nn.Module, description: str) -> None:
        digest = hashlib.sha1(f"{__version__} {description}".encode(), usedforsecurity=False)
        for tensor in model.state_dict().values():
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        self._cache = StateCache(folder, [f"0-{digest.hexdigest()[:16]}"], [0], writes=True)

    def scores(self, network: Network, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """What `network` gives, on the host. It runs only on the utterances that are new."""
        keys = [key_of(row[:size]) for row, size in zip(inputs, lengths.tolist(), strict=True)]
        stored = (self._cache.read(0, key) for key in keys)
        found = {n: own for n, own in enumerate(stored) if own is not None}
        if new := [n for n in range(len(keys)) if n not in found]:
            since, (log_probs, counts) = time.monotonic(), network(inputs[new], lengths[new])
            for n, row, count in zip(new, log_probs.cpu(), counts.tolist(), strict=True):
                found[n] = row[:count].contiguous()
                self._cache.write(0, keys[n], found[n], since)
        rows = [found[n] for n in range(len(keys))]
        return pad_sequence(rows, batch_first=True), torch.tensor([*map(len, rows)])
