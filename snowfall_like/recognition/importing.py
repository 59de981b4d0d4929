"""From a Hugging Face CTC model to a model folder, or straight to an `Experiment`."""

import dataclasses
import json
import logging
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path, check_outputs, check_replaceable
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.decoding.decode_config import CTC_LM_SCALE
from snowfall_like.lang.lang_dir import Lang, LangDir, check_output, lang_without_lm
from snowfall_like.lang.token_table import TokenTable, token_table
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.pruning import pruned
from snowfall_like.models.encoders import hugging_face
from snowfall_like.models.encoders.hub import HubModel, is_hub_model
from snowfall_like.models.registry import LINEAR, ModelConfig, build_model
from snowfall_like.models.tensors import adopt_weights, load_weights
from snowfall_like.recognition import model_folder
from snowfall_like.recognition.hub_tokens import HubTokens
from snowfall_like.recognition.lang_options import MAX_NGRAMS, LangSources
from snowfall_like.recognition.lang_sources import make_lang
from snowfall_like.recognition.model_files import DECODING_FILES
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.recognition.stored_decoding import save_decoding

logger = logging.getLogger(__name__)

_BLANK_SHARE = 0.3  # of the frames of a hiss
# The model's own words are those of the whole utterance, with no cuts where its level changes.
_DECODING = {"lm_scale": CTC_LM_SCALE, "level_jump_db": 0.0}


class _Imported(NamedTuple):
    source: HubModel
    model: Any  # a `ModelWithEncoder`
    config: ModelConfig
    tokens: list[str]


def import_model(name: str, out: Path, language: str | None = None, **lm: Any) -> str:
    """Write the model folder `out` and describe it. `lm` has the fields of `LangSources`."""
    ours = model_folder.WEIGHTS, model_folder.LANG, model_folder.DECODING, DECODING_FILES
    inputs = [lm.get("arpa"), lm.get("lexicon"), *lm.get("lm_text", ())]
    check_replaceable(out, model_folder.DESCRIPTION, *ours, inputs=inputs)
    check_output(out / model_folder.LANG)
    check_outputs([out / model_folder.WEIGHTS], _is_imported)
    if lm.get("lexicon") and not (lm.get("arpa") or lm.get("lm_text")):
        raise InputError("a lexicon needs a language model; give --arpa or --lm-text too")
    imported = _read_model(name, language)
    model, lang = imported.model, model_folder.LANG
    with atomic_path(out) as folder:
        _write_lang(imported, folder / lang, lm)
        model_folder.write_experiment(folder, model, imported.config, None, folder / lang)
        save_decoding(folder, _DECODING)
    size = sum(weight.numel() for weight in model.parameters())
    return (
        f"{imported.source.config['model_type']} with {size:,} parameters, "
        f"{len(imported.tokens):,} tokens and frames of {1000 * model.frame_seconds:g} ms, "
        f"decoded {'with the LM' if LangDir(out / lang).has_lm else 'greedily'}"
    )


def open_model(name: StrPath, device: str | torch.device = "cpu") -> Experiment:
    """A model folder, or else a Hugging Face model as `import` would write it."""
    if Path(name, model_folder.DESCRIPTION).is_file() or not is_hub_model(str(name)):
        return Experiment.load(name, device)
    imported, scratch = _read_model(str(name), None), Path(tempfile.mkdtemp())
    _write_lang(imported, scratch / model_folder.LANG, {})
    lang = LangDir(scratch / model_folder.LANG)
    weakref.finalize(lang, shutil.rmtree, scratch, ignore_errors=True)
    config = model_folder.self_contained(imported.config, imported.model)
    return Experiment(Path(name), imported.model.to(device), config, lang, None, dict(_DECODING))


def _read_model(name: str, language: str | None) -> _Imported:
    source = HubModel(name)
    architecture = hugging_face.describe(source)
    if not source.has_ctc_head:
        remedy = "to train one on it, give it to `recipe custom --pretrained`"
        raise InputError(f"has no CTC head, so it cannot be decoded as it is; {remedy}", name)
    tokens, adapters = HubTokens.fetch(source, language)
    tensors = hugging_face.read_tensors([*source.weight_files(), *adapters])
    weight, bias = _head(tensors, architecture, name)

    config = ModelConfig(LINEAR, encoder={"architecture": architecture, "frozen": "none"})
    with torch.random.fork_rng(devices=[]):
        model: Any = build_model(config, len(bias)).eval()
        network, remedy = model.encoder.network, "its weights and its config do not go together"
        weights = hugging_face.encoder_weights(tensors, network.state_dict(), architecture)
    adopt_weights(network, weights, Path(name), remedy)
    load_weights(model.head.output, {"weight": weight, "bias": bias}, Path(name), remedy)

    blank = _blank(model, tokens.possible_blanks(source.config))
    table = tokens.table(len(bias), blank)
    model.head.output.load_state_dict(
        {"weight": weight[table.columns], "bias": bias[table.columns]}
    )
    # What `export` needs to give the model back.
    origin = {
        "blank": table.columns[0],
        "tokenizer": tokens.with_blank(table.columns[0]).as_texts(),
    }
    if key := next((key for key in tensors if key.endswith(hugging_face.MASK_VECTOR)), None):
        origin["mask_vector"] = json.dumps(tensors[key].tolist())
    model.options = dataclasses.replace(model.options, architecture=architecture | origin)
    return _Imported(source, model, config, table.tokens)


def _head(
    tensors: Mapping[str, Tensor], architecture: Mapping[str, Any], name: str
) -> tuple[Tensor, Tensor]:
    """(V, width) and (V,). It may be stored as a convolution, or under the name of a tied layer."""
    whole, _, head = hugging_face.ctc_model(architecture, {})
    tied = getattr(whole, "all_tied_weights_keys", {})
    keys = f"{head}.weight", f"{head}.bias"
    weight, bias = (tensors.get(key, tensors.get(tied.get(key, key))) for key in keys)
    if weight is None or bias is None:
        raise InputError("has no weights for its CTC head; give a fine-tuned model", name)
    return weight.flatten(1), bias


@torch.no_grad()
def _blank(model: Any, columns: list[int]) -> int | None:
    """That of `columns` which the model puts out when nothing is said."""
    columns = [column for column in columns if 0 <= column < model.head.output.out_features]
    if len(columns) < 2:
        return next(iter(columns), None)
    hiss = 1e-3 * torch.randn(1, SAMPLE_RATE, 1, generator=torch.Generator().manual_seed(0))
    log_probs, _ = model(hiss, torch.tensor([SAMPLE_RATE]))
    # No token but the blank is so persistent, so in doubt the first stands.
    shares = [float((log_probs.argmax(2) == column).float().mean()) for column in columns]
    return columns[shares.index(max(shares))] if max(shares) > _BLANK_SHARE else columns[0]


def _write_lang(imported: _Imported, out: Path, lm: Mapping[str, Any]) -> None:
    """With the LM that is given, or else the model's own, if it has one."""
    table = TokenTable.in_order(imported.tokens)
    texts = imported.model.options.architecture["tokenizer"]
    if table.guesses_pieces and not table.separator and "tokenizer.json" in texts:
        from tokenizers import Tokenizer

        own = token_table(Tokenizer.from_str(texts["tokenizer.json"]))
        table = dataclasses.replace(table, encode=own.encode) if table.marks_words else table
    if lm.get("arpa") or lm.get("lm_text"):
        make_lang(out, LangSources(**lm), table)
    elif arpa := imported.source.arpa_file():
        logger.info("building the graph of %s; `snowfall-like import` keeps it", arpa)
        model = read_arpa(arpa)
        if sum(model.counts[1:]) > MAX_NGRAMS:
            model = pruned(model, np.ones(len(model.words), bool), MAX_NGRAMS)
        Lang.build(table, model).save(out)
    else:
        lang_without_lm(table).save(out)


def _is_imported(weights: Path) -> bool:
    """Training, also of an imported model, stores P with the weights."""
    model = model_folder.read_description(weights.parent).model
    try:
        with safe_open(str(weights), framework="np") as file:
            is_trained = "bigram" in file.keys()  # noqa: SIM118
    except SafetensorError:
        is_trained = False  # nothing is lost with a damaged file
    return model.name == LINEAR and model.encoder is not None and not is_trained
