"""The `train` job: from a config, prepared sets and a lang folder to an experiment folder."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snowfall_like.base.config import build, read_settings
from snowfall_like.base.device import choose_device, choose_precision, tuned_process
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import check_replaceable
from snowfall_like.base.textio import StrPath
from snowfall_like.data.front_end import FrontEnd, build_front_end
from snowfall_like.data.loader import DataConfig, evaluation_batches
from snowfall_like.data.prepared import ENCODER_CACHE, PreparedSet
from snowfall_like.lang.lang_dir import SUMMARY_FILE, LangDir
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.token_table import with_spelt_words
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.models.interface import Model
from snowfall_like.models.registry import ModelConfig, build_model
from snowfall_like.models.tensors import adopt_weights, load_weights
from snowfall_like.objectives.bigram import TokenBigram
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.recognition.model_folder import LANG, WEIGHTS, StoredModel
from snowfall_like.training import loop, run_folder
from snowfall_like.training.acoustic_task import AcousticTask, ObjectiveConfig
from snowfall_like.training.batches import PreparedBatches
from snowfall_like.training.config import OptimizerConfig, TrainingConfig
from snowfall_like.training.folds import FoldedLoss
from snowfall_like.training.sizing import sized

logger = logging.getLogger(__name__)

STATISTICS_HOURS, ENCODER_STATISTICS_HOURS = 1.0, 0.03


@dataclass(frozen=True)
class TrainConfig:
    model: ModelConfig | None = None  # by default that of --init, or else the default model
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)

    @classmethod
    def read(
        cls, path: StrPath | None, overrides: Sequence[str] = (), train: StrPath | None = None
    ) -> "TrainConfig":
        """`by_hours` follows the prepared set `train`. Without one it gives its least."""
        settings = read_settings(path, overrides)
        settings.pop("recipe", None)  # the other stages' settings, in a recipe's config
        config = build(cls, sized(settings, 0.0), path=path)
        if train is None or "by_hours" not in settings:
            return config
        hours = min(PreparedSet(train).hours, config.data.max_hours or math.inf)
        return build(cls, sized(settings, hours), path=path)


def train_acoustic_model(
    config: TrainConfig,
    train: StrPath,
    valid: StrPath,
    lang: StrPath,
    out: StrPath,
    init: StrPath | None = None,
) -> dict[str, float]:
    """Train, or carry on training, in `out`. Returns the final model's validation figures."""
    run_folder.check(out, AcousticTask.outputs, init and Path(init, WEIGHTS))
    if Path(lang).resolve() in (Path(out).resolve(), *Path(out).resolve().parents):
        raise InputError("lies in the lang folder, which it must hold a copy of; move it out", out)
    source, copy = LangDir(lang), Path(out, LANG)
    if not copy.is_symlink():  # a link is replaced, and not what it leads to
        check_replaceable(copy, SUMMARY_FILE, *(path.name for path in source.folder.iterdir()))
    sets = _transcribed(train), _transcribed(valid)
    if config.data.asked_but_off_in(config.data.without_augmentation()):
        # The input then differs in each epoch, so a frozen encoder's output cannot be kept.
        config = replace(config, data=replace(config.data, cache_encoder=False))
    with tuned_process():
        stored = None if init is None else StoredModel.read(init)
        task = build_task(config, sets[0], source, stored, sets[1])
        data, model = config.data, task.model
        if isinstance(model, ModelWithEncoder) and model.cached_states and data.cache_encoder:
            data = _for_caching(data, model, sets)
            task.cache_folders = sets[0].folder / ENCODER_CACHE, sets[1].folder / ENCODER_CACHE
        elif isinstance(model, ModelWithEncoder) and model.cached_states:
            logger.info("the frozen layers run in every step: augmentation is on, or the cache off")
        batches = PreparedBatches(*sets, data, model.front_end, task.prepare)
        return loop.train(task, batches, out, config.optimizer, config.training)


def build_task(
    config: TrainConfig,
    train: PreparedSet,
    lang: LangDir,
    init: StoredModel | None = None,
    valid: PreparedSet | None = None,
) -> AcousticTask:
    model_config = _model_config(config.model, init)
    front_end = train.front_end
    if init is not None and model_config.front_end is None:
        front_end = build_front_end(init.description.model.front_end)

    def build_for(num_tokens: int) -> Model:
        # The user's own config may name code to run; a stored model's may not.
        return build_model(
            model_config,
            num_tokens,
            trust_code=config.model is not None and config.model.name == model_config.name,
            default_front_end=front_end,
        )

    def initialise() -> None:
        if init is not None:
            _start_from(init, model, criterion.bigram, lang.tokens, build_for)
        elif isinstance(model, ModelWithEncoder):
            model.load_pretrained()
            if config.data.cache_encoder:
                model.cache = model.open_cache(train.folder / ENCODER_CACHE, writes=True)
            few = DataConfig(max_hours=ENCODER_STATISTICS_HOURS)
            batches = evaluation_batches(train, few, front_end=model.front_end)
            model.standardise((batch.features, batch.lengths) for batch in batches)
        elif (hook := getattr(model, "set_feature_statistics", None)) is not None:
            hook(*_feature_statistics(train, model.front_end))

    torch.manual_seed(config.training.seed)
    model = build_for(len(lang.tokens))

    def transcripts() -> Iterator[str]:
        return (text for _, _, text in train.supervisions(perturbed=False))

    # Read as the unknown word, those of `valid` would raise its loss as the model learns to spell.
    held_out = (text for _, _, text in (valid.supervisions(perturbed=False) if valid else ()))
    words = (word for text in chain(transcripts(), held_out) for word in text.split())
    # Our models put out the tokens in their own order, whichever model the lang was built for.
    lexicon = with_spelt_words(lang.lexicon.with_columns(None), words)
    lexicon.check_coverage(transcripts())
    criterion = _criterion(config, lexicon, transcripts, lang)
    origin = "random weights" if init is None else _describe(init)
    objective = config.objective.starting(from_random_weights=init is None)
    start = initialise
    if isinstance(model, ModelWithEncoder) and model.options.rank:
        initialise()  # also on resuming, as checkpoints lack the weights under the updates
        device, start = choose_device(config.training.device), lambda: None
        model.add_updates(model.options.rank, choose_precision(config.training.precision, device))
    return AcousticTask(model, model_config, criterion, objective, lang, start, origin)


def _criterion(
    config: TrainConfig, lexicon: Lexicon, transcripts: Callable[[], Iterator[str]], lang: LangDir
) -> MmiMbrLoss:
    objective, needs_lm = config.objective, config.loss.uses_decoding_graph

    def compile_with(lm: StrPath | NgramModel | None) -> GraphCompiler:
        size = objective.lm_ngrams
        return GraphCompiler(lexicon, transcripts(), lang.topology, lm=lm, lm_ngrams=size)

    options: Any = {"config": config.loss, "engine": objective.engine}
    if needs_lm and objective.lm_ngrams and objective.lm_folds > 1:
        return FoldedLoss(compile_with, list(transcripts()), objective.lm_folds, **options)
    return MmiMbrLoss(compile_with(lang.lm if lang.has_lm and needs_lm else None), **options)


def _model_config(given: ModelConfig | None, init: StoredModel | None) -> ModelConfig:
    """Settings of an encoder that name none are changes to the encoder of `init`."""
    if init is None:
        return given or ModelConfig()
    stored = init.description.model
    if given is None or given.encoder is None or stored.encoder is None:
        return given or stored
    if given.encoder.get("name"):
        return given
    has_head = given != ModelConfig(encoder=given.encoder)
    return replace(given if has_head else stored, encoder=stored.encoder | given.encoder)


def _for_caching(
    data: DataConfig, model: ModelWithEncoder, sets: Sequence[PreparedSet]
) -> DataConfig:
    """`data` without what would change the encoder's input from one epoch to the next."""
    frames = 3600 / (model.encoder.stride * model.front_end.hop_seconds)
    gigabytes = 2e-9 * frames * model.encoder.width * len(model.cached_states)
    for prepared in sets:
        message = "the frozen layers' output is kept in %s: up to %.1f GB, slow to fill once"
        logger.info(message, prepared.folder / ENCODER_CACHE, gigabytes * prepared.hours)
    return data.without_augmentation()


def _transcribed(folder: StrPath) -> PreparedSet:
    prepared = PreparedSet(folder)
    if not prepared.transcribed:
        raise InputError("has no transcripts; add them, or use this set with `pretrain`", folder)
    return prepared


def _feature_statistics(prepared: PreparedSet, front_end: FrontEnd) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation, from evenly spaced cuts without augmentation."""
    total, squares = torch.zeros(2, front_end.dim, dtype=torch.float64)
    frames = 0
    for batch in evaluation_batches(
        prepared, DataConfig(max_hours=STATISTICS_HOURS), front_end=front_end
    ):
        # Padding is zero, so it adds nothing to either sum.
        total += batch.features.sum(1).sum(0)
        squares += batch.features.square().sum(1).sum(0)
        frames += int(batch.lengths.sum())
    mean = total / frames
    return mean.float(), (squares / frames - mean.square()).clamp_min(0).sqrt().float()


def _describe(stored: StoredModel) -> str:
    """A name for these weights that does not change when their folder moves."""
    checksum = 0
    for name in sorted(stored.weights):
        checksum = zlib.crc32(stored.weights[name].contiguous().numpy().data, checksum)
    return f"--init (weights {checksum:08x})"


@torch.no_grad()
def _start_from(
    stored: StoredModel,
    model: nn.Module,
    bigram: TokenBigram,
    tokens: list[str],
    build_for: Callable[[int], nn.Module],
) -> None:
    """Copy a stored model's weights and P. `build_for` builds `model` for a number of tokens.

    With another token set, tokens of the same name keep their output weights, the others keep
    their random ones, and P stays as the new transcripts gave it.
    """
    weights, old_tokens = dict(stored.weights), stored.description.tokens
    if tokens == old_tokens:
        if stored.bigram is not None:
            bigram.start_from(stored.bigram)
    else:
        old_ids = {token: index for index, token in enumerate(old_tokens)}
        shared = [(new, old_ids[token]) for new, token in enumerate(tokens) if token in old_ids]
        # Any model will do, a user's too: the token axes are those that grow with the tokens.
        wider = build_for(len(tokens) + 1).state_dict()
        for name, fresh in model.state_dict().items():
            axes = [
                axis for axis, size in enumerate(fresh.shape) if size != wider[name].shape[axis]
            ]
            if axes and name in weights:
                weights[name] = _carry_over(weights[name], fresh, axes, shared, len(old_tokens))
        logger.info(
            "another token set: %d of %d tokens keep their weights", len(shared), len(tokens)
        )
    remedy = "leave `model:` out of the config, or give the one that --init was trained with"
    load = adopt_weights if isinstance(model, ModelWithEncoder) else load_weights
    load(model, weights, stored.folder / WEIGHTS, remedy)


def _carry_over(
    old: Tensor, fresh: Tensor, axes: list[int], shared: list[tuple[int, int]], old_count: int
) -> Tensor:
    axis = axes[0]
    if len(axes) > 1 or old.shape != (*fresh.shape[:axis], old_count, *fresh.shape[axis + 1 :]):
        return fresh
    new_ids, old_ids = torch.tensor(shared).unbind(1)
    return fresh.index_copy(axis, new_ids, old.index_select(axis, old_ids))
