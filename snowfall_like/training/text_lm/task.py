"""`lm train-neural`: its settings, and the prediction of the next piece as a task."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from snowfall_like.base.config import build, merged, read_settings
from snowfall_like.base.device import tuned_process
from snowfall_like.base.settings import PositiveInt, Settings
from snowfall_like.base.textio import StrPath
from snowfall_like.data.batch import Batch
from snowfall_like.models import text_model
from snowfall_like.models.text_model import PADDING, Pieces, TextModel, TextModelOptions
from snowfall_like.training import run_folder
from snowfall_like.training.config import OptimizerConfig, TrainingConfig
from snowfall_like.training.loop import train
from snowfall_like.training.task import BatchLoss, Task
from snowfall_like.training.text_lm.batches import TextBatches

_SENTENCES_FOR_PIECES = 50_000
_DEFAULTS = {
    "optimizer": {
        "name": "muon",
        "lr": 0.006,
        "weight_decay": 0.02,
        "muon_iterations": 3,
        "momentum": 0.9,
        "warmup_share": 0.01,
        "decay_share": 0.9,
    },
    "training": {"log_steps": 200},
}


@dataclass(frozen=True)
class TextLmConfig(Settings):
    model: TextModelOptions = field(default_factory=TextModelOptions)
    batch_tokens: PositiveInt = 4096
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)

    @classmethod
    def read(cls, path: StrPath | None, overrides: Sequence[str] = ()) -> "TextLmConfig":
        config = build(cls, merged(_DEFAULTS, read_settings(path, overrides)), path=path)
        if config.training.steps or config.training.epochs or config.training.minutes:
            return config
        return dataclasses.replace(config, training=dataclasses.replace(config.training, epochs=1))


class TextLmTask(Task):
    metric_names = ("nats",)
    outputs = (text_model.SETTINGS, text_model.WEIGHTS)

    def __init__(self, model: TextModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, progress: float) -> BatchLoss:
        total = -self.model(batch.ids).sum()
        return BatchLoss(total, (batch.ids[:, 1:] != PADDING).sum(), {"nats": total})

    def save(self, folder: Path) -> None:
        self.model.save(folder)

    def identity(self) -> dict[str, Any]:
        return {"model": dataclasses.asdict(self.model.options)}


def train_text_lm(
    config: TextLmConfig, sentences: Iterable[Sequence[str]], out: StrPath
) -> dict[str, float]:
    """Train, or carry on training, in `out`. Returns the figures of the held-out sentences."""
    run_folder.check(out, TextLmTask.outputs)
    texts = [" ".join(words) for words in sentences if words]
    pieces = Pieces.learn(texts[:: len(texts) // _SENTENCES_FOR_PIECES + 1], config.model.pieces)
    batches = TextBatches((pieces.encode([text]) for text in texts), config.batch_tokens)
    del texts
    with tuned_process():
        torch.manual_seed(config.training.seed)
        task = TextLmTask(TextModel(config.model, pieces))
        return train(task, batches, out, config.optimizer, config.training)
