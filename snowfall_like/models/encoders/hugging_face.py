"""transformers' speech models as `LayeredEncoder`s, built from its own classes and a config.

An architecture is JSON: the `family`, which is the model type; its `config`; whether to `normalise`
the samples; and, if the model reads something other than samples, the settings of its `features`.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import parametrize

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.models.encoders.families import WAV2VEC2_FAMILY, Wav2Vec2Layers, WhisperLayers
from snowfall_like.models.encoders.hub import HubModel, missing_extra
from snowfall_like.models.encoders.layered import LayeredEncoder
from snowfall_like.models.encoders.whole import WholeEncoder
from snowfall_like.models.tensors import read_pickle

# These draw from numpy's generator, which a resumed run would not repeat, or change the layers run.
_OFF = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
_DROPOUTS = ("dropout", "hidden_dropout", "attention_dropout", "activation_dropout")
_EXTRACTOR, _OF_SAMPLES = "feature_extractor_type", "Wav2Vec2FeatureExtractor"
MASK_VECTOR = "masked_spec_embed"  # what transformers' own masking puts in a frame's place
# How the two halves of a weight-normalised kernel are named, before and since torch 2.1.
NORMED = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


class CtcModel(NamedTuple):
    """A model of `AutoModelForCTC`, and the names of its two parts."""

    whole: Any
    encoder: str
    head: str


def describe(source: HubModel) -> dict[str, Any]:
    """The architecture, which is all that `build_encoder` needs."""
    transformers, kind = import_transformers(), source.config["model_type"]
    if kind not in _families():
        message = f"is a model of the type {kind!r}; transformers {transformers.__version__} has"
        raise InputError(f"{message} CTC heads for {', '.join(_families()[1:])}", source.name)
    audio = source.json("preprocessor_config.json")
    audio = audio or source.json("processor_config.json").get("feature_extractor") or {}
    if (rate := audio.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise InputError(f"reads audio at {rate} Hz; give a model for {SAMPLE_RATE}", source.name)
    defaults = transformers.AutoConfig.for_model(kind)
    architecture = {
        "family": kind,
        "config": _known_settings(source.config, defaults),
        "normalise": bool(audio.get("do_normalize", True)),
    }
    if kind != "whisper" and audio.get(_EXTRACTOR, _OF_SAMPLES) != _OF_SAMPLES:
        architecture["features"] = {key: audio[key] for key in audio if key != "auto_map"}
    elif kind != "whisper" and not hasattr(defaults, "conv_stride"):
        message = f"has no preprocessor_config.json that names its {_EXTRACTOR}"
        raise InputError(f"{message}; save the model's processor beside it", source.name)
    return architecture


def build_encoder(architecture: Mapping[str, Any], dropout: float | None) -> LayeredEncoder:
    """Its weights are yet to be loaded."""
    changes = _OFF | ({} if dropout is None else dict.fromkeys(_DROPOUTS, float(dropout)))
    if architecture["family"] == "whisper":
        return _built(WhisperLayers, architecture, changes)
    model = ctc_model(architecture, changes)
    network = getattr(model.whole, model.encoder)
    for module in network.modules():
        # Plain weights have one name in every version of torch, and are not worked out anew.
        if parametrize.is_parametrized(module, "weight"):
            parametrize.remove_parametrizations(module, "weight")
        elif hasattr(module, "weight_g"):
            nn.utils.remove_weight_norm(module)
    has_adapter = getattr(network.config, "add_adapter", False)
    if architecture["family"] in WAV2VEC2_FAMILY and not has_adapter:
        return Wav2Vec2Layers(network, architecture["normalise"])
    width = getattr(model.whole, model.head).weight.size(1)
    return WholeEncoder(network, feature_extractor(architecture), width)


def ctc_model(architecture: Mapping[str, Any], changes: Mapping[str, Any]) -> CtcModel:
    """With `changes` to its config. Its weights are yet to be loaded."""
    transformers = import_transformers()
    # An encoder that never had a head may have no number of tokens.
    size = {"vocab_size": architecture["config"].get("vocab_size") or 2}
    whole = _built(transformers.AutoModelForCTC.from_config, architecture, {**size, **changes})
    encoder, head = (
        next(name for name, part in whole.named_children() if isinstance(part, kind))
        for kind in (transformers.PreTrainedModel, nn.Linear | nn.Conv1d)
    )
    return CtcModel(whole, encoder, head)


def feature_extractor(architecture: Mapping[str, Any]) -> Any:
    transformers = import_transformers()
    if "features" not in architecture:
        # Models with a group norm were trained on padding without a mask.
        has_mask = architecture["config"].get("feat_extract_norm") != "group"
        return transformers.Wav2Vec2FeatureExtractor(
            do_normalize=architecture["normalise"], return_attention_mask=has_mask
        )
    name = str(architecture["features"][_EXTRACTOR])
    try:
        kind = getattr(transformers, name)
        if not issubclass(kind, transformers.SequenceFeatureExtractor):
            raise TypeError("it is no feature extractor")
        return kind.from_dict(dict(architecture["features"]))
    except Exception as error:  # a library that it needs may be missing, or a setting wrong
        raise InputError(f"transformers cannot build {name} ({str(error).strip()})") from None


def read_tensors(files: Iterable[Path]) -> dict[str, Tensor]:
    """A later file overrides. Those of safetensors are mapped, and read when they are used."""
    tensors: dict[str, Tensor] = {}
    for path in files:
        try:
            content = load_file(path) if path.suffix == ".safetensors" else read_pickle(path)
        except (SafetensorError, OSError) as error:
            raise InputError(f"is damaged ({error}); fetch it again", path) from None
        if not isinstance(content, Mapping):
            raise InputError("does not hold weights by name; fetch it again", path)
        tensors |= {key: value for key, value in content.items() if isinstance(value, Tensor)}
    return tensors


def encoder_weights(
    tensors: Mapping[str, Tensor], wanted: Iterable[str], architecture: Mapping[str, Any]
) -> dict[str, Tensor]:
    """Those of the `wanted` that are there, whether the model was saved with a head or without."""
    if architecture["family"] == "whisper":
        prefixes = "model.encoder.", "encoder."
    else:
        prefixes = "", f"{ctc_model(architecture, {}).encoder}."
    found = ((name, _tensor(tensors, prefix + name)) for name in wanted for prefix in prefixes)
    return {name: tensor for name, tensor in found if tensor is not None}


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise missing_extra(torch.__version__) from None
    if not transformers.is_torch_available():  # it turns itself off beside too old a torch
        raise missing_extra(torch.__version__)
    return transformers


def _tensor(tensors: Mapping[str, Tensor], key: str) -> Tensor | None:
    for names in NORMED:
        keys = [key.removesuffix("weight") + name for name in names]
        if all(each in tensors for each in keys):
            length, direction = (tensors[each].float() for each in keys)
            axes = [axis for axis, size in enumerate(length.shape) if size == 1]
            return direction * length / torch.linalg.vector_norm(direction, dim=axes, keepdim=True)
    return tensors.get(key)


def _families() -> list[str]:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

    return ["whisper", *MODEL_FOR_CTC_MAPPING_NAMES]


def _built(
    make: Callable[[Any], Any], architecture: Mapping[str, Any], changes: Mapping[str, Any]
) -> Any:
    transformers, kind = import_transformers(), architecture["family"]
    if kind not in _families():
        raise InputError(f"unknown encoder family {kind!r}; upgrade snowfall-like and transformers")
    if transformers.__version__ < "5":
        from transformers.modeling_utils import no_init_weights  # type: ignore[attr-defined]
    else:
        from transformers.initialization import no_init_weights
    defaults = transformers.AutoConfig.for_model(kind)
    try:
        settings = _known_settings(architecture["config"], defaults, changes)
        with no_init_weights():  # drawing them would take longer than all the rest of loading
            return make(transformers.AutoConfig.for_model(kind, **settings))
    except Exception as error:  # its checks raise many kinds
        raise InputError(f"transformers cannot build this {kind} model ({error})") from None


def _known_settings(
    settings: Mapping[str, Any], defaults: Any, changes: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The family's own, at each level. Others can name code to fetch, such as attention kernels."""
    base = import_transformers().PretrainedConfig
    own = defaults.to_dict().keys() - base().to_dict().keys() | {"pad_token_id"}
    known = {}
    for key, value in {**settings, **(changes or {})}.items():
        if key in own and not key.startswith("_"):
            part = getattr(defaults, key, None)
            is_nested = isinstance(part, base) and isinstance(value, Mapping)
            known[key] = _known_settings(value, part, changes) if is_nested else value
    return known
