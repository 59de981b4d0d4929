"""`MmiLoss`: the objective of `loss.py` behind the signature of `torch.nn.CTCLoss`."""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base import limits
from snowfall_like.base.config import build
from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.engines.autograd import uncompiled
from snowfall_like.engines.intersect import EngineName, handed_back
from snowfall_like.graphs.bigram import Sequences, token_columns
from snowfall_like.graphs.topology import Expansion, Topology
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.objectives.bigram import Estimate, FixedBigram
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import BatchGraphs, SequenceLoss
from snowfall_like.objectives.output import UsableBatch
from snowfall_like.objectives.words import WordReader

logger = logging.getLogger(__name__)
Reduction = Literal["mean", "sum", "none"]
Lengths = Tensor | Sequence[int]

# Stronger settings gain more with an LM, but cost greedy decoding over 3% of its errors.
_BIGRAM_SCALE = 0.1
_WITHOUT_WORDS: dict[str, Any] = {"mbr_weight": 0.0, "competitors": "bigram"}
_WITH_WORDS: dict[str, Any] = {
    "mbr_weight": 0.3,
    "competitors": "decoding",
    "lm_scale": 0.25,
    "search_beam": 8.0,
    "max_active": 300,
}
_TARGETS_AT_ONCE = 2**14


class MmiLoss(SequenceLoss):
    """MMI in the place of `torch.nn.CTCLoss`, and with `lang`, MMI plus MBR.

    It has no parameters and no state, so optimisers, checkpoints and DDP need not know of it.

    Args:
        num_tokens: the network's columns, the blank included.
        targets: the training set's sequences of ids. They are read once, for the token bigram P.
        blank: the blank's column.
        reduction: "mean", "sum" or "none". As in torch, "mean" first divides each utterance's
            loss by the length of its target.
        lang: a `Lang` of the model's tokens. The risk's competitors come from its words and LM.
        bigram_scale: how much of what a token says about the next is left to P. At 0, MMI is CTC.
        zero_infinity: an utterance that cannot fit its target counts as 0, and not as infinity.
        engine: as in `MmiMbrLoss`.
        settings: fields of `LossConfig`. docs/objective.md has this loss's defaults.
    """

    def __init__(
        self,
        num_tokens: int,
        targets: Iterable[Sequence[int]],
        *,
        blank: int = 0,
        reduction: Reduction = "mean",
        lang: Lang | None = None,
        bigram_scale: float = _BIGRAM_SCALE,
        zero_infinity: bool = True,
        engine: EngineName = "auto",
        **settings: Any,
    ) -> None:
        config = build(LossConfig, (_WITH_WORDS if lang else _WITHOUT_WORDS) | settings)
        super().__init__(config, engine, None)
        if not 2 <= num_tokens <= limits.MAX_TOKENS:
            raise InputError(f"num_tokens is {num_tokens}; give 2 to {limits.MAX_TOKENS:,}")
        if not -num_tokens <= blank < num_tokens:
            message = f"blank is {blank}, and there are {num_tokens} columns"
            raise InputError(f"{message}; num_tokens counts the blank too")
        if reduction not in get_args(Reduction):
            hint = suggest(reduction, get_args(Reduction))
            raise InputError(f"reduction cannot be {reduction!r}; {hint}")
        if not 0 <= bigram_scale <= 1:
            raise InputError(f"bigram_scale is {bigram_scale}; give 0 to 1")
        if config.pruned_bigram:
            raise InputError("pruned_bigram does not apply: this P lists only the seen pairs")
        self.num_tokens, self.blank = num_tokens, blank % num_tokens
        self.reduction, self.zero_infinity, self._warned = reduction, zero_infinity, False
        self._reads_words = bool(
            config.transcript_errors or (config.risk == "mwer" and config.mbr_weight)
        )
        sequences: Iterable[np.ndarray] = map(self._training_tokens, targets)
        topology = Topology(lang.topology if lang else "standard")
        if self._reads_words or config.uses_decoding_graph:
            if lang is None:
                raise InputError("these settings need words; give lang=Lang.build(tokenizer, lm)")
            sequences = list(sequences)
            self._words = WordReader(lang, num_tokens, self.blank, sequences)
            lexicon, texts = self._words.lexicon, map(self._words.text, sequences)
            lm = lang.lm if lang.has_lm and config.uses_decoding_graph else None
            self.compiler = GraphCompiler(lexicon, texts, topology, lm=lm)
        # MMI reads the blank where it is. For the other graphs, the scores are rearranged.
        moved = self.blank and (config.mbr_weight or hasattr(self, "compiler"))
        self._columns = token_columns(num_tokens, self.blank).tolist() if moved else None
        estimate = _estimate(sequences, num_tokens)
        self.bigram = FixedBigram(estimate, bigram_scale, topology, 0 if moved else self.blank)

    @uncompiled
    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        """The loss of (T, N, V) `log_probs` with (N,) `input_lengths`.

        `targets` are all N sequences end to end, or (N, S) and padded with anything. They have
        (N,) `target_lengths`. An utterance that holds NaN makes the loss NaN.
        """
        if log_probs.dim() == 2:
            sizes = (torch.as_tensor(size).reshape(1) for size in (input_lengths, target_lengths))
            return self.forward(log_probs[:, None], targets, *sizes).squeeze(-1)
        if log_probs.dim() != 3 or log_probs.shape[1] != len(input_lengths):
            message = f"log_probs is {tuple(log_probs.shape)}, with {len(input_lengths)} lengths"
            raise ValueError(f"{message}; give (frames, utterances, tokens), as to CTCLoss")
        # torch's loss also takes targets as floats, and lengths as a column.
        ids, *counts = _on_host(torch.as_tensor(targets).long(), input_lengths, target_lengths)
        frames, lengths = map(np.ravel, counts)
        tokens = self._batch_tokens(ids, lengths, len(frames))
        scores, config = log_probs.transpose(0, 1), self.config
        raw = self._takes_raw(scores.device, bool(config.mbr_weight))
        batch = UsableBatch.of(scores, frames.tolist(), None, self.num_tokens, self._columns, raw)
        self._warn_if_too_long(tokens, lengths, frames)
        if len(frames):
            rows = zip(tokens, lengths, strict=True) if config.transcript_errors else ()
            texts = [self._words.text(row[:length]) for row, length in rows]
            graphs = self._graphs(tokens, lengths, batch.scores.device)
            terms, risk = self._terms(batch, texts, graphs, bool(config.mbr_weight))
            if risk is not None:  # an utterance whose search found nothing still has its MMI
                terms = terms + config.mbr_weight * risk.nan_to_num(posinf=0.0)
        else:
            terms = batch.scores.sum((1, 2))
        loss = self._reduced(terms, batch, frames, lengths).to(batch.scores.dtype)
        return handed_back(loss, log_probs.device)

    def extra_repr(self) -> str:
        return f"{self.num_tokens}, blank={self.blank}, reduction={self.reduction!r}"

    def _graphs(self, tokens: np.ndarray, lengths: np.ndarray, device: torch.device) -> BatchGraphs:
        graph, weights = self.bigram.graph, self.bigram.weights(device)
        if self._reads_words:
            chains = (self._words.chain(row[:n]) for row, n in zip(tokens, lengths, strict=True))
            return BatchGraphs.of([Expansion(graph.topology, c) for c in chains], graph, weights)
        scores = self.bigram.sequence_scores(tokens, lengths)
        sequences = Sequences(graph.topology, tokens, lengths.astype(np.int32), scores, graph.blank)
        return BatchGraphs(sequences, None, graph, weights)

    def _reduced(
        self, terms: Tensor, batch: UsableBatch, frames: np.ndarray, lengths: np.ndarray
    ) -> Tensor:
        """The engines gave a stand-in frame to an utterance with none, or with NaN."""
        lost = 0.0 if self.zero_infinity else np.inf
        terms = terms.double().masked_fill(terms == torch.inf, lost)
        if batch.usable is not None:
            stand_ins = np.where(frames > 0, np.nan, np.where(lengths > 0, lost, 0.0))
            terms = terms.where(batch.usable, to_device(torch.from_numpy(stand_ins), terms.device))
        if self.reduction != "mean":
            return terms if self.reduction == "none" else terms.sum()
        shares = torch.from_numpy(1 / np.maximum(lengths, 1) / len(lengths))
        return (terms * to_device(shares, terms.device)).sum()

    def _training_tokens(self, target: Any) -> np.ndarray:
        ids = np.asarray(target.cpu() if isinstance(target, Tensor) else target)
        if ids.ndim != 1 or ids.dtype.kind not in "iuf" or (ids % 1).any():
            message = f"targets must hold a sequence of ids for each utterance, not {target!r:.60}"
            raise InputError(f"{message}; give what the tokenizer makes of the texts")
        said = np.flatnonzero((ids >= 0) & (ids != self.blank))  # the rest at its end is padding
        return self._tokens(ids[: said[-1] + 1 if len(said) else 0])

    def _batch_tokens(self, ids: np.ndarray, lengths: np.ndarray, count: int) -> np.ndarray:
        """(N, L), as in `Sequences`."""
        if lengths.shape != (count,) or lengths.min(initial=0) < 0:
            raise ValueError(f"target_lengths must be {count} counts, not {lengths.tolist()}")
        width = lengths.max(initial=0)
        within = np.arange(width) < lengths[:, None]
        if ids.ndim == 2 and len(ids) == count and ids.shape[1] >= width:
            ids = ids[:, :width][within]
        elif ids.shape != (lengths.sum(),):
            raise ValueError(
                f"targets is {ids.shape}; for these target_lengths, give ({lengths.sum()},), or "
                f"({count}, {width}) or wider"
            )
        tokens = np.zeros(within.shape, np.int32)
        tokens[within] = self._tokens(ids)
        return tokens

    def _tokens(self, ids: np.ndarray) -> np.ndarray:
        """The tokens' numbers when the blank comes first."""
        if len(wrong := ids[(ids < 0) | (ids >= self.num_tokens) | (ids == self.blank)]):
            what = "the blank" if wrong[0] == self.blank else f"no column of {self.num_tokens}"
            message = f"a target holds the id {int(wrong[0])}, which is {what}"
            raise InputError(f"{message}; check num_tokens, blank= and the target's length")
        return ids.astype(np.int32) + (ids < self.blank)

    def _warn_if_too_long(
        self, tokens: np.ndarray, lengths: np.ndarray, frames: np.ndarray
    ) -> None:
        if not self._warned and self.zero_infinity and self.bigram.graph.topology.ctc == "standard":
            needed = lengths + ((tokens[:, 1:] == tokens[:, :-1]) & (tokens[:, 1:] > 0)).sum(1)
            for n in np.flatnonzero(needed > frames)[:1]:
                self._warned = True
                message = "a target needs %d frames and has %d; such utterances count as 0"
                logger.warning(message, needed[n], frames[n])


def _on_host(*values: Lengths) -> list[np.ndarray]:
    """As 64-bit integers. All that are on a GPU are read at once, so the host waits once."""
    tensors = [torch.as_tensor(value) for value in values]
    for name, tensor in zip(("targets", "input_lengths", "target_lengths"), tensors, strict=True):
        if tensor.is_floating_point() and tensor.numel():
            raise ValueError(f"{name} must be integers, not {tensor.dtype}")
    if far := [k for k, tensor in enumerate(tensors) if tensor.device.type != "cpu"]:
        read = torch.cat([tensors[k].flatten() for k in far]).cpu()
        for k, part in zip(far, read.split([tensors[k].numel() for k in far]), strict=True):
            tensors[k] = part.view(tensors[k].shape)
    return [tensor.numpy().astype(np.int64, copy=False) for tensor in tensors]


def _estimate(sequences: Iterable[np.ndarray], size: int) -> Estimate:
    """Memory grows with the distinct pairs, and not with the corpus."""
    pairs, counts, rest, edge = (
        np.zeros(0, np.int64),
        np.zeros(0),
        iter(sequences),
        np.zeros(1, int),
    )
    while some := list(islice(rest, _TARGETS_AT_ONCE)):
        joined = np.concatenate([edge, *(part for tokens in some for part in (tokens, edge))])
        new, times = np.unique(joined[:-1] * size + joined[1:], return_counts=True)
        pairs, places = np.unique(np.concatenate([pairs, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, times])).astype(float)
    if not len(pairs):
        logger.warning("MmiLoss was given no targets, so P is flat and MMI is the same as CTC")
    return Estimate.of(pairs, counts, size)
