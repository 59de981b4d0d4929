"""Forward plus backward of the fused engine, beside the k2 engine and torch's CTC loss."""

import importlib.util
import logging
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.diagnostics.bench.measure import peak_bytes, timed
from snowfall_like.diagnostics.bench.workload import LossBatch, Workload
from snowfall_like.engines.intersect import EngineName
from snowfall_like.lang.lexicon import first_pronunciations
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import MmiMbrLoss

logger = logging.getLogger(__name__)

Contender = Callable[[LossBatch], Tensor]  # gives the gradient to the log-probabilities
Row = dict[str, Any]

MMI, REFERENCE = LossConfig(mbr_weight=0.0), LossConfig()
_BEAMS = "lattice_beam", "search_beam", "output_beam", "min_active", "max_active"
_KINDS = "peaked", "flat"
_PIECES = 500
# With a large graph and flat output, k2 takes about a gigabyte for each utterance.
_FLAT_UTTERANCES = 2


@dataclass(frozen=True)
class LossBench:
    workload: Workload
    device: torch.device
    utterances: int
    rounds: int
    seconds: float  # a job stops early, after a whole round, once it has taken this long

    def mmi(self) -> Iterator[Row]:
        contenders = self._engines(MMI, MMI) | {"ctc": self._ctc}
        return (self._race("MMI", kind, contenders) for kind in _KINDS)

    def mbr(self) -> Iterator[Row]:
        contenders = self._engines(REFERENCE, REFERENCE)
        return (
            self._race("MMI + MBR, reference beams", kind, contenders, costly=True)
            for kind in _KINDS
        )

    def recipe(self) -> Iterator[Row]:
        """Fused at the recipe's beams and k2 at the reference ones. The MBR term starts late in a
        recipe, so it never meets flat output."""
        own = self.workload.recipe_loss
        if own is not None:
            narrow = replace(REFERENCE, **{name: getattr(own, name) for name in _BEAMS})
            wide = replace(own, **{name: getattr(REFERENCE, name) for name in _BEAMS})
            yield self._race(
                "MMI + MBR, recipe's beams", "peaked", self._engines(narrow, REFERENCE)
            )
            yield self._race("the recipe's loss", "peaked", self._engines(own, wide))

    def pieces(self) -> Iterator[Row]:
        """k2 takes part only with the pruned P: with all pairs it would pass its limit on arcs."""
        try:
            bench = replace(self, workload=self.workload.with_pieces(_PIECES))
        except InputError:
            logger.warning(
                "the transcripts are too few for %d pieces, so that job is left out", _PIECES
            )
            return
        config = replace(MMI, pruned_bigram=True)
        pruned = bench._engines(config, config) | {"ctc": bench._ctc}
        full = {"fused": bench._contender(MMI, "fused"), "ctc": bench._ctc}
        yield from (bench._race(f"MMI, {_PIECES} tokens", k, pruned, costly=True) for k in _KINDS)
        yield from (bench._race(f"MMI, {_PIECES} tokens, all pairs", k, full) for k in _KINDS)

    def _race(
        self, job: str, kind: str, contenders: Mapping[str, Contender], costly: bool = False
    ) -> Row:
        """In each round, all contenders take turns on one new batch."""
        logger.info("timing %s on %s output", job, kind)
        size = self.utterances
        if costly and kind == "flat":
            size = min(size, _FLAT_UTTERANCES)

        def calls(count: int) -> tuple[LossBatch, dict[str, Callable[[], Tensor]]]:
            batch = LossBatch.of(self.workload.draw(count), kind, self.device)
            return batch, {name: partial(run, batch) for name, run in contenders.items()}

        for call in calls(1)[1].values():
            call()
        memory = {n: peak_bytes(call, self.device) for n, call in calls(size)[1].items()}
        times: dict[str, list[float]] = {name: [] for name in contenders}
        frames: list[int] = []
        cosines = []
        while len(frames) < self.rounds and sum(map(sum, times.values())) < self.seconds:
            batch, turns = calls(size)
            gradients = {}
            for name, call in turns.items():
                seconds, gradients[name] = timed(call, self.device)
                times[name].append(seconds)
            frames.append(int(batch.lengths.sum()))
            if "k2" in gradients:
                pair = [gradients[name].flatten().double() for name in ("fused", "k2")]
                cosines.append(torch.cosine_similarity(pair[0], pair[1], dim=0).item())
        return {
            "job": job,
            "output": kind,
            "utterances": size,
            "rounds": len(frames),
            "frames": round(statistics.mean(frames)),
            "tokens": len(self.workload.compiler.lexicon.tokens),
            "seconds": {name: statistics.median(own) for name, own in times.items()},
            "peak_bytes": memory,
            "time_over_fused": {
                name: statistics.median(a / b for a, b in zip(own, times["fused"], strict=True))
                for name, own in times.items()
                if name != "fused"
            },
            "least_cosine": min(cosines, default=None),
        }

    def _engines(self, fused: LossConfig, k2: LossConfig) -> dict[str, Contender]:
        contenders = {"fused": self._contender(fused, "fused")}
        if importlib.util.find_spec("k2"):
            contenders["k2"] = self._contender(k2, "k2")
        return contenders

    def _contender(self, config: LossConfig, engine: EngineName) -> Contender:
        criterion = MmiMbrLoss(self.workload.compiler, config, engine).to(self.device)

        def run(batch: LossBatch) -> Tensor:
            scores = batch.log_probs.detach().requires_grad_()
            total = criterion(scores, batch.lengths, batch.texts).total
            return torch.autograd.grad(total, [scores, *criterion.parameters()])[0]

        return run

    def _ctc(self, batch: LossBatch) -> Tensor:
        scores = batch.log_probs.detach().requires_grad_()
        targets = [
            first_pronunciations(self.workload.compiler.lexicon, text) for text in batch.texts
        ]
        total = torch.nn.functional.ctc_loss(
            scores.transpose(0, 1),
            torch.tensor([token for tokens in targets for token in tokens], device=self.device),
            batch.lengths,
            torch.tensor([len(tokens) for tokens in targets]),
            reduction="sum",
        )
        return torch.autograd.grad(total, scores)[0]
