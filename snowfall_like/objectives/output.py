"""What a loss takes and returns, and the checks that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines.gpu_mmi import lengths_on
from snowfall_like.engines.intersect import checked_batch, handed_back
from snowfall_like.engines.paths import IMPOSSIBLE

# k2's users allow for the few frames by which subsampling shortens a segment.
_MOST_OVERHANG = 8


@dataclass(frozen=True)
class LossOutput:
    """What the loss returns. `total`, `mmi` and `mbr` are sums over the batch.

    `mmi_terms` and `mbr_terms` are the (N,) values behind them. `kept` is (N,) and says which
    utterances counted, and `dropped` is the number of the others, whose terms are 0. `frames`
    counts the kept utterances' frames, and `all_frames` those of all. On a GPU, reading `frames`
    waits for the device, while `kept_frames` is the same number as a tensor.
    """

    total: Tensor
    mmi: Tensor
    mbr: Tensor
    mmi_terms: Tensor
    mbr_terms: Tensor
    kept: Tensor
    kept_frames: Tensor  # `frames`, still on the device: reading that waits for a GPU
    all_frames: int

    @cached_property
    def frames(self) -> int:
        return int(self.kept_frames)

    @cached_property
    def dropped_indices(self) -> tuple[int, ...]:
        return tuple(n for n, kept in enumerate(self.kept.tolist()) if not kept)

    @property
    def dropped(self) -> int:
        return len(self.dropped_indices)


@dataclass(frozen=True)
class UsableBatch:
    """A batch as the engines take it, with stand-ins for what is empty, NaN or infinite."""

    scores: Tensor  # at least single precision, and finite in the padding too
    lengths: list[int]
    usable: Tensor | None  # (N,), false for a stand-in; None if there is none
    given_lengths: list[int]
    given_device: torch.device

    @classmethod
    def of(
        cls,
        log_probs: Tensor,
        lengths: Tensor | Sequence[int],
        texts: Sequence[str] | None,
        tokens: int,
        columns: Sequence[int] | None,
        raw: bool = False,
    ) -> "UsableBatch":
        """`columns` has each token's place in `log_probs`, if that has another order.

        `raw` scores are not looked at, for kernels that deal with what is not finite themselves.
        """
        scores, sizes = checked_batch(log_probs, lengths, texts)
        if log_probs.shape[2] != tokens:
            message = f"log_probs has {log_probs.shape[2]} tokens and the loss has {tokens}"
            raise ValueError(f"{message}, blank included")
        if columns:
            scores = scores.index_select(2, to_device(torch.tensor(columns), scores.device))
        given, used = lengths_on(scores.device, tuple(sizes)), [max(size, 1) for size in sizes]
        usable, on_host = None if all(sizes) else given > 0, scores.device.type == "cpu"
        # On a CPU one sum shows that all is well. A GPU would have to wait for the answer.
        if not (raw or (on_host and scores.detach().sum().isfinite())):
            padding = torch.arange(scores.shape[1], device=scores.device) >= given[:, None]
            finite = ((scores.detach().amax(2).abs() < torch.inf) | padding).all(1)
            scores, usable = _Finite.apply(scores), finite if usable is None else finite & usable
            if on_host:
                used = [size if ok else 1 for size, ok in zip(used, usable.tolist(), strict=True)]
        return cls(scores, used, usable, sizes, log_probs.device)

    def output(self, main: Tensor, mbr: Tensor | None, weight: float) -> LossOutput:
        """From (N,) terms. An utterance is dropped if either is not finite."""
        kept = (main if mbr is None else main + mbr).detach().abs() < torch.inf
        kept = kept if self.usable is None else kept & self.usable
        dropped = ~kept
        main = main.masked_fill(dropped, 0.0)
        risks = torch.zeros_like(main) if mbr is None else mbr.masked_fill(dropped, 0.0)
        mmi, risk = main.sum(), risks.sum()
        total = mmi if mbr is None else mmi + weight * risk
        frames = (lengths_on(kept.device, tuple(self.given_lengths)) * kept).sum()
        tensors = total, mmi, risk, main, risks, kept, frames
        fields: list[Any] = [handed_back(tensor, self.given_device) for tensor in tensors]
        fields.append(sum(self.given_lengths))
        return LossOutput(*fields)


class _Finite(torch.autograd.Function):
    """`nan_to_num` with no work in the backward pass: what it replaces gets no gradient anyway."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        return scores.nan_to_num(0.0, 0.0, IMPOSSIBLE)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return gradient


def cut_segments(log_probs: Tensor, segments: Tensor) -> tuple[Tensor, list[int]]:
    """(M, T', V) scores and their lengths, from (M, 3) `segments` of (row, first frame, frames)."""
    table = torch.as_tensor(segments).cpu()
    if log_probs.dim() != 3 or table.dim() != 2 or table.shape[1] != 3 or table.is_floating_point():
        raise ValueError(
            "give (N, T, V) log_probs and (M, 3) integers as supervision_segments, not "
            f"{tuple(log_probs.shape)} and {tuple(table.shape)} {table.dtype}"
        )
    count, frames, _ = log_probs.shape
    for row, first, length in table.tolist():
        if min(row, first, length) < 0 or row >= count or first + length > frames + _MOST_OVERHANG:
            raise ValueError(
                f"the segment ({row}, {first}, {length}) lies outside the {count} rows and "
                f"{frames} frames of log_probs; count in frames of the network's output"
            )
    rows, firsts, lengths = table.long().unbind(1)
    sizes = lengths.minimum(frames - firsts).clamp(min=0).tolist()
    times = (firsts[:, None] + torch.arange(max(sizes, default=0))).clamp(max=frames - 1)
    places = to_device((rows[:, None] * frames + times).flatten(), log_probs.device)
    return log_probs.flatten(0, 1).index_select(0, places).unflatten(0, times.shape), sizes
