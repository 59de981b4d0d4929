"""Where a fresh run starts: the features' statistics, or the weights of an earlier model."""

import logging
import zlib
from collections.abc import Callable

import torch
from torch import Tensor, nn

from snowfall_like.data.front_end import FrontEnd
from snowfall_like.data.loader import DataConfig, evaluation_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.experiment.model_folder import WEIGHTS, StoredModel
from snowfall_like.experiment.tensors import load_weights

logger = logging.getLogger(__name__)

STATISTICS_HOURS = 1.0
# P may give a pair no probability at all, and no gradient could ever raise that.
_LOWEST_LOGIT = -1e4


def feature_statistics(prepared: PreparedSet, front_end: FrontEnd) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation, from evenly spaced cuts without augmentation."""
    total, squares = torch.zeros(2, front_end.dim, dtype=torch.float64)
    frames = 0
    for batch in evaluation_batches(
        prepared, DataConfig(max_hours=STATISTICS_HOURS), front_end=front_end
    ):
        # Padding is zero, so it adds nothing to either sum.
        total += batch.features.sum(1).sum(0)
        squares += batch.features.square().sum(1).sum(0)
        frames += int(batch.lengths.sum())
    mean = total / frames
    return mean.float(), (squares / frames - mean.square()).clamp_min(0).sqrt().float()


def describe(stored: StoredModel) -> str:
    """A name for these weights that does not change when their folder moves."""
    checksum = 0
    for name in sorted(stored.weights):
        checksum = zlib.crc32(stored.weights[name].numpy().tobytes(), checksum)
    return f"--init (weights {checksum:08x})"


@torch.no_grad()
def start_from(
    stored: StoredModel,
    model: nn.Module,
    bigram_logits: Tensor,
    tokens: list[str],
    build_for: Callable[[int], nn.Module],
) -> None:
    """Copy a stored model's weights and P. `build_for` builds `model` for a number of tokens.

    With another token set, tokens of the same name keep their output weights, the others keep
    their random ones, and P stays as the new transcripts gave it.
    """
    weights, old_tokens = dict(stored.weights), stored.description.tokens
    if tokens == old_tokens:
        if stored.bigram is not None:
            bigram_logits.copy_(stored.bigram.clamp_min(_LOWEST_LOGIT))
    else:
        old_ids = {token: index for index, token in enumerate(old_tokens)}
        shared = [(new, old_ids[token]) for new, token in enumerate(tokens) if token in old_ids]
        # Any model will do, a user's too: the token axes are those that grow with the tokens.
        wider = build_for(len(tokens) + 1).state_dict()
        for name, fresh in model.state_dict().items():
            axes = [
                axis for axis, size in enumerate(fresh.shape) if size != wider[name].shape[axis]
            ]
            if axes and name in weights:
                weights[name] = _carry_over(weights[name], fresh, axes, shared, len(old_tokens))
        logger.info(
            "another token set: %d of %d tokens keep their weights", len(shared), len(tokens)
        )
    remedy = "leave `model:` out of the config, or give the one that --init was trained with"
    load_weights(model, weights, stored.folder / WEIGHTS, remedy)


def _carry_over(
    old: Tensor, fresh: Tensor, axes: list[int], shared: list[tuple[int, int]], old_count: int
) -> Tensor:
    axis = axes[0]
    if len(axes) > 1 or old.shape != (*fresh.shape[:axis], old_count, *fresh.shape[axis + 1 :]):
        return fresh
    new_ids, old_ids = torch.tensor(shared).unbind(1)
    return fresh.index_copy(axis, new_ids, old.index_select(axis, old_ids))
