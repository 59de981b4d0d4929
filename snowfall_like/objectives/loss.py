"""Lattice-free MMI plus a minimum Bayes risk term."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.engines.intersect import EngineName, check_engine_name, choose_engine
from snowfall_like.engines.paths import Beams, Engine, Paths
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Expansion
from snowfall_like.objectives import risks
from snowfall_like.objectives.batch_graphs import BatchGraphs, OwnDenominator, Weighted, overrides
from snowfall_like.objectives.bigram import TokenBigram
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.faulty import with_filler
from snowfall_like.objectives.output import LossOutput, UsableBatch

logger = logging.getLogger(__name__)
# The two totals come from different kernels, so where they are equal they differ by up to this.
_ROUNDING = 1e-3


class MmiMbrLoss(nn.Module):
    """`mmi + mbr_weight * mbr`, summed over a batch.

    Its parameters are those of the bigram P: give them to the optimiser with the model's.
    A `denominator` takes the place of P, in the numerators too. A `risk` takes the place of
    `config.risk`: it maps the reference's and the competitors' `Paths` to (N,) values.
    """

    def __init__(
        self,
        compiler: GraphCompiler,
        config: LossConfig | None = None,
        engine: EngineName = "auto",
        *,
        denominator: Graph | TokenGraph | None = None,
        risk: risks.Risk | None = None,
    ) -> None:
        super().__init__()
        check_engine_name(engine)
        self.config = LossConfig() if config is None else config
        self.engine = engine
        self.bigram = TokenBigram(compiler._graphs.first_bigram)
        self._compiler, self._own_risk = compiler, risk
        if denominator is not None and self.config.denominator != "bigram":
            raise InputError("give a denominator or config.denominator='decoding', not both")
        if self.config.transcript_errors and (denominator or not compiler._graphs.full.ctc):
            raise InputError("transcript_errors needs the bigram P and one of CTC's topologies")
        if self.config.risk == "mwer" and risk is None and compiler._graphs.with_lm:
            raise InputError("risk 'mwer' needs the unigram; leave out the compiler's `lm`")
        for method, rival, is_given in (
            ("numerator_fsa", "transcript_errors", self.config.transcript_errors),
            ("denominator_fsa", "denominator=", denominator),
        ):
            if is_given and overrides(compiler, method):
                raise InputError(f"{rival} would replace the compiler's own {method}; drop one")
        self._denominator = OwnDenominator(denominator, compiler._graphs) if denominator else None

    def forward(
        self,
        log_probs: Tensor,
        lengths: Tensor,
        texts: Sequence[str] | None = None,
        *,
        mbr_scale: float = 1.0,
        numerators: Sequence[Graph | TokenGraph] | None = None,
    ) -> LossOutput:
        """The loss of (N, T, V) `log_probs` with (N,) `lengths`, in any order.

        `mbr_scale` multiplies `mbr_weight` in this call, for schedules. An utterance that is too
        short for its text, holds a non-finite score or has an empty lattice leaves both terms.

        `numerators` take the place of the texts. Like a text, a `TokenGraph` gets the denominator's
        scores and the topology; a `Graph` is used as it is.
        """
        if texts is None and numerators is None:
            raise ValueError("give the texts, or numerators=")
        if numerators is not None and self.config.transcript_errors:
            raise ValueError("transcript_errors needs the texts, and no numerators=")
        batch = UsableBatch.of(log_probs, lengths, texts, self._compiler._graphs.columns)
        if numerators is not None and len(numerators) != len(batch.lengths):
            count = len(batch.lengths)
            raise ValueError(f"log_probs has {count} utterances, with {len(numerators)} numerators")
        texts = [] if texts is None else list(texts)
        config, bigram = self.config, self.bigram.log_probs()
        weight = config.mbr_weight * mbr_scale
        if batch.lengths:
            sources = self._compiler, self._denominator, config.pruned_bigram
            graphs = BatchGraphs(*sources, bigram, texts, numerators)
            terms = _Terms(self._engine(log_probs.device), graphs, config, batch)
            # First, as the sweeps that give the risk its posteriors give MMI its totals too.
            mbr = terms.risk(self._own_risk) if weight else None
            mmi = terms.mmi()
        else:
            mmi = mbr = batch.scores.sum((1, 2)).double()
        # P may have had no part, and DDP waits for a gradient to each parameter on every rank.
        if self._denominator or numerators is not None or not batch.lengths:
            mmi = mmi + bigram[:0].sum().to(mmi.device)
        output = batch.output(mmi, torch.zeros_like(mmi) if mbr is None else mbr, weight)
        for n in output.dropped_indices if texts and logger.isEnabledFor(logging.DEBUG) else ():
            logger.debug("dropped utterance %d (%d frames): %s", n, lengths[n], texts[n])
        return output

    def _engine(self, device: torch.device) -> Engine:
        """It raises `InputError` if the engine cannot be had."""
        return choose_engine(self.engine, device, self.config.lattice_beam)


class _Terms:
    """Both terms for each utterance of one batch. A dropped utterance's value is not finite."""

    def __init__(
        self, engine: Engine, graphs: BatchGraphs, config: LossConfig, batch: UsableBatch
    ) -> None:
        self._engine, self._graphs, self._config = engine, graphs, config
        self._scores, self._lengths = batch.scores, batch.lengths
        self._numerator = self._intersect(self._scores, graphs.numerators(1.0))
        boosted = self._scores
        if config.boost:
            boosted = boosted - config.boost * self._numerator.occupancy()
        self._denominator = self._competitors(config.denominator, boosted, 1.0)

    def _intersect(self, scores: Tensor, graphs: Weighted, beams: Beams | None = None) -> Paths:
        return self._engine.intersect(scores, self._lengths, *graphs, beams)

    def _competitors(self, graph: str, scores: Tensor, lm_scale: float) -> Paths:
        if graph == "bigram":
            return self._intersect(scores, self._graphs.denominators(lm_scale))
        beams = Beams(*(getattr(self._config, name) for name in Beams._fields))
        return self._intersect(scores, self._graphs.decoding(lm_scale), beams)

    def mmi(self) -> Tensor:
        numerator = self._numerator
        if rate := self._config.transcript_errors:
            graphs, counts = self._graphs.faulty_numerators(self._lengths, rate)
            scores = with_filler(self._scores, self._lengths, counts, self._denominator)
            numerator = self._intersect(scores, graphs)
        mmi = self._config.den_scale * self._denominator.totals - numerator.totals
        error = mmi.detach()
        return mmi - error.masked_fill(~((error < 0) & (error > -_ROUNDING)), 0.0)

    def risk(self, own: risks.Risk | None) -> Tensor:
        config, scores = self._config, self._scores
        graph = config.competitors
        if graph == "auto":
            graph = "bigram" if config.risk in ("smbr", "mpe") else "decoding"
        reference, competitors = self._numerator, self._denominator
        scaled = not config.acoustic_scale == config.lm_scale == 1
        if scaled:
            scores = scores * config.acoustic_scale
            reference = self._intersect(scores, self._graphs.numerators(config.lm_scale))
        if scaled or config.boost or graph != config.denominator:
            competitors = self._competitors(graph, scores, config.lm_scale)

        values = (self._built_in(scores) if own is None else own)(reference, competitors)
        if not isinstance(values, Tensor) or values.shape != (len(self._lengths),):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(f"a risk must give one value an utterance, as a tensor, not {found}")
        return values.double().masked_fill(~competitors.totals.isfinite(), torch.inf)

    def _built_in(self, scores: Tensor) -> risks.Risk:
        config = self._config
        if config.risk == "mwer":
            totals = partial(self._sentence_totals, scores)
            return partial(risks.word_errors, count=config.nbest, sentence_totals=totals)
        if config.risk == "posterior":
            return partial(risks.posterior_distance, labels=config.labels, reach=config.tolerance)
        errors = risks.frame_errors if config.risk == "smbr" else risks.token_errors
        return partial(errors, reach=config.tolerance)

    def _sentence_totals(
        self, scores: Tensor, owners: list[int], sentences: list[list[int]]
    ) -> Tensor:
        """Each sentence over all its alignments to its owner's frames, with G's scaled score."""
        source = self._graphs.source
        chains = [Expansion(source.topology, source.chain(words)) for words in sentences]
        rows = scores.index_select(0, to_device(torch.tensor(owners), scores.device))
        totals = self._engine.intersect(rows, [self._lengths[n] for n in owners], chains).totals
        grammar = torch.tensor([source.word_log_probs[words].sum() for words in sentences])
        return totals + self._config.lm_scale * to_device(grammar, scores.device)
