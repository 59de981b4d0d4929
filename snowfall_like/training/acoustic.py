"""The `train` job: from a config, prepared sets and a lang folder to an experiment folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from snowfall_like.base.config import build, read_settings
from snowfall_like.base.device import tuned_process
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.data.front_end import build_front_end
from snowfall_like.data.loader import DataConfig
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.experiment.model_folder import StoredModel
from snowfall_like.graphs.lang_dir import LangDir
from snowfall_like.models.interface import Model
from snowfall_like.models.registry import ModelConfig, build_model
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.training import initialisation, loop
from snowfall_like.training.acoustic_task import AcousticTask, ObjectiveConfig
from snowfall_like.training.batches import PreparedBatches
from snowfall_like.training.config import OptimizerConfig, TrainingConfig


@dataclass(frozen=True)
class TrainConfig:
    model: ModelConfig | None = None  # by default that of --init, or else the default model
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)

    @classmethod
    def read(cls, path: StrPath | None, overrides: Sequence[str] = ()) -> "TrainConfig":
        settings = read_settings(path, overrides)
        settings.pop("recipe", None)  # the other stages' settings, in a recipe's config
        return build(cls, settings, path=path)


def train_acoustic_model(
    config: TrainConfig,
    train: StrPath,
    valid: StrPath,
    lang: StrPath,
    out: StrPath,
    init: StrPath | None = None,
) -> dict[str, float]:
    """Train, or carry on training, in `out`. Returns the final model's validation figures."""
    if init is not None and Path(init).resolve() == Path(out).resolve():
        raise InputError("is both --init and --out; fine-tune into another folder", out)
    if Path(lang).resolve() in (Path(out).resolve(), *Path(out).resolve().parents):
        raise InputError("lies in the lang folder, which it must hold a copy of; move it out", out)
    sets = _transcribed(train), _transcribed(valid)
    with tuned_process():
        stored = None if init is None else StoredModel.read(init)
        task = build_task(config, sets[0], LangDir(lang), stored)
        batches = PreparedBatches(*sets, config.data, task.model.front_end)
        return loop.train(task, batches, out, config.optimizer, config.training)


def build_task(
    config: TrainConfig, train: PreparedSet, lang: LangDir, init: StoredModel | None = None
) -> AcousticTask:
    model_config = config.model or (init.description.model if init else ModelConfig())
    front_end = train.front_end
    if init is not None and model_config.front_end is None:
        front_end = build_front_end(init.description.model.front_end)

    def build_for(num_tokens: int) -> Model:
        # The user's own config may name code to run; a stored model's may not.
        return build_model(
            model_config,
            num_tokens,
            trust_code=config.model is not None,
            default_front_end=front_end,
        )

    def initialise() -> None:
        if init is not None:
            initialisation.start_from(init, model, criterion.bigram.logits, lang.tokens, build_for)
        elif (hook := getattr(model, "set_feature_statistics", None)) is not None:
            hook(*initialisation.feature_statistics(train, model.front_end))

    torch.manual_seed(config.training.seed)
    model = build_for(len(lang.tokens))
    lang.lexicon.check_coverage(text for _, _, text in train.supervisions(perturbed=False))
    transcripts = (text for _, _, text in train.supervisions(perturbed=False))
    compiler = GraphCompiler(lang.lexicon, transcripts, lang.topology)
    criterion = MmiMbrLoss(compiler, config.loss, engine=config.objective.engine)
    origin = "random weights" if init is None else initialisation.describe(init)
    return AcousticTask(model, model_config, criterion, config.objective, lang, initialise, origin)


def _transcribed(folder: StrPath) -> PreparedSet:
    prepared = PreparedSet(folder)
    if not prepared.transcribed:
        raise InputError("has no transcripts; add them, or use this set with `pretrain`", folder)
    return prepared
