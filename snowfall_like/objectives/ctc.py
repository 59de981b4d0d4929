"""CTC, for the warm-up and as a small term beside MMI."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.objectives.output import LossOutput, UsableBatch


def ctc_loss(
    lexicon: Lexicon, log_probs: Tensor, lengths: Tensor, texts: Sequence[str]
) -> LossOutput:
    """torch's CTC loss on each word's first pronunciation, in `total`. Drops what does not fit."""
    batch = UsableBatch.of(log_probs, lengths, texts, len(lexicon.tokens))
    targets = [ctc_targets(lexicon, text) for text in batch.texts]
    kept = [
        len(tokens) + sum(a == b for a, b in pairwise(tokens)) <= length
        for tokens, length in zip(targets, batch.lengths, strict=True)
    ]
    if any(kept):
        flat = torch.tensor([token for tokens in targets for token in tokens], dtype=torch.int64)
        total = torch.nn.functional.ctc_loss(
            batch.scores.transpose(0, 1),
            flat.to(log_probs.device),
            batch.lengths,  # type: ignore[arg-type]
            [len(tokens) for tokens in targets],  # type: ignore[arg-type]
            reduction="sum",
            zero_infinity=True,
        ).double()
    else:
        total = batch.scores[:0].sum().double()
    zero = torch.zeros_like(total)
    return batch.output(total, zero, zero, kept)


def ctc_targets(lexicon: Lexicon, text: str) -> list[int]:
    firsts = (spoken for word in text.split() for spoken in lexicon.pronunciations(word)[:1])
    return [token for spoken in firsts for token in spoken.tokens]
