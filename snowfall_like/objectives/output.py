"""What a loss takes and returns, and the checks that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.engines.intersect import checked_batch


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
    """A batch as the engines take it, with stand-ins for what is empty or not finite."""

    scores: Tensor  # at least single precision, and finite in the padding too
    lengths: list[int]
    usable: Tensor  # (N,), false for a stand-in
    given_lengths: list[int]

    @classmethod
    def of(
        cls,
        log_probs: Tensor,
        lengths: Tensor | Sequence[int],
        texts: Sequence[str] | None,
        tokens: int,
        columns: Sequence[int] | None,
    ) -> "UsableBatch":
        """`columns` has each token's place in `log_probs`, if that has another order."""
        scores, sizes = checked_batch(log_probs, lengths, texts)
        if log_probs.shape[2] != tokens:
            message = f"log_probs has {log_probs.shape[2]} tokens and the lexicon has {tokens}"
            raise ValueError(f"{message}, blank included")
        if columns:
            scores = scores.index_select(2, to_device(torch.tensor(columns), scores.device))
        given = to_device(torch.tensor(sizes, dtype=torch.int64), scores.device)
        usable, used = given > 0, [max(size, 1) for size in sizes]
        # On a CPU one sum shows that all is well. A GPU would have to wait for the answer.
        if scores.is_cuda or not scores.detach().sum().isfinite():
            finite = scores.detach().isfinite()
            padding = torch.arange(scores.shape[1], device=scores.device) >= given[:, None]
            usable = usable & (finite.all(2) | padding).all(1)
            scores = scores.masked_fill(~finite, 0.0)
            if not scores.is_cuda:
                used = [size if ok else 1 for size, ok in zip(used, usable.tolist(), strict=True)]
        return cls(scores, used, usable, sizes)

    def output(self, main: Tensor, mbr: Tensor, weight: float) -> LossOutput:
        """From (N,) terms. An utterance is dropped if either is not finite."""
        kept = self.usable & main.isfinite() & mbr.isfinite()
        main, mbr = main.masked_fill(~kept, 0.0), mbr.masked_fill(~kept, 0.0)
        sizes = to_device(torch.tensor(self.given_lengths, dtype=torch.int64), kept.device)
        sums, frames = (main.sum(), mbr.sum()), ((sizes * kept).sum(), sum(self.given_lengths))
        return LossOutput(sums[0] + weight * sums[1], *sums, main, mbr, kept, *frames)
