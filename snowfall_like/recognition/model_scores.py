"""A model's output for a prepared set, a batch at a time."""

import logging
from collections.abc import Collection, Iterator

import torch
from torch import nn

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.data.features import FRAME_SHIFT
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.data.segments import select_segments
from snowfall_like.decoding.frame_scores import Scored, ScoredBatch, search_batches

logger = logging.getLogger(__name__)


def model_scores(
    model: nn.Module, prepared: PreparedSet, speakers: Collection[str] | None, device: torch.device
) -> Iterator[ScoredBatch]:
    """One sequence for each supervision of `speakers`, or of all. Perturbed copies are left out."""
    return search_batches(_utterances(model, prepared, speakers, device))


def _utterances(
    model: nn.Module, prepared: PreparedSet, speakers: Collection[str] | None, device: torch.device
) -> Iterator[Scored]:
    for batch in evaluation_batches(prepared, speakers=speakers, perturbed=False):
        with torch.no_grad():
            output, sizes = model(batch.features.to(device), batch.lengths.to(device))
        log_probs, lengths, supervisions = select_segments(
            output,
            sizes,
            batch.supervisions,
            model.subsampling,  # type: ignore[arg-type]
        )
        for supervision, rows, size in zip(supervisions, log_probs, lengths.tolist(), strict=True):
            yield Scored(supervision.id, rows[:size], FRAME_SHIFT * supervision.length)


def read_speaker_list(path: StrPath, known: Collection[str]) -> set[str]:
    """Those of the `known` speakers that the file lists, one a line or between spaces."""
    listed: set[str] = set()
    for _, line in read_lines(path):
        listed.update([line.strip()] if line.strip() in known else line.split())
    strangers = listed.difference(known)
    if strangers == listed:
        sample = ", ".join(sorted(known)[:5])
        raise InputError(f"lists no speaker of this set; give one a line, such as {sample}", path)
    if strangers:
        sample = ", ".join(sorted(strangers)[:5])
        logger.warning("%s: %d speaker(s) are not in this set: %s", path, len(strangers), sample)
    return listed - strangers
