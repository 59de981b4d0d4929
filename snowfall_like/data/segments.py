"""From the network's output for cuts to one sequence for each supervision."""

from collections.abc import Sequence

import torch
from torch import Tensor

from snowfall_like.data.batch import Supervision


def select_segments(
    log_probs: Tensor,
    out_lengths: Tensor,
    supervisions: Sequence[Sequence[Supervision]],
    subsampling: int,
) -> tuple[Tensor, Tensor, list[Supervision]]:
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
