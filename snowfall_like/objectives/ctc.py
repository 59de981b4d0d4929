"""CTC, for the warm-up and as a small term beside MMI."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.lang.lexicon import Lexicon, first_pronunciations
from snowfall_like.objectives.output import LossOutput, UsableBatch


def ctc_loss(
    lexicon: Lexicon, log_probs: Tensor, lengths: Tensor, texts: Sequence[str]
) -> LossOutput:
    """torch's CTC loss on each word's first pronunciation, in `total`. Drops what does not fit."""
    batch = UsableBatch.of(log_probs, lengths, texts, len(lexicon.tokens))
    targets, device = [first_pronunciations(lexicon, text) for text in texts], log_probs.device
    too_long = [
        len(tokens) + sum(a == b for a, b in pairwise(tokens)) > length
        for tokens, length in zip(targets, batch.lengths, strict=True)
    ]
    if targets:
        flat = torch.tensor([token for tokens in targets for token in tokens], dtype=torch.int64)
        terms = torch.nn.functional.ctc_loss(
            batch.scores.transpose(0, 1),
            to_device(flat, device),
            batch.lengths,  # type: ignore[arg-type]
            [len(tokens) for tokens in targets],  # type: ignore[arg-type]
            reduction="none",
            zero_infinity=True,
        ).masked_fill(to_device(torch.tensor(too_long), device), torch.inf)
    else:
        terms = batch.scores.sum((1, 2))
    output = batch.output(terms.double(), torch.zeros_like(terms, dtype=torch.float64), 0.0)
    return replace(output, mmi=output.mbr, mmi_terms=output.mbr_terms)
