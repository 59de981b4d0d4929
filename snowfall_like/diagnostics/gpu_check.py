"""All that a GPU should show, as one table. On the CPU the same jobs are rehearsed, much smaller.

A job that fails becomes a row, and the others still run.

`step` trains on noise with generated transcripts. It adds a trained model's peaks to the network's
output, since MBR starts late in a real run. The loss's time is that between two CUDA events, at the
network's output and when its gradient comes back. The busy share is the time of kernels and copies
in a few profiled steps, over that of as many steps without the profiler.
"""

import importlib.metadata
import json
import logging
import platform
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from snowfall_like import __version__
from snowfall_like.base.config import SHIPPED
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.prepare import PrepareConfig, prepare
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.diagnostics.bench.loss import LossBench
from snowfall_like.diagnostics.bench.step import last_phase, time_steps
from snowfall_like.diagnostics.bench.vocabulary import vocabulary_rows
from snowfall_like.diagnostics.bench.workload import (
    LossBatch,
    Utterance,
    Workload,
    generated_workload,
)
from snowfall_like.diagnostics.host_work import HostWork, host_work
from snowfall_like.engines import agreement
from snowfall_like.engines.gpu import gpu_paths
from snowfall_like.lang.lang_dir import from_ngrams
from snowfall_like.lang.lexicon import first_pronunciations
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.objectives.mmi_loss import MmiLoss
from snowfall_like.recipes.demo import CONFIG, demo_stages
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.recipes.runner import run_stages
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.training.acoustic import TrainConfig, build_task

logger = logging.getLogger(__name__)

FAILED = "FAILED"
_CONFORMER = SHIPPED / "librispeech" / "100h.yaml"
_FRAME_SECONDS = 0.04
_LEAST_COSINE, _MOST_WER = 0.99, 10.0
# The aims for an H100. Missing one is no failure.
_TIMES_CTC, _TIMES_CTC_WITH_PIECES, _LOSS_SHARE, _BUSY_SHARE = 1.5, 3.0, 0.25, 0.9
_PIECES = 1024
# And for the host's part in MMI. The training loop adds one wait, to read a step's figures.
_HOST_UTTERANCES, _HOST_CALLS, _HOST_PIECES = 21, 15, 500
_MOST_HOST_WORK = HostWork(seconds=1e-3, operations=40, launches=10, waits=0)


class Row(NamedTuple):
    check: str
    result: str
    wanted: str = ""
    verdict: str = ""


class Sizes(NamedTuple):
    utterances: int  # of about 14 seconds, in a batch
    rounds: int
    steps: int
    corpus: tuple[int, int]  # the words and the transcripts behind the risk's competitors
    settings: tuple[str, ...]  # of the Conformer's training


# train-clean-100 has 28,539 transcripts and about 34,000 words. A few of these are never drawn.
FULL = Sizes(21, 9, 15, (35_000, 28_539), ("data.buckets=5",))
REHEARSAL = Sizes(
    2, 1, 1, (1_000, 200), ("data.batch_seconds=30", "model.options={width: 32, layers: 1}")
)


@dataclass
class GpuCheck:
    device: torch.device
    folder: Path  # for generated data and models
    sizes: Sizes

    def run(self, jobs: tuple[str, ...]) -> list[Row]:
        rows = []
        for job in jobs:
            start = time.perf_counter()
            try:
                for row in getattr(self, job)():
                    logger.info("gpu-check: %s", "; ".join(filter(None, row)))
                    rows.append(row)
            except (Exception, SystemExit) as fault:
                logger.warning("the job %s failed:\n%s", job, traceback.format_exc())
                lines = str(fault).strip().splitlines() or [""]
                rows.append(Row(job, f"{type(fault).__name__}: {lines[0]}", verdict=FAILED))
            rows.append(Row(f"the job `{job}` took", f"{time.perf_counter() - start:.0f} s"))
        return rows

    def as_text(self, rows: list[Row]) -> str:
        where = "A rehearsal on the CPU, which says nothing about a GPU's speed"
        if self._is_real:
            card = torch.cuda.get_device_properties(self.device)
            where = f"{card.name}, sm_{card.major}{card.minor}, CUDA {torch.version.cuda}"
        found = {d.name: d.version for d in importlib.metadata.distributions()}
        stack = ", ".join(f"{n} {found.get(n)}" for n in ("torch", "triton", "numba", "numpy"))
        title = f"{where}\nsnowfall-like {__version__}, Python {platform.python_version()}, {stack}"
        return f"{title}\n\n{markdown_table([name.title() for name in Row._fields], rows)}"

    def kernels(self) -> Iterator[Row]:
        problems = agreement.small_problems()
        problems |= agreement.hard_problems() if self._is_real else {}
        for name, problem in problems.items():
            error = agreement.largest_error(gpu_paths, self.device, problem)
            check, limit = f"kernels' error on {name}", agreement.TOLERANCE
            yield _test(check, f"{error:.1e}", f"at most {limit:.0e}", error <= limit)

    def loss(self) -> Iterator[Row]:
        utterances, gradients = self._recipe.draw(self.sizes.utterances), []
        for device in self.device, torch.device("cpu"):
            scores, lengths, texts = LossBatch.of(utterances, "peaked", device)
            criterion = MmiMbrLoss(self._recipe.compiler, self._config.loss).to(device)
            criterion(scores.requires_grad_(), lengths, texts).total.backward()
            assert scores.grad is not None
            gradients.append(scores.grad.flatten().double().cpu())
        cosine = float(torch.cosine_similarity(gradients[0], gradients[1], dim=0))
        check, wanted = "MMI + MBR, gradient's cosine to the CPU's", f"at least {_LEAST_COSINE}"
        yield _test(check, f"{cosine:.5f}", wanted, cosine >= _LEAST_COSINE)

    def host(self) -> Iterator[Row]:
        """`MmiMbrLoss` as in `train`, where another thread has prepared the batch."""
        pieces = self._workload.with_pieces(_HOST_PIECES)
        for name, workload, calls in (
            ("MmiMbrLoss", self._workload, _calls_with_texts),
            ("MmiMbrLoss", pieces, _calls_with_texts),
            ("MmiLoss", pieces, _calls_with_ids),
        ):
            draws = (workload.draw(_HOST_UTTERANCES) for _ in range(_HOST_CALLS))
            batches = [LossBatch.of(drawn, "peaked", torch.device("cpu")) for drawn in draws]
            work = host_work(partial(calls, workload), batches, self.device)
            job = f"{name}, {len(workload.compiler.lexicon.tokens)} tokens"
            labels = "host time in the training thread", "torch operations", "launches", "waits"
            for label, found, most in zip(labels, work, _MOST_HOST_WORK, strict=True):
                shown = [f"{1e3 * x:.2f} ms" if "time" in label else str(x) for x in (found, most)]
                verdict = "met" if found <= most else "missed"
                yield Row(f"{job}: {label}", shown[0], f"at most {shown[1]}", verdict)

    def ctc(self) -> Iterator[Row]:
        bench = LossBench(self._workload, self.device, *self.sizes[:2], seconds=5)
        for race in bench.mmi():
            check = "{job}, {utterances} {output} utterances".format(**race)
            ratio = 1 / race["time_over_fused"]["ctc"]
            yield self._beside_ctc(check, race["seconds"]["ctc"], ratio, _TIMES_CTC)
        for row in vocabulary_rows(*self.sizes[:2], self.device, (_PIECES,)):
            for name, ratio in row["time_over_ctc"].items():
                check = f"{name}, {_PIECES:,} tokens, {row['output']}"
                yield self._beside_ctc(check, row["ctc_seconds"], ratio, _TIMES_CTC_WITH_PIECES)

    def step(self) -> Iterator[Row]:
        """The 100-hour recipe's training, on noise with the workload's transcripts."""
        config, workload = self._config, self._recipe
        utterances = workload.draw(self.sizes.utterances * (2 * self.sizes.steps + 6))
        train, lexicon = _noise_set(utterances, self.folder), workload.compiler.lexicon
        words = train_ngram([utterance.text.split() for utterance in utterances], 1)
        lang = from_ngrams(lexicon, words).save(self.folder / "lang")
        # The competitors are those of the whole corpus, and not of the few utterances timed.
        few = replace(config, objective=replace(config.objective, lm_ngrams=0))
        task = build_task(few, train, lang)
        task.criterion = MmiMbrLoss(workload.compiler, config.loss)
        spoken = {word for text in workload.transcripts for word in text.split()}
        yield Row("the risk's competitors", f"{len(spoken):,} words, with a pruned trigram")
        # MBR starts late in a run, so the untrained network is given a trained one's peaks.
        peaks = {text: outputs["peaked"].to(self.device) for text, outputs in utterances}

        def add_peaks(module: object, inputs: tuple[Tensor, Tensor, list[str]]) -> tuple[Any, ...]:
            scores, lengths, texts = inputs
            if texts[0]:  # the loop first rehearses on an empty text
                added = pad_sequence([peaks[text] for text in texts], batch_first=True)
                added = torch.nn.functional.pad(added, (0, 0, 0, scores.shape[1] - added.shape[1]))
                scores = (scores + added).log_softmax(2)
            return scores, lengths, texts

        task.criterion.register_forward_pre_hook(add_peaks)
        step = time_steps(task, train, config, self.sizes.steps)
        check = f"a Conformer's step on {config.data.batch_seconds:g} s, with MMI + MBR and CTC"
        yield Row(check, f"{1e3 * step['seconds']:.0f} ms")
        share, wanted = step["loss_share"], f"at most {_LOSS_SHARE:.0%}"
        yield self._aim("the loss's share of it", f"{share:.0%}", wanted, share <= _LOSS_SHARE)
        if self._is_real:
            share, wanted = step["busy_share"], f"at least {_BUSY_SHARE:.0%}"
            yield self._aim("the GPU is busy", f"{share:.0%}", wanted, share >= _BUSY_SHARE)

    def demo(self) -> Iterator[Row]:
        out = self.folder / "demo"
        stages = demo_stages(Recipe.read(out, CONFIG, (), shipped=True, device=self.device.type))
        run_stages([stage for stage in stages if not stage.prints_results], out)
        wer = json.loads((out / "decode" / "wer.json").read_text())["wer"]
        check = "WER of the demo, on generated speech"
        yield _test(check, f"{wer:.2f}%", f"at most {_MOST_WER:g}%", wer <= _MOST_WER)

    @property
    def _is_real(self) -> bool:
        return self.device.type == "cuda"

    @cached_property
    def _workload(self) -> Workload:
        torch.manual_seed(0)
        return generated_workload()

    @cached_property
    def _config(self) -> TrainConfig:
        return last_phase(TrainConfig.read(_CONFORMER, self.sizes.settings), self.device.type)

    @cached_property
    def _recipe(self) -> Workload:
        """As large as the 100-hour recipe's corpus, with the competitors of its objective."""
        torch.manual_seed(0)
        workload = generated_workload(self.sizes.corpus)
        lexicon, texts = workload.compiler.lexicon, workload.transcripts
        lm, ngrams = (
            train_ngram([text.split() for text in texts], 3),
            self._config.objective.lm_ngrams,
        )
        return replace(workload, compiler=GraphCompiler(lexicon, texts, lm=lm, lm_ngrams=ngrams))

    def _beside_ctc(self, check: str, ctc_seconds: float, ratio: float, most: float) -> Row:
        result = f"{ratio:.2f} times CTC's {1e3 * ctc_seconds:.1f} ms"
        return self._aim(check, result, f"at most {most:g} times", ratio <= most)

    def _aim(self, check: str, result: str, wanted: str, is_met: bool) -> Row:
        if not self._is_real:
            return Row(check, result)
        return Row(check, result, f"{wanted} on an H100", "met" if is_met else "missed")


def _test(check: str, result: str, wanted: str, passes: bool) -> Row:
    return Row(check, result, wanted, "ok" if passes else FAILED)


def _calls_with_texts(
    workload: Workload, batches: Sequence[LossBatch], device: torch.device
) -> Iterator[Callable[[], None]]:
    criterion = MmiMbrLoss(workload.compiler, LossConfig(mbr_weight=0)).to(device)

    def call(*arguments: Any) -> None:
        criterion(*arguments).total.backward()

    for log_probs, lengths, texts in batches:
        criterion.zero_grad()
        criterion.prepare(texts, device)
        yield partial(call, log_probs.to(device, copy=True).requires_grad_(), lengths, texts)


def _calls_with_ids(
    workload: Workload, batches: Sequence[LossBatch], device: torch.device
) -> Iterator[Callable[[], None]]:
    lexicon = workload.compiler.lexicon
    spell = partial(first_pronunciations, lexicon)
    criterion = MmiLoss(len(lexicon.tokens), map(spell, workload.transcripts), zero_infinity=False)

    def call(*arguments: Tensor) -> None:
        criterion(*arguments).backward()

    for log_probs, lengths, texts in batches:
        targets = [torch.tensor(spell(text)) for text in texts]
        scores = log_probs.to(device).transpose(0, 1).requires_grad_()
        yield partial(call, scores, torch.cat(targets), lengths, torch.tensor([*map(len, targets)]))


def _noise_set(utterances: list[Utterance], folder: Path) -> PreparedSet:
    """Each utterance is the start of one file of noise, and as long as its scores."""
    durations = [len(outputs["peaked"]) * _FRAME_SECONDS for _, outputs in utterances]
    noise = np.random.default_rng(0).normal(0, 0.05, round((max(durations) + 1) * SAMPLE_RATE))
    soundfile.write(folder / "noise.wav", noise, SAMPLE_RATE)
    rows = (
        {"id": f"u{n}", "audio": "noise.wav", "start": 0, "end": end, "text": utterance.text}
        for n, (utterance, end) in enumerate(zip(utterances, durations, strict=True))
    )
    (folder / "noise.jsonl").write_text("\n".join(map(json.dumps, rows)))
    prepare(folder / "noise.jsonl", folder / "noise", PrepareConfig(keep_text=True))
    return PreparedSet(folder / "noise")
