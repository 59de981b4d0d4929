"""The batch that the training loop and the decoders consume, and its supervisions' frames."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import torch


class Supervision(NamedTuple):
    """A transcribed stretch of a cut. `start` and `length` count feature frames."""

    id: str
    speaker: str
    text: str
    start: int
    length: int


class Batch(SimpleNamespace):
    """A task's inputs, by name.

    The loaders give `features` (N, T, dim), `lengths` (N,), `cut_ids` and `supervisions`.
    """

    def to(self, device: torch.device, host_fields: Collection[str] = ()) -> "Batch":
        """Move the tensors but for `host_fields`, in place. The host does not wait for it."""
        for name, value in vars(self).items():
            if isinstance(value, torch.Tensor) and name not in host_fields:
                setattr(self, name, value.to(device, non_blocking=True))
        return self


def select_segments(
    log_probs: torch.Tensor,
    out_lengths: torch.Tensor,
    supervisions: Sequence[Sequence[Supervision]],
    subsampling: int,
) -> tuple[torch.Tensor, torch.Tensor, list[Supervision]]:
    """(N, T, V) and (N,) for cuts to (M, T', V), (M,) and the M supervisions, in the cuts' order.

    Starts and lengths are floor-divided by `subsampling` and kept within the cut's output. Frames
    past a segment's length are padding of no particular value.
    """
    rows, starts, lengths = [], [], []
    for row, (cut, available) in enumerate(zip(supervisions, out_lengths.tolist(), strict=True)):
        for supervision in cut:
            start = min(supervision.start // subsampling, available)
            rows.append(row)
            starts.append(start)
            lengths.append(min(supervision.length // subsampling, available - start))
    flat = [supervision for cut in supervisions for supervision in cut]
    if rows != list(range(len(supervisions))) or any(starts):
        device = log_probs.device
        frames = torch.tensor(starts, dtype=torch.long, device=device)[:, None]
        frames = frames + torch.arange(max(lengths, default=0), device=device)
        cuts = torch.tensor(rows, dtype=torch.long, device=device)[:, None]
        log_probs = log_probs[cuts, frames.clamp(max=log_probs.shape[1] - 1)]
    return log_probs, out_lengths.new_tensor(lengths), flat
