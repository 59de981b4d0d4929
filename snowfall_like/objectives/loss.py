"""Lattice-free MMI plus a minimum Bayes risk term. docs/objective.md has the maths."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.engines.autograd import uncompiled
from snowfall_like.engines.gpu_mmi import chain_table, fused_mmi
from snowfall_like.engines.intersect import (
    EngineName,
    check_engine_name,
    choose_engine,
    uses_triton,
)
from snowfall_like.engines.paths import IMPOSSIBLE, Engine, Graphs, Paths
from snowfall_like.engines.plain import renumbered, with_own_cells
from snowfall_like.graphs.bigram import Sequences, SparseBigram
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Expansion
from snowfall_like.objectives import risks
from snowfall_like.objectives.bigram import TokenBigram
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.faulty import tolerant_numerator, weighted_gradient
from snowfall_like.objectives.output import LossOutput, UsableBatch, cut_segments

logger = logging.getLogger(__name__)
# The two totals come from different kernels, so where they are equal they differ by up to this.
_ROUNDING = 1e-3


class BatchGraphs(NamedTuple):
    """MMI's graphs for a batch, each with the weights that its cells index."""

    numerators: Graphs | Sequences
    numerator_weights: Tensor | None
    denominators: Graphs | SparseBigram
    weights: Tensor  # P, or the scores of a user's denominator

    def scored(self, graphs: list[Graph | Expansion]) -> tuple[Graphs, Tensor]:
        """Graphs whose cells are pairs of tokens, and their weights, as an engine takes them."""
        if isinstance(self.denominators, SparseBigram):
            return with_own_cells(graphs, self.denominators, self.weights)
        return graphs, self.weights

    @classmethod
    def of(
        cls,
        numerators: list[Graph | Expansion],
        denominators: Graphs | SparseBigram,
        weights: Tensor,
    ) -> "BatchGraphs":
        return cls(*cls([], None, denominators, weights).scored(numerators), denominators, weights)


class SequenceLoss(nn.Module):
    """The objective itself. `MmiMbrLoss` and `MmiLoss` differ in how they come by its graphs."""

    compiler: GraphCompiler  # needed only where the settings speak of words

    def __init__(self, config: LossConfig, engine: EngineName, risk: risks.Risk | None) -> None:
        super().__init__()
        check_engine_name(engine)
        self.config, self.engine, self._own_risk = config, engine, risk

    def _terms(
        self, batch: UsableBatch, texts: Sequence[str], graphs: BatchGraphs, with_risk: bool
    ) -> tuple[Tensor, Tensor | None]:
        """MMI and the risk for each utterance. A dropped utterance's value is not finite."""
        config, scores, lengths = self.config, batch.scores, batch.lengths
        intersect, rate = self._engine(scores.device), config.transcript_errors
        weighs = rate and (with_risk or config.boost)
        agreed = self._agreed(batch, texts, graphs) if weighs else None
        seen, weights = scores, graphs.numerator_weights
        if with_risk:
            seen = _times(weighted_gradient(scores, agreed), config.acoustic_scale)
            # The host searches while a GPU does MMI, so its copy must not queue behind that.
            if config.competitor_graph == "decoding" and self.engine != "k2" and not self._own_risk:
                seen, weights = seen.cpu(), None if weights is None else weights.cpu()
        # Where the risk sees the same scores as MMI, one sweep serves both.
        same = with_risk and seen is scores and config.lm_scale == 1 and not rate
        same_rivals = same and not config.boost and config.competitor_graph == config.denominator
        arcs = config.risk != "smbr"

        if not rate:
            numerator = intersect(scores, lengths, *graphs[:2], arcs=same and arcs)
        boosted = scores
        if config.boost:
            boosted = scores - config.boost * (numerator.occupancy() if agreed is None else agreed)
        denominator = self._rivals(config.denominator, boosted, lengths, graphs, 1.0, same_rivals)
        if rate:  # this numerator's filler is scored by the denominator
            parts = intersect, self.compiler, batch, texts, rate
            numerator = tolerant_numerator(*parts, graphs.scored, denominator)
        mmi = _difference(denominator, config.den_scale, numerator, not (rate or config.boost))
        if not with_risk:
            return mmi, None

        reference, competitors, scale = numerator, denominator, config.lm_scale
        if not same:
            own = None if weights is None else _times(weights, scale)
            reference = self._engine(seen.device)(seen, lengths, graphs.numerators, own, arcs=arcs)
        if not same_rivals:
            competitors = self._rivals(config.competitor_graph, seen, lengths, graphs, scale, True)
        values = (self._own_risk or self._risk(seen, lengths))(reference, competitors)
        if not isinstance(values, Tensor) or values.shape != mmi.shape:
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(f"a risk must give one value an utterance, as a tensor, not {found}")
        values = values.double().masked_fill(~competitors.totals.isfinite(), torch.inf)
        return mmi, to_device(values, mmi.device)

    def _rivals(
        self,
        kind: str,
        scores: Tensor,
        lengths: list[int],
        graphs: BatchGraphs,
        lm_scale: float,
        arcs: bool,
    ) -> Paths:
        """The paths of the decoding graph or of the denominator, through which P learns nothing."""
        intersect, weights = self._engine(scores.device), graphs.weights
        if kind == "decoding":
            decoding = self.compiler.decoding(lm_scale)
            return intersect(scores, lengths, decoding, None, self.config.beams)
        fixed = _times(weights.detach() if weights.requires_grad else weights, lm_scale)
        return intersect(scores, lengths, graphs.denominators, fixed, arcs=arcs)

    def _risk(self, scores: Tensor, lengths: list[int]) -> risks.Risk:
        config = self.config
        if config.risk == "mwer":
            totals = partial(self._sentence_totals, scores, lengths)
            return partial(risks.word_errors, count=config.nbest, sentence_totals=totals)
        if config.risk == "posterior":
            return partial(risks.posterior_distance, labels=config.labels, reach=config.tolerance)
        errors = risks.frame_errors if config.risk == "smbr" else risks.token_errors
        return partial(errors, reach=config.tolerance)

    def _sentence_totals(
        self, scores: Tensor, lengths: list[int], owners: list[int], sentences: list[list[int]]
    ) -> Tensor:
        """Each sentence over all its alignments to its owner's frames, with G's scaled score."""
        compiler, device = self.compiler, scores.device
        spelt = (compiler.as_written(compiler.lexicon.chain(ids)) for ids in sentences)
        chains = [Expansion(compiler.topology, chain) for chain in spelt]
        rows = scores.index_select(0, to_device(torch.tensor(owners), device))
        totals = self._engine(device)(rows, [lengths[n] for n in owners], chains).totals
        grammar = torch.from_numpy(np.array([compiler.grammar.log_prob(ids) for ids in sentences]))
        return totals + self.config.lm_scale * to_device(grammar, device)

    @torch.no_grad()
    def _agreed(self, batch: UsableBatch, texts: Sequence[str], graphs: BatchGraphs) -> Tensor:
        """(N, T, V) occupancy that the numerator has whether or not the text may have errors."""
        scores, lengths, intersect = batch.scores, batch.lengths, self._engine(batch.scores.device)
        strict = intersect(scores, lengths, graphs.numerators, graphs.numerator_weights)
        free = intersect(scores, lengths, graphs.denominators, graphs.weights)
        parts = intersect, self.compiler, batch, texts, self.config.transcript_errors
        tolerant = tolerant_numerator(*parts, graphs.scored, free).occupancy()[..., :-1]
        return torch.minimum(strict.occupancy(), tolerant)

    def _engine(self, device: torch.device) -> Engine:
        return choose_engine(self.engine, device, self.config.lattice_beam)

    def _takes_raw(self, device: torch.device, with_risk: bool) -> bool:
        """Whether only the GPU's kernels for a transcript and for P will see the scores."""
        config = self.config
        more = with_risk or config.boost or config.transcript_errors or config.pruned_bigram
        return not more and config.denominator == "bigram" and uses_triton(self.engine, device)


class MmiMbrLoss(SequenceLoss):
    """The loss `mmi + mbr_weight * mbr`, summed over a batch.

    Its parameters are those of `bigram`, the learned token bigram P, so give them to the optimiser
    with the model's. `bigram.log_probs()` returns P as (V, V).

    Args:
        compiler: a `GraphCompiler`.
        config: a `LossConfig`.
        engine: "auto", "fused", "cpu" or "k2".
        denominator: a `Graph` or `TokenGraph` that replaces P, in the numerators too. A text that
            it does not accept is dropped.
        decoding: a graph of the risk's competitors, in place of L∘G. `mwer` cannot use it.
        risk: a function from the reference's and the competitors' `Paths` to (N,) values.
    """

    def __init__(
        self,
        compiler: GraphCompiler,
        config: LossConfig | None = None,
        engine: EngineName = "auto",
        *,
        denominator: Graph | TokenGraph | None = None,
        decoding: Graph | TokenGraph | None = None,
        risk: risks.Risk | None = None,
    ) -> None:
        config = LossConfig() if config is None else config
        super().__init__(config, engine, risk)
        if denominator and config.denominator != "bigram":
            raise InputError("give a denominator or config.denominator='decoding', not both")
        if config.transcript_errors and (denominator or not compiler.topology.ctc):
            raise InputError("transcript_errors needs the bigram P and one of CTC's topologies")
        if decoding and not config.uses_decoding_graph:
            raise InputError("decoding= would go unused; set competitors='decoding' and mbr_weight")
        if decoding and config.risk == "mwer" and risk is None:
            raise InputError("risk 'mwer' scores sentences by G; give the compiler lm= instead")
        self.compiler = compiler.with_graphs(denominator, decoding)
        dense = config.pruned_bigram or not compiler.topology.ctc
        self.bigram = TokenBigram.of(compiler.first_bigram, compiler.topology, dense)

    @uncompiled
    def forward(
        self,
        log_probs: Tensor,
        lengths: Tensor | Sequence[int] | None = None,
        texts: Sequence[str] | None = None,
        *,
        mbr_scale: float = 1.0,
        numerators: Sequence[Graph | TokenGraph] | None = None,
        supervision_segments: Tensor | None = None,
    ) -> LossOutput:
        """The `LossOutput` of (N, T, V) `log_probs` with (N,) `lengths` and N `texts`.

        `mbr_scale` multiplies `mbr_weight` in this call. N `numerators` may replace the texts: a
        `TokenGraph` gets the denominator's scores and the topology, and a `Graph` is used as it is.
        k2's (M, 3) `supervision_segments` of (row, first frame, frames) may replace the lengths,
        with a text for each. An utterance is dropped from both terms if it is too short for its
        text, holds NaN or +inf, or has an empty lattice. Utterances may be in any order.
        """
        if supervision_segments is not None:
            log_probs, lengths = cut_segments(log_probs, supervision_segments)
        if lengths is None or (texts is None and numerators is None):
            raise ValueError("give lengths or supervision_segments=, and texts= or numerators=")
        if numerators is not None and self.config.transcript_errors:
            raise ValueError("transcript_errors needs the texts, and no numerators=")
        compiler, weight = self.compiler, self.config.mbr_weight * mbr_scale
        own_graphs = numerators or compiler.own_weights is not None or not compiler.topology.ctc
        raw = not own_graphs and self._takes_raw(log_probs.device, bool(weight))
        columns = compiler.width, compiler.lexicon.columns
        batch = UsableBatch.of(log_probs, lengths, texts, *columns, raw)
        texts, count = [] if texts is None else list(texts), len(batch.lengths)
        if numerators is not None and len(numerators) != count:
            raise ValueError(f"log_probs has {count} utterances, with {len(numerators)} numerators")
        listed = compiler.own_numerators(numerators) if numerators else compiler.numerators(texts)
        if count:
            mmi, mbr = self._terms(batch, texts, self._graphs(listed), bool(weight))
        else:
            mmi, mbr = batch.scores.sum((1, 2)).double(), None
        # P may have had no part, and DDP waits for a gradient to each parameter on every rank.
        if not (count and numerators is None and compiler.own_weights is None):
            mmi = mmi + self.bigram.logits[:0].sum().to(mmi.device)
        output = batch.output(mmi, mbr, weight)
        for n in output.dropped_indices if texts and logger.isEnabledFor(logging.DEBUG) else ():
            logger.debug("dropped utterance %d (%d frames): %s", n, lengths[n], texts[n])
        return output

    @uncompiled
    def ctc(
        self,
        log_probs: Tensor,
        lengths: Tensor | Sequence[int] | None = None,
        texts: Sequence[str] | None = None,
        *,
        supervision_segments: Tensor | None = None,
    ) -> LossOutput:
        """A `LossOutput` whose `total` is the CTC loss, as torch has it, for a warm-up.

        `log_probs`, `lengths`, `texts` and `supervision_segments` are as in `forward`. Each word
        has its first pronunciation, and a text that does not fit its frames or tokens is dropped.
        """
        if supervision_segments is not None:
            log_probs, lengths = cut_segments(log_probs, supervision_segments)
        if lengths is None or texts is None:
            raise ValueError("give lengths or supervision_segments=, and texts=")
        lexicon = self.compiler.lexicon
        batch = UsableBatch.of(log_probs, lengths, texts, len(lexicon.tokens), lexicon.columns)
        if not texts:
            terms = batch.scores.sum((1, 2)).double()
        else:
            agreed = None
            if self.config.transcript_errors:
                agreed = self._agreed(batch, texts, self._graphs(self.compiler.numerators(texts)))
            # Like torch's, the gradient is that to the logits behind the scores.
            scores = weighted_gradient(batch.scores, agreed)
            normalised = scores.log_softmax(2)
            scores = normalised + (scores - normalised).detach()
            name = "auto" if self.engine == "k2" else self.engine  # k2 would prune
            intersect = choose_engine(name, scores.device, torch.inf)
            totals = intersect(scores, batch.lengths, self.compiler.sequences(texts)).totals
            terms = -totals.masked_fill(totals < IMPOSSIBLE / 2, -torch.inf)
        output = batch.output(terms, None, 0.0)
        return replace(output, mmi=output.mbr, mmi_terms=output.mbr_terms)

    def prepare(self, texts: Sequence[str], device: torch.device) -> None:
        """Do the host's work for a coming call with these `texts` and scores on `device`.

        A loader's thread may call it up to 8 batches ahead, so that a GPU need not wait for it.
        """
        graphs, compiler = self.compiler.numerators(texts, ahead=True), self.compiler
        if self.bigram.graph and compiler.own_weights is None:
            graphs, _ = renumbered(tuple(graphs), self.bigram.graph)
        if graphs and uses_triton(self.engine, device):
            chain_table(tuple(graphs), device)

    def _graphs(self, numerators: list[Graph | Expansion]) -> BatchGraphs:
        compiler, weights = self.compiler, self.bigram.weights()
        if self.bigram.graph and compiler.own_weights is None:
            return BatchGraphs.of(numerators, self.bigram.graph, weights)
        denominators = compiler.denominators(numerators, self.config.pruned_bigram)
        return BatchGraphs.of(numerators, denominators, compiler.weights(weights))


def _difference(denominator: Paths, scale: float, numerator: Paths, same_scores: bool) -> Tensor:
    """MMI from its two sums. It is infinite where the numerator has no path."""
    if (mmi := fused_mmi(denominator, scale, numerator)) is not None:
        return mmi
    spoken = numerator.totals
    if same_scores and hasattr(denominator, "less") and hasattr(numerator, "add_to"):
        mmi = denominator.less(numerator, scale)
    else:
        mmi = _times(denominator.totals, scale) - spoken
    error = mmi.detach()
    mmi = mmi - error.masked_fill(~((error < 0) & (error > -_ROUNDING)), 0.0)
    return mmi.masked_fill(spoken < IMPOSSIBLE / 2, torch.inf)


def _times(values: Tensor, factor: float) -> Tensor:
    return values if factor == 1 else factor * values
