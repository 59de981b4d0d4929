"""What a loss takes and returns, and the checks that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class LossOutput:
    """Sums over the batch's kept utterances."""

    total: Tensor
    mmi: Tensor
    mbr: Tensor
    frames: int  # of the kept utterances
    all_frames: int
    dropped_indices: tuple[int, ...]  # positions in the batch

    @property
    def dropped(self) -> int:
        return len(self.dropped_indices)


@dataclass(frozen=True)
class UsableBatch:
    """The utterances of a batch that have frames, all of them finite."""

    scores: Tensor  # at least single precision, and finite in the padding too
    lengths: list[int]
    texts: list[str]
    positions: list[int]  # in the whole batch
    all_lengths: list[int]

    @classmethod
    def of(
        cls, log_probs: Tensor, lengths: Tensor | Sequence[int], texts: Sequence[str], tokens: int
    ) -> "UsableBatch":
        sizes = _checked_lengths(log_probs, lengths, texts, tokens)
        scores = log_probs if log_probs.dtype == torch.float64 else log_probs.float()
        positions = [n for n, size in enumerate(sizes) if size > 0]
        # One sum shows that all is well, which is the common case.
        if not scores.detach().sum().isfinite():
            finite = scores.detach().isfinite()
            sound = finite.all(2).cpu()
            positions = [n for n in positions if sound[n, : sizes[n]].all()]
            scores = scores.masked_fill(~finite, 0.0)
        if len(positions) < len(sizes):
            scores = scores[positions]
        return cls(
            scores, [sizes[n] for n in positions], [texts[n] for n in positions], positions, sizes
        )

    def output(self, total: Tensor, mmi: Tensor, mbr: Tensor, kept: Sequence[bool]) -> LossOutput:
        """`kept` says which of the usable utterances are in the sums."""
        counted = {n for n, keep in zip(self.positions, kept, strict=True) if keep}
        dropped = tuple(n for n in range(len(self.all_lengths)) if n not in counted)
        frames = sum(self.all_lengths[n] for n in counted)
        return LossOutput(total, mmi, mbr, frames, sum(self.all_lengths), dropped)


def _checked_lengths(
    log_probs: Tensor, lengths: Tensor | Sequence[int], texts: Sequence[str], tokens: int
) -> list[int]:
    if log_probs.dim() != 3 or not log_probs.is_floating_point():
        raise ValueError(
            f"log_probs must be (N, T, V) floats, not {tuple(log_probs.shape)} {log_probs.dtype}"
        )
    count, frames, size = log_probs.shape
    if size != tokens:
        raise ValueError(
            f"log_probs has {size} tokens and the lexicon has {tokens}, blank included"
        )
    given = torch.as_tensor(lengths)
    if given.dim() != 1 or (given.is_floating_point() and len(given)):
        raise ValueError(f"lengths must be (N,) integers, not {tuple(given.shape)} {given.dtype}")
    if isinstance(texts, str):
        raise ValueError("texts must be a list with one text for each utterance, not one text")
    if not count == len(given) == len(texts):
        raise ValueError(
            f"log_probs has {count} utterances, with {len(given)} lengths and {len(texts)} texts"
        )
    sizes: list[int] = given.tolist()
    for n, length in enumerate(sizes):
        if not 0 <= length <= frames:
            raise ValueError(
                f"utterance {n} has length {length}, and log_probs has {frames} frames"
            )
    return sizes
