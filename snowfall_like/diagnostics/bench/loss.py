"""Forward plus backward of the fused engine, beside the k2 engine and torch's CTC loss."""

import importlib.util
import logging
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.diagnostics.bench.measure import peak_bytes, timed
from snowfall_like.diagnostics.bench.workload import LossBatch, Utterance, Workload
from snowfall_like.engines.intersect import EngineName, choose_engine
from snowfall_like.engines.paths import Beams
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Topology
from snowfall_like.lang.lexicon import first_pronunciations
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import MmiMbrLoss

logger = logging.getLogger(__name__)

Contender = Callable[[LossBatch], Tensor]  # gives the gradient to the log-probabilities
Row = dict[str, Any]

MMI, REFERENCE = LossConfig(mbr_weight=0.0), LossConfig()
_BEAMS = "lattice_beam", "search_beam", "output_beam", "min_active", "max_active"
_KINDS = "peaked", "flat"
_SCALE = 10
_GRAPH_NGRAMS = 400, 2000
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

    def pieces(self, size: int = 500) -> Iterator[Row]:
        """k2 takes part only with the pruned P: with all pairs it would pass its limit on arcs."""
        try:
            bench = replace(self, workload=self.workload.with_pieces(size))
        except InputError:
            logger.warning(
                "the transcripts are too few for %d pieces, so that job is left out", size
            )
            return
        config = replace(MMI, pruned_bigram=True)
        pruned = bench._engines(config, config) | {"ctc": bench._ctc}
        full = {"fused": bench._contender(MMI, "fused"), "ctc": bench._ctc}
        yield from (bench._race(f"MMI, {size} tokens", k, pruned, costly=True) for k in _KINDS)
        yield from (bench._race(f"MMI, {size} tokens, all pairs", k, full) for k in _KINDS)

    def graph(self) -> Iterator[Row]:
        """A user's graph: token 4-grams of the transcripts, pruned to two sizes.

        Ours is summed in full. k2 gets the reference beams, in both of its intersections.
        """
        lexicon = self.workload.compiler.lexicon
        texts = [first_pronunciations(lexicon, text) for text in self.workload.transcripts]
        spelt = [[lexicon.tokens[token] for token in text] for text in texts]
        for ngrams in _GRAPH_NGRAMS:
            model = train_ngram(spelt, 4, max_ngrams=ngrams)
            graph = Topology().expand(TokenGraph.from_ngrams(model, lexicon.tokens))
            job, ours = f"a 4-gram of {graph.num_arcs:,} arcs", self._sum(graph, "fused", None)
            for suffix, bounds in ("", None), (", k2 with a search beam", REFERENCE.beams):
                k2 = {"k2": self._sum(graph, "k2", bounds)} if _has_k2() else {}
                if k2 or not bounds:
                    yield self._race(job + suffix, "peaked", {"fused": ours, **k2})

    def scaling(self) -> Iterator[Row]:
        """The fused engine on ten times the batch, and on the same utterances joined in tens."""
        for job, config, kind in (
            ("MMI", MMI, "peaked"),
            ("MMI", MMI, "flat"),
            ("MMI + MBR", REFERENCE, "peaked"),
        ):
            drawn = self.workload.draw(_SCALE * self.utterances)
            tenths = [drawn[first::_SCALE] for first in range(_SCALE)]
            joined = [_join(group, kind) for group in zip(*tenths, strict=True)]
            fused = self._contender(config, "fused")
            base = self._cost(fused, tenths, kind)
            for grown, utterances in ("frames", joined), ("batch", drawn):
                seconds, memory = self._cost(fused, [utterances], kind)
                yield {
                    "job": job,
                    "output": kind,
                    "ten_times_the": grown,
                    "time_ratio": seconds / base[0],
                    "memory_ratio": memory / base[1] if base[1] else None,
                }

    def _cost(
        self, contender: Contender, groups: Sequence[Sequence[Utterance]], kind: str
    ) -> tuple[float, float]:
        """The mean over `groups` of a call's time and of its peak memory."""
        calls = [partial(contender, LossBatch.of(group, kind, self.device)) for group in groups]
        calls[0]()
        memory = [peak_bytes(call, self.device) or 0 for call in calls]
        times = [min(timed(call, self.device)[0] for _ in range(3)) for call in calls]
        return statistics.mean(times), statistics.mean(memory)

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
        if _has_k2():
            contenders["k2"] = self._contender(k2, "k2")
        return contenders

    def _contender(self, config: LossConfig, engine: EngineName) -> Contender:
        criterion = MmiMbrLoss(self.workload.compiler, config, engine).to(self.device)

        def run(batch: LossBatch) -> Tensor:
            scores = batch.log_probs.detach().requires_grad_()
            total = criterion(scores, batch.lengths, batch.texts).total
            return torch.autograd.grad(total, [scores, *criterion.parameters()])[0]

        return run

    def _sum(self, graph: Graph, name: EngineName, beams: Beams | None) -> Contender:
        engine = choose_engine(name, self.device, REFERENCE.lattice_beam)

        def run(batch: LossBatch) -> Tensor:
            scores = batch.log_probs.detach().requires_grad_()
            paths = engine(scores, batch.lengths.tolist(), graph, None, beams)
            return torch.autograd.grad(paths.totals.sum(), scores)[0]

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


def _has_k2() -> bool:
    return importlib.util.find_spec("k2") is not None


def _join(utterances: Sequence[Utterance], kind: str) -> Utterance:
    text = " ".join(utterance.text for utterance in utterances)
    return Utterance(text, {kind: torch.cat([u.outputs[kind] for u in utterances])})
