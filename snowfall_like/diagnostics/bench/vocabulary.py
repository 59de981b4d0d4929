"""MMI beside torch's CTC loss as the vocabulary grows, on generated targets and scores."""

import logging
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snowfall_like.diagnostics.bench.measure import peak_bytes, timed
from snowfall_like.lang.lexicon import BLANK, Lexicon
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.objectives.mmi_loss import MmiLoss
from snowfall_like.scoring.markdown import markdown_table

logger = logging.getLogger(__name__)

_SIZES = 500, 1_024, 5_000, 32_000
# About 20 hours of speech. Drawn independently, its tokens have more distinct pairs than text has.
_SENTENCES, _SENTENCE_TOKENS = 6_000, 50
_FRAMES, _FRAMES_PER_TOKEN = (200, 400), 6  # 8 to 16 seconds at 25 frames a second
_MOST_SCORES = 2**26  # beyond this many in a batch, its utterances are made shorter
_LOSSES = "MmiLoss", "MmiMbrLoss"


def vocabulary_rows(
    utterances: int, rounds: int, device: torch.device, sizes: tuple[int, ...] = ()
) -> Iterator[dict[str, Any]]:
    """Forward plus backward. In each round the three losses take turns on the same batch."""
    for size in sizes or _SIZES:
        rng, zipf = np.random.default_rng(0), 1 / np.arange(1, size)
        draw: Callable[..., Any] = partial(rng.choice, np.arange(1, size), p=zipf / zipf.sum())
        shrink = min(_MOST_SCORES / (utterances * _FRAMES[1] * size), 1.0)
        frames = np.ceil(shrink * rng.integers(*_FRAMES, utterances)).astype(int).tolist()
        targets = [draw(length // _FRAMES_PER_TOKEN).tolist() for length in frames]
        losses = _losses(size, draw((_SENTENCES, _SENTENCE_TOKENS)), targets, frames, device)
        for kind in "peaked", "flat":
            logger.info("timing %d tokens on %s output", size, kind)
            scores = _scores(size, targets, frames, kind).to(device).requires_grad_()
            calls = {name: partial(_gradient, loss, scores) for name, loss in losses.items()}
            for call in calls.values():
                call()
            memory = {name: peak_bytes(call, device) for name, call in calls.items()}
            turns = [
                {n: timed(call, device)[0] for n, call in calls.items()} for _ in range(rounds)
            ]
            yield {
                "tokens": size,
                "output": kind,
                "frames": sum(frames),
                "ctc_seconds": statistics.median(turn["ctc"] for turn in turns),
                "time_over_ctc": {
                    name: statistics.median(turn[name] / turn["ctc"] for turn in turns)
                    for name in _LOSSES
                },
                "peak_bytes": memory,
            }


def vocabulary_table(rows: list[dict[str, Any]]) -> str:
    header = ["Tokens", "Output", "Frames", "CTC, ms", "CTC, MB"]
    header += [f"{name} / CTC, {what}" for name in _LOSSES for what in ("time", "memory")]
    cells = []
    for row in rows:
        memory, own = row["peak_bytes"], [row[name] for name in ("tokens", "output", "frames")]
        own += [f"{1e3 * row['ctc_seconds']:.0f}", f"{(memory['ctc'] or 0) / 1e6:.0f}"]
        for name in _LOSSES:
            own.append(f"{row['time_over_ctc'][name]:.2f}")
            own.append(f"{memory[name] / memory['ctc']:.2f}" if memory["ctc"] else "")
        cells.append(own)
    return markdown_table(header, cells)


def _losses(
    size: int, corpus: np.ndarray, targets: list[list[int]], frames: list[int], device: torch.device
) -> dict[str, Callable[[Tensor], Tensor]]:
    """Functions of (N, T, V) scores. For `MmiMbrLoss`, each token is a word."""
    names = [BLANK, *(f"t{token}" for token in range(1, size))]

    def texts(sequences: list[list[int]]) -> list[str]:
        return [" ".join(names[token] for token in tokens) for tokens in sequences]

    lexicon = Lexicon.from_entries([(name, [name]) for name in names[1:]], names)
    compiler, spoken = GraphCompiler(lexicon, texts(corpus.tolist())), texts(targets)
    by_text = MmiMbrLoss(compiler, LossConfig(mbr_weight=0)).to(device)
    flat = torch.tensor([token for tokens in targets for token in tokens], dtype=torch.long)
    rest = flat.to(device), torch.tensor(frames), torch.tensor([len(tokens) for tokens in targets])
    ctc, by_id = torch.nn.CTCLoss(), MmiLoss(size, corpus)
    return {
        "ctc": lambda scores: ctc(scores.transpose(0, 1), *rest),
        "MmiLoss": lambda scores: by_id(scores.transpose(0, 1), *rest),
        "MmiMbrLoss": lambda scores: by_text(scores, frames, spoken).total / sum(frames),
    }


def _gradient(loss: Callable[[Tensor], Tensor], scores: Tensor) -> None:
    """As `backward` would leave it, and with P's too."""
    loss(scores).backward()
    scores.grad = None


def _scores(size: int, targets: list[list[int]], frames: list[int], kind: str) -> Tensor:
    """Peaked scores are noise, a raised blank, and a spike for each token at an even pace."""
    logits = torch.empty(len(frames), max(frames), size).normal_(std=2 if kind == "peaked" else 0.5)
    if kind == "peaked":
        logits[..., 0] += 13
        for row, tokens in zip(logits, targets, strict=True):
            row[_FRAMES_PER_TOKEN * torch.arange(len(tokens)), tokens] += 17
    return logits.log_softmax(2)
