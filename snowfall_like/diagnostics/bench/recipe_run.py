"""Figures that need a finished recipe: the search on its HLG, and the loss's share of a step."""

import json
from pathlib import Path
from typing import Any

import torch

from snowfall_like.base.textio import read_lines
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.diagnostics.bench.search import compare_searches
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.recognition.model_scores import model_scores
from snowfall_like.recognition.recognizer import Recognizer
from snowfall_like.training.run_folder import METRICS


def search_rows(run: Path, utterances: int) -> list[dict[str, Any]]:
    """Evenly spaced held-out utterances, on one thread and on all, at the model's own settings."""
    experiment = Experiment.load(run / "exp")
    folder = run / "data" / "dev"
    prepared = PreparedSet(folder if folder.is_dir() else run / "data" / "valid")
    texts = {name: text for name, _, text in prepared.supervisions(perturbed=False)}
    chosen = set(list(texts)[:: max(len(texts) // utterances, 1)])
    recognizer = Recognizer.of(experiment, experiment.settings({}), torch.device("cpu"))
    lang, stored = recognizer.decoder.lang, recognizer.decoder.config
    config = stored.steered_by(stored.trial("best-path").weights)
    scored = [each for each in model_scores(recognizer.scorer, prepared) if each.id in chosen]
    log_probs, references = [s.log_probs for s in scored], [s.text.split() for s in scored]
    return [
        compare_searches(lang, log_probs, references, config, threads=threads)
        for threads in sorted({1, torch.get_num_threads()})
    ]


def loss_shares(run: Path) -> dict[str, float]:
    """By phase of the objective, from the times that the training log holds."""
    shares: dict[str, list[float]] = {}
    for _, line in read_lines(run / "exp" / METRICS):
        record = json.loads(line)
        if record["split"] == "train" and "loss_share" in record:
            phase = "MMI + MBR" if "mbr" in record else "MMI" if "mmi" in record else "CTC"
            shares.setdefault(phase, []).append(record["loss_share"])
    return {phase: sum(values) / len(values) for phase, values in shares.items()}
