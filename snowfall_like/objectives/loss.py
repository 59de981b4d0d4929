"""Lattice-free MMI plus a minimum Bayes risk term."""

import logging
from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.objectives import risks
from snowfall_like.objectives.bigram import TokenBigram
from snowfall_like.objectives.compiler import GraphCompiler, GraphSource
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.engine import Engine, Paths, WordPaths
from snowfall_like.objectives.fused import FusedEngine
from snowfall_like.objectives.output import LossOutput, UsableBatch

logger = logging.getLogger(__name__)
EngineName = Literal["auto", "k2", "fused"]


class MmiMbrLoss(nn.Module):
    """`mmi + mbr_weight * mbr`, summed over a batch.

    Its parameters are those of the bigram P: give them to the optimiser with the model's.
    `engine="auto"` is `fused` for scores on a CPU and `k2` for scores on CUDA.
    """

    def __init__(
        self, compiler: GraphCompiler, config: LossConfig | None = None, engine: EngineName = "auto"
    ) -> None:
        super().__init__()
        if engine not in get_args(EngineName):
            raise InputError(f"unknown engine {engine!r}; {suggest(engine, get_args(EngineName))}")
        self.config = LossConfig() if config is None else config
        self.engine = engine
        self.bigram = TokenBigram(compiler._graphs.pair_counts)
        self._compiler = compiler

    def forward(
        self, log_probs: Tensor, lengths: Tensor, texts: Sequence[str], *, mbr_scale: float = 1.0
    ) -> LossOutput:
        """The loss of (N, T, V) `log_probs` with (N,) `lengths`, in any order.

        `mbr_scale` multiplies `mbr_weight` in this call, for schedules. An utterance that is too
        short for its text, holds a non-finite score or has an empty lattice leaves both terms.
        """
        graphs = self._compiler._graphs
        batch = UsableBatch.of(log_probs, lengths, texts, graphs.size)
        bigram = self.bigram.log_probs()
        weight = self.config.mbr_weight * mbr_scale
        if batch.lengths:
            terms = _Terms(self._engine(log_probs), graphs, self.config, batch, bigram)
            mmi = terms.mmi()
            mbr = terms.risk() if weight else torch.zeros_like(mmi)
            kept = mmi.isfinite() & mbr.isfinite()
            mmi, mbr, flags = mmi[kept].sum(), mbr[kept].sum(), kept.tolist()
        else:
            # Zero, with a gradient to everything: DDP waits for each parameter on every rank.
            mmi = mbr = (batch.scores.sum() + bigram[:0].sum().to(log_probs.device)).double()
            flags = []
        output = batch.output(mmi + weight * mbr, mmi, mbr, flags)
        for n in output.dropped_indices:
            logger.debug("dropped utterance %d (%d frames): %s", n, batch.all_lengths[n], texts[n])
        return output

    def _engine(self, scores: Tensor) -> Engine:
        if self.engine == "k2" or (self.engine == "auto" and scores.is_cuda):
            from snowfall_like.k2_engine.intersection import K2Engine

            return K2Engine(self._compiler._fsas, self.config)
        if scores.is_cuda:
            from snowfall_like.objectives.triton_engine import TritonEngine

            return TritonEngine(self._compiler._graphs, self.config)
        return FusedEngine(self._compiler._graphs, self.config)


class _Terms:
    """Both terms for each utterance of one batch. A dropped utterance's value is not finite."""

    def __init__(
        self,
        engine: Engine,
        graphs: GraphSource,
        config: LossConfig,
        batch: UsableBatch,
        bigram: Tensor,
    ) -> None:
        self._engine, self._graphs, self._config = engine, graphs, config
        self._scores, self._lengths, self._bigram = batch.scores, batch.lengths, bigram
        self._words = [graphs.packed.word_ids(text) for text in batch.texts]
        self._chains = [graphs.packed.chain(words) for words in self._words]
        self._numerator = engine.numerator(self._scores, self._lengths, self._chains, bigram)
        boosted = self._scores
        if config.boost:
            boosted = boosted - config.boost * self._numerator.occupancy()
        self._denominator = self._competitors(config.denominator, boosted, 1.0)

    def _competitors(self, graph: str, scores: Tensor, lm_scale: float) -> Paths:
        if graph == "decoding":
            return self._engine.decoding(scores, self._lengths, lm_scale)
        return self._engine.denominator(scores, self._lengths, self._bigram * lm_scale)

    def mmi(self) -> Tensor:
        return self._config.den_scale * self._denominator.totals - self._numerator.totals

    def risk(self) -> Tensor:
        config = self._config
        unscaled = config.acoustic_scale == config.lm_scale == 1
        scores = (
            self._scores if config.acoustic_scale == 1 else self._scores * config.acoustic_scale
        )
        if config.risk == "mwer":
            return self._word_errors(
                scores, self._engine.decoding(scores, self._lengths, config.lm_scale)
            )

        graph = config.competitors
        if graph == "auto":
            graph = "decoding" if config.risk == "posterior" else "bigram"
        reference, competitors = self._numerator, self._denominator
        if not unscaled:
            reference = self._engine.numerator(
                scores, self._lengths, self._chains, self._bigram * config.lm_scale
            )
        if not unscaled or config.boost or graph != config.denominator:
            competitors = self._competitors(graph, scores, config.lm_scale)

        if config.risk == "posterior":
            pair = reference.posteriors(config.labels), competitors.posteriors(config.labels)
            risk = risks.posterior_distance(*pair, config.tolerance)
        elif config.risk == "smbr":
            risk = risks.frame_errors(
                reference.occupancy(), competitors.posteriors("tokens"), config.tolerance
            )
        else:
            pair = reference.posteriors("onsets"), competitors.posteriors("onsets")
            risk = risks.token_errors(*pair, config.tolerance)
        return risk.masked_fill(~competitors.totals.isfinite(), torch.inf)

    def _word_errors(self, scores: Tensor, competitors: WordPaths) -> Tensor:
        """Each hypothesis is scored over all its alignments, by its own numerator with G for P."""
        graphs, lists = self._graphs, competitors.hypotheses(self._config.nbest)
        owners = [n for n, hypotheses in enumerate(lists) for _ in hypotheses]
        flat = [words for hypotheses in lists for words in hypotheses]
        missing = scores.new_full((), torch.inf, dtype=torch.float64)
        if not flat:
            return missing.expand(len(lists))
        chains = [graphs.packed.chain(words) for words in flat]
        rows = scores.index_select(0, torch.tensor(owners, device=scores.device))
        lengths = [self._lengths[n] for n in owners]
        totals = self._engine.numerator(
            rows, lengths, chains, torch.zeros_like(self._bigram)
        ).totals
        totals = totals + self._config.lm_scale * totals.new_tensor(
            [graphs.word_log_probs[words].sum() for words in flat]
        )
        groups = zip(
            self._words, lists, totals.split([len(hypotheses) for hypotheses in lists]), strict=True
        )
        return torch.stack([risks.word_errors(*group) if group[1] else missing for group in groups])
