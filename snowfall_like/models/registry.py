"""The one model registry: a built-in model by name, or a user's class by import path."""

import inspect
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import nn

from snowfall_like.base.config import build, import_class
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.data.front_end import Fbank, FrontEnd, build_front_end
from snowfall_like.models.acoustic_model import EncoderOptions
from snowfall_like.models.conformer import Conformer, ConformerOptions
from snowfall_like.models.encoders.pretrained import LinearHead, ModelWithEncoder, PretrainedOptions
from snowfall_like.models.interface import Model, as_model, declared_front_end
from snowfall_like.models.tdnn import Tdnn, TdnnOptions
from snowfall_like.models.transformer import TransformerAM, TransformerOptions

TRUST_VARIABLE = "SNOWFALL_LIKE_TRUST_MODEL"
MODELS: dict[str, tuple[Callable[..., Model], type[EncoderOptions]]] = {
    "tdnn": (Tdnn, TdnnOptions),
    "transformer": (TransformerAM, TransformerOptions),
    "conformer": (Conformer, ConformerOptions),
}
LINEAR = "linear"  # a head for an encoder, and no model by itself
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+")


@dataclass(frozen=True)
class ModelConfig:
    """`name` is a key of `MODELS` or `package.module:Class`; `options` go to that model."""

    name: str = "tdnn"
    options: dict[str, Any] = field(default_factory=dict)
    extractor: dict[str, Any] | None = None
    front_end: dict[str, Any] | None = None  # as `build_front_end` takes it
    encoder: dict[str, Any] | None = None  # `PretrainedOptions`; `name` is then the head

    def __post_init__(self) -> None:
        if self.encoder is not None and self.extractor is not None:
            raise InputError("encoder and extractor do not go together; leave one out")
        if self.name == LINEAR:
            if self.encoder is None or self.options:
                raise InputError(f"{LINEAR} is a head for model.encoder, and has no options")
        elif self.name not in MODELS and not _IMPORT_PATH.fullmatch(self.name):
            raise InputError(
                f"unknown model name {self.name!r}; {suggest(self.name, MODELS)} "
                "(a class of your own is written package.module:Class)"
            )

    def with_defaults(self) -> "ModelConfig":
        """Every option spelled out, so that a stored model outlives a change of default."""
        if self.name not in MODELS:
            return self
        return replace(self, options=asdict(_built_in_options(self)))


def as_built(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored `ModelConfig`, less what a release wrote there and left out of the model."""
    options = stored.get("options")
    if stored.get("name") not in MODELS or not (
        isinstance(options, dict) and options.get("causal")
    ):
        return stored
    return stored | {"options": {k: v for k, v in options.items() if k != "statistics_every"}}


def build_model(
    config: ModelConfig,
    num_tokens: int,
    *,
    trust_code: bool = False,
    default_front_end: FrontEnd | None = None,
) -> Model:
    """A fresh model, on `default_front_end` if neither the config nor the model names one."""
    kind = None
    if config.name not in (*MODELS, LINEAR):
        kind = import_class(config.name, nn.Module, TRUST_VARIABLE, trust_code)
    front_end = declared_front_end(kind) or default_front_end or Fbank()
    if config.front_end not in (None, front_end.describe()):
        front_end = build_front_end(config.front_end, trust_code=trust_code)

    def make_model(front_end: FrontEnd, input_size: int) -> Model:
        if kind is not None:
            return as_model(_construct(kind, config.options, input_size, num_tokens), front_end)
        if config.name == LINEAR:
            return LinearHead(input_size, num_tokens)
        model = MODELS[config.name][0](input_size, num_tokens, _built_in_options(config))
        model.front_end = front_end
        return model

    model: Model
    if config.encoder is not None:
        options = build(PretrainedOptions, config.encoder, section="model.encoder")
        model = ModelWithEncoder(options, make_model)
    elif config.extractor is None:
        model = make_model(front_end, front_end.dim)
    else:
        from snowfall_like.models.encoders.extractor import ModelWithExtractor

        model = ModelWithExtractor(config.extractor, make_model)
    if config.front_end is not None and model.front_end != front_end:
        raise InputError(
            f"model.front_end is {front_end}, and this model reads {model.front_end}; leave it out"
        )
    return model


def _built_in_options(config: ModelConfig) -> EncoderOptions:
    # An extractor's output has no frequency axis to convolve over.
    defaults = {} if config.extractor is None else {"front_channels": 0}
    if config.encoder is not None:  # nor has an encoder's, whose frames are long enough already
        defaults = {"front_channels": 0, "subsampling": 1}
    return build(MODELS[config.name][1], defaults | config.options, section="model.options")


def _construct(kind: Callable[..., nn.Module], options: dict[str, Any], *sizes: int) -> nn.Module:
    try:
        inspect.signature(kind).bind(*sizes, **options)
    except TypeError as error:
        raise InputError(
            f"cannot call {kind.__name__}(num_features, num_tokens, **model.options): {error}"
        ) from None
    return kind(*sizes, **options)
