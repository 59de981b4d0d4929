"""The one model registry: a built-in model by name, or a user's class by import path."""

import importlib
import inspect
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import nn

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.models.acoustic_model import EncoderOptions
from snowfall_like.models.conformer import Conformer, ConformerOptions
from snowfall_like.models.tdnn import Tdnn, TdnnOptions
from snowfall_like.models.transformer import TransformerAM, TransformerOptions

TRUST_VARIABLE = "SNOWFALL_LIKE_TRUST_MODEL"
MODELS: dict[str, tuple[Callable[..., nn.Module], type[EncoderOptions]]] = {
    "tdnn": (Tdnn, TdnnOptions),
    "transformer": (TransformerAM, TransformerOptions),
    "conformer": (Conformer, ConformerOptions),
}
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+")


@dataclass(frozen=True)
class ModelConfig:
    """`name` is a key of `MODELS` or `package.module:Class`; `options` go to that model."""

    name: str = "tdnn"
    options: dict[str, Any] = field(default_factory=dict)
    extractor: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.name not in MODELS and not _IMPORT_PATH.fullmatch(self.name):
            raise InputError(
                f"unknown model name {self.name!r}; {suggest(self.name, MODELS)} "
                "(a class of your own is written package.module:Class)"
            )

    def with_defaults(self) -> "ModelConfig":
        """Every option spelled out, so that a stored model outlives a change of default."""
        if self.name not in MODELS:
            return self
        return replace(self, options=asdict(_built_in_options(self)))


def build_model(
    config: ModelConfig, num_features: int, num_tokens: int, *, trust_code: bool = False
) -> nn.Module:
    """A fresh model that maps (features, lengths) to (log_probs, lengths).

    An import path runs code, and a config may come from a downloaded model. So it is followed only
    with `trust_code`, or when SNOWFALL_LIKE_TRUST_MODEL names that same path.
    """

    def make_model(input_size: int) -> nn.Module:
        if config.name in MODELS:
            return MODELS[config.name][0](input_size, num_tokens, _built_in_options(config))
        return _build_user_model(config, input_size, num_tokens)

    if config.name not in MODELS and not trust_code:
        _require_trust(config.name)
    if config.extractor is None:
        return make_model(num_features)
    from snowfall_like.models.encoders.extractor import with_extractor

    return with_extractor(config.extractor, make_model)


def _built_in_options(config: ModelConfig) -> EncoderOptions:
    # An extractor's output has no frequency axis to convolve over.
    defaults = {} if config.extractor is None else {"front_channels": 0}
    return build(MODELS[config.name][1], defaults | config.options, section="model.options")


def _require_trust(path: str) -> None:
    if os.environ.get(TRUST_VARIABLE) != path:
        raise InputError(
            f"this model is the class {path}, and loading it would run that code; "
            f"if you trust it, set {TRUST_VARIABLE}={path}"
        )


def _build_user_model(config: ModelConfig, num_features: int, num_tokens: int) -> nn.Module:
    module_name, class_name = config.name.split(":")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise InputError(
            f"cannot import the model {config.name} ({error}); "
            "install its package or add its folder to PYTHONPATH"
        ) from None
    classes: dict[str, Callable[..., nn.Module]] = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, nn.Module)
    }
    if class_name not in classes:
        hint = suggest(class_name, classes) if classes else "define it there"
        raise InputError(f"{module_name} has no torch.nn.Module class {class_name!r}; {hint}")
    try:
        inspect.signature(classes[class_name]).bind(num_features, num_tokens, **config.options)
    except TypeError as error:
        raise InputError(
            f"cannot call {class_name}(num_features, num_tokens, **model.options): {error}"
        ) from None
    model = classes[class_name](num_features, num_tokens, **config.options)
    subsampling = getattr(model, "subsampling", None)
    if not isinstance(subsampling, int) or subsampling < 1:
        raise InputError(
            f"{config.name} needs the attribute `subsampling`: input frames per output frame, "
            f"a whole number from 1, not {subsampling!r}"
        )
    return model
