"""An experiment folder: a trained model with all that is needed to decode with it."""

import dataclasses
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.config import build
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import (
    atomic_path,
    link_or_copy,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from snowfall_like.base.textio import StrPath
from snowfall_like.decoding.decode_config import overridden, without
from snowfall_like.lang.lang_dir import Lang, LangDir
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.models.interface import Model
from snowfall_like.models.registry import ModelConfig, as_built, build_model
from snowfall_like.models.tensors import adopt_weights, load_weights, to_arrays
from snowfall_like.recognition.model_files import (
    DECODING,
    DESCRIPTION,
    DESCRIPTION_VERSION,
    LANG,
    WEIGHTS,
)
from snowfall_like.recognition.stored_decoding import (
    for_another_lang,
    read_decoding,
    set_decoding_aside,
)

FORMAT_VERSION = 1
_MODEL = "model."


@dataclass(frozen=True)
class ModelDescription:
    """The content of model.json."""

    model: ModelConfig
    tokens: list[str]
    topology: Literal["standard", "modified"]


def read_description(folder: Path) -> ModelDescription:
    if not (folder / DESCRIPTION).is_file():
        if (folder / "exp" / DESCRIPTION).is_file():
            message = f"is a recipe's folder; give its model, {folder / 'exp'}"
        elif (folder / "checkpoints").is_dir():
            message = "holds no finished acoustic model; run `train` again to finish it"
        else:
            message = f"has no {DESCRIPTION}; give the --out folder of `snowfall-like train`"
        raise InputError(message, folder)
    content = read_json(folder / DESCRIPTION, DESCRIPTION_VERSION)
    del content["format_version"]
    content.pop("num_features", None)
    if isinstance(content.get("model"), dict):
        content["model"] = as_built(content["model"])
    return build(ModelDescription, content, path=folder / DESCRIPTION)


@dataclass(frozen=True)
class StoredModel:
    """An experiment's model as plain data, before any network is built from it."""

    folder: Path
    description: ModelDescription
    weights: dict[str, Tensor]
    bigram: Tensor | None

    @classmethod
    def read(cls, folder: StrPath) -> "StoredModel":
        folder = Path(folder)
        description = read_description(folder)
        is_large = description.model.encoder is not None  # then its file is mapped, and not read
        tensors: Any = read_arrays(folder / WEIGHTS, FORMAT_VERSION, "pt" if is_large else "np")
        tensors = {name: torch.as_tensor(array) for name, array in tensors.items()}
        size, bigram = len(description.tokens), tensors.get("bigram")
        if bigram is not None and bigram.shape != (size, size):
            message = f"has a bigram that is not over the {size} tokens of {DESCRIPTION}"
            raise InputError(f"{message}; restore the model's own files", folder / WEIGHTS)
        weights = {k.removeprefix(_MODEL): v for k, v in tensors.items() if k.startswith(_MODEL)}
        return cls(folder, description, weights, bigram)


@dataclass
class Experiment:
    folder: Path
    model: Model
    model_config: ModelConfig
    lang: LangDir
    bigram: Tensor | None  # (V, V) log-probabilities; row 0 is the start, column 0 the end
    decoding: dict[str, Any]  # flat settings, as `read_decoding` gives them

    @classmethod
    def load(cls, folder: StrPath, device: str | torch.device = "cpu") -> "Experiment":
        """The model comes on `device` in evaluation mode. No code is run from the folder."""
        stored = StoredModel.read(folder)
        folder, description = stored.folder, stored.description
        lang = LangDir(folder / LANG)
        check_lang(description.tokens, description.topology, lang)
        # Initial weights are drawn and thrown away, which should not disturb the caller's draws.
        with torch.random.fork_rng(devices=[]):
            model = build_model(description.model, len(description.tokens))
        load = load_weights if description.model.encoder is None else adopt_weights
        load(model, stored.weights, folder / WEIGHTS, "restore the model's own files")
        model = model.to(device).eval()
        return cls(folder, model, description.model, lang, stored.bigram, read_decoding(folder))

    @property
    def lexicon(self) -> Lexicon:
        return self.lang.lexicon

    @property
    def topology(self) -> Literal["standard", "modified"]:
        return self.lang.topology

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The stored flat settings under those `given`. `lang` is there only if it is another."""
        stored, lang = self.decoding, given.get("lang")
        if lang and LangDir(lang).digest != self.search_lang(stored).digest:
            stored = for_another_lang(stored)
        settings = overridden(stored, given)
        is_own = self.search_lang(settings).digest == self.lang.digest
        return without(settings, "lang") if is_own else settings

    def search_lang(self, settings: Mapping[str, Any]) -> LangDir:
        """The lang folder that `settings` decode with."""
        return LangDir(settings["lang"]) if settings.get("lang") else self.lang

    def with_bigram(self, lang: Lang, settings: Mapping[str, Any]) -> dict[str, Any]:
        """`settings` for a `Decoder`, with P, which is its default only if `lang` has no LM."""
        return {"method": "best-path" if lang.has_lm else None, "bigram": self.bigram, **settings}


def write_experiment(
    folder: StrPath,
    model: Model,
    model_config: ModelConfig,
    bigram: Tensor | None,
    lang_dir: StrPath,
) -> None:
    """Write what `Experiment.load` reads. `bigram` holds log-probabilities."""
    folder, lang = Path(folder), LangDir(Path(lang_dir))
    model_config = self_contained(model_config, model)
    weights = model.state_dict()
    if isinstance(model, ModelWithEncoder):
        weights, options = model.merged_weights(), without(model_config.encoder or {}, "rank")
        model_config = dataclasses.replace(model_config, encoder=options)
    description = ModelDescription(model_config, lang.tokens, lang.topology)
    arrays = to_arrays(weights, _MODEL)
    if bigram is not None:
        arrays |= to_arrays({"bigram": bigram.float()})
    if (folder / DECODING).exists() and not _holds(folder, arrays, lang):
        set_decoding_aside(folder)  # they were tuned for another model
    if lang.folder.resolve() != (folder / LANG).resolve():
        if (folder / LANG).is_symlink():
            (folder / LANG).unlink()
        with atomic_path(folder / LANG) as scratch:
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(lang.folder, scratch, copy_function=link_or_copy, ignore=hidden)
    write_arrays(folder / WEIGHTS, arrays, FORMAT_VERSION)
    write_json(folder / DESCRIPTION, dataclasses.asdict(description), DESCRIPTION_VERSION)


def _holds(folder: Path, arrays: Mapping[str, np.ndarray], lang: LangDir) -> bool:
    try:
        stored, own = read_arrays(folder / WEIGHTS, FORMAT_VERSION, "pt"), LangDir(folder / LANG)
    except InputError:
        return False
    same = stored.keys() == arrays.keys() and own.digest == lang.digest
    return same and all(np.array_equal(stored[name], arrays[name]) for name in arrays)


def self_contained(config: ModelConfig, model: Any) -> ModelConfig:
    """A config that rebuilds `model` without today's defaults or an encoder's own files."""
    config = dataclasses.replace(config.with_defaults(), front_end=model.front_end.describe())
    if config.encoder is not None:
        # Its name may be a path, which must not decide whether a run can be resumed.
        return dataclasses.replace(
            config, encoder=dataclasses.asdict(model.options) | {"name": None}
        )
    if config.extractor is None:
        return config
    return dataclasses.replace(config, extractor=model.extractor.self_contained_options())


def check_lang(tokens: list[str], topology: str, lang: LangDir) -> None:
    """Refuse a lang folder that was built for another model's tokens or topology."""
    found = lang.tokens
    if len(found) != len(tokens):
        problem = f"has {len(found)} tokens, and the model has {len(tokens)}"
    elif found != tokens:
        index = next(index for index, token in enumerate(found) if token != tokens[index])
        problem = f"has {found[index]!r} as token {index}, and the model has {tokens[index]!r}"
    elif lang.topology != topology:
        problem = f"has the {lang.topology} topology, and the model has the {topology} one"
    else:
        return
    raise InputError(f"{problem}; use the lang folder that it was trained with", lang.folder)
