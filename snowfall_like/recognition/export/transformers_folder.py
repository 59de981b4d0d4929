"""A model as the folder that `AutoModelForCTC`, `AutoProcessor` and the pipeline load."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path, check_replaceable, write_json, write_text
from snowfall_like.base.textio import StrPath
from snowfall_like.lang.spelling import WORD_START
from snowfall_like.lang.token_table import TokenTable
from snowfall_like.models.encoders import hub, hugging_face
from snowfall_like.models.encoders.pretrained import LinearHead, ModelWithEncoder
from snowfall_like.models.tensors import adopt_weights
from snowfall_like.recognition import hub_tokens
from snowfall_like.recognition.export.sherpa import EXTRACTOR, FORMAT_VERSION, SUMMARY
from snowfall_like.recognition.hub_tokens import HubTokens
from snowfall_like.recognition.importing import open_model

_WRITTEN = (
    hub.CONFIG,
    "generation_config.json",
    "model*.safetensors*",
    EXTRACTOR,
    *hub_tokens.FILES,
)
_NO_CTC_CLASS = ("whisper", "masked")
_REMEDY = "only a CTC model of transformers, with all its layers and a linear head, fits"


def export_transformers(experiment: StrPath, out: StrPath) -> str:
    """Write the folder `out`, and return the name of its model's class."""
    check_replaceable(out, SUMMARY, *_WRITTEN, inputs=[experiment])
    loaded = open_model(experiment)
    model: Any = loaded.model
    architecture = model.options.architecture if isinstance(model, ModelWithEncoder) else None
    is_plain = architecture and isinstance(model.head, LinearHead) and len(model.layers) == 1
    if not (architecture and is_plain) or architecture["family"] in _NO_CTC_CLASS:
        raise InputError(f"{_REMEDY}; use --format onnx", experiment)
    tokenizer, columns = _tokenizer(architecture, loaded.lang.tokens)
    sizes = {"vocab_size": len(columns), "pad_token_id": columns[0], "blank_token_id": columns[0]}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        whole, encoder, head = hugging_face.ctc_model(architecture, sizes)
        own = {f"{encoder}.{k}": v for k, v in model.encoder.network.state_dict().items()}
        # The head reads standardised states.
        weight = model.head.output.weight / model.std
        bias, order = model.head.output.bias - weight @ model.mean[0], np.argsort(columns)
        own[f"{head}.weight"] = weight[order].reshape_as(getattr(whole, head).weight)
        own[f"{head}.bias"] = bias[order]
        if vector := architecture.get("mask_vector"):
            own[f"{encoder}.{hugging_face.MASK_VECTOR}"] = torch.tensor(json.loads(vector))
        adopt_weights(whole, _as_named(own, whole.state_dict()), Path(experiment), _REMEDY)
    with atomic_path(out) as folder:
        whole.save_pretrained(folder)
        hugging_face.feature_extractor(architecture).save_pretrained(folder)
        for name, text in tokenizer.as_texts().items():
            write_text(folder / name, text)
        write_json(folder / SUMMARY, {"format": "transformers"}, FORMAT_VERSION)
        for file in folder.iterdir():  # safetensors lets only the owner read its files
            file.chmod((folder / SUMMARY).stat().st_mode)
    return type(whole).__name__


def _tokenizer(architecture: Mapping[str, Any], tokens: list[str]) -> tuple[HubTokens, list[int]]:
    """The one that the model came with, if it still has those tokens, and each token's column."""
    if texts := architecture.get("tokenizer"):
        tokenizer = HubTokens({n: json.loads(texts[n]) for n in hub_tokens.FILES if n in texts})
        table = tokenizer.table(len(tokens), min(architecture["blank"], len(tokens) - 1))
        if table.tokens == tokens:
            return tokenizer, table.columns
    table = TokenTable.in_order(tokens)
    # That tokenizer joins its tokens, so a piece that begins a word, or a phone, brings its space.
    names = [
        token.replace(WORD_START, " ") if table.marks_words else f"{token} " for token in tokens
    ]
    names[table.separator] = "|"
    names[0] = tokens[0]
    settings = {"tokenizer_class": "Wav2Vec2CTCTokenizer", "pad_token": tokens[0]}
    marks = dict.fromkeys(["bos_token", "eos_token"]) | {"unk_token": "<unk>"}
    vocabulary = {name: column for column, name in enumerate(names)}
    files: Any = {hub_tokens.VOCABULARY: vocabulary, hub_tokens.SETTINGS: settings | marks}
    return HubTokens(files), table.columns


def _as_named(own: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those that are `wanted`, with kernels split into their length and direction again."""
    weights = {name: own[name] for name in wanted if name in own}
    for name, like in wanted.items():
        if name.endswith(hugging_face.MASK_VECTOR):  # it serves only transformers' own training
            weights.setdefault(name, torch.rand_like(like))
        for length, direction in hugging_face.NORMED:
            if name.endswith(length):
                layer = name.removesuffix(length)
                kernel = weights[layer + direction] = own[f"{layer}weight"]
                axes = [axis for axis, size in enumerate(like.shape) if size == 1]
                weights[name] = torch.linalg.vector_norm(kernel, dim=axes, keepdim=True)
    return weights
