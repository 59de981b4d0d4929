"""The loss, with competitors from an LM that has not seen the sentence.

An LM of the training transcripts knows each of them by heart. It leaves the risk almost no
competitor, and none of those that the decoder will meet in new sentences. So the transcripts are
divided into folds, and each sentence competes under the LM of the other folds.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.objectives.output import LossOutput


def fold_of(text: str, folds: int) -> int:
    """By the words, as many corpora have a sentence read by several speakers."""
    return zlib.crc32(text.encode()) % folds


class FoldedLoss(MmiMbrLoss):
    """`compile_with` gives the compiler for an LM. `options` are those of `MmiMbrLoss`."""

    def __init__(
        self,
        compile_with: Callable[[NgramModel | None], GraphCompiler],
        transcripts: Sequence[str],
        folds: int,
        **options: Any,
    ) -> None:
        super().__init__(compile_with(None), **options)
        self._folds: list[MmiMbrLoss] = []  # a plain list, since they hold only this one's P
        for fold in range(folds):
            others = [text.split() for text in transcripts if fold_of(text, folds) != fold]
            loss = MmiMbrLoss(compile_with(train_ngram(others) if any(others) else None), **options)
            loss.bigram = self.bigram
            self._folds.append(loss)

    def forward(  # type: ignore[override]
        self, log_probs: Tensor, lengths: Tensor, texts: Sequence[str], *, mbr_scale: float = 1.0
    ) -> LossOutput:
        if not texts:
            return super().forward(log_probs, lengths, texts)
        folds = torch.tensor([fold_of(text, len(self._folds)) for text in texts])
        outputs = []
        for fold in folds.unique().tolist():
            rows = torch.nonzero(folds == fold)[:, 0]
            own = (
                log_probs[to_device(rows, log_probs.device)],
                lengths[rows],
                [texts[n] for n in rows],
            )
            outputs.append(self._folds[fold](*own, mbr_scale=mbr_scale))
        places = to_device(folds.sort(stable=True).indices.argsort(), log_probs.device)
        summed = "total", "mmi", "mbr", "kept_frames", "all_frames"
        fields: dict[str, Any] = {name: sum(getattr(o, name) for o in outputs) for name in summed}
        for name in "mmi_terms", "mbr_terms", "kept":
            fields[name] = torch.cat([getattr(output, name) for output in outputs])[places]
        return LossOutput(**fields)
