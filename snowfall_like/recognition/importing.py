"""From a Hugging Face CTC model to a model folder."""

import dataclasses
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.storage import atomic_path, check_outputs, check_replaceable, write_symbols
from snowfall_like.lang.lang_dir import check_output, lang_without_lm
from snowfall_like.lang.token_table import TokenTable, token_table
from snowfall_like.models.encoders import hugging_face
from snowfall_like.models.encoders.hub import HubModel
from snowfall_like.models.registry import LINEAR, ModelConfig, build_model
from snowfall_like.models.tensors import load_weights
from snowfall_like.recognition import model_folder
from snowfall_like.recognition.lang_options import LangSources
from snowfall_like.recognition.lang_sources import make_lang
from snowfall_like.recognition.model_files import DECODING_FILES
from snowfall_like.recognition.stored_decoding import save_decoding

logger = logging.getLogger(__name__)

_HEAD = "lm_head.weight", "lm_head.bias"
# A CTC model has learned much of the language itself, so the LM weighs less than after MMI. And the
# model's own words are those of the whole utterance, with no cuts where its level changes.
_DECODING = {"lm_scale": 0.4, "level_jump_db": 0.0}


def import_model(name: str, out: Path, language: str | None = None, **lm: Any) -> str:
    """Write the model folder `out` and describe it. `lm` has the fields of `LangSources`."""
    ours = model_folder.WEIGHTS, model_folder.LANG, model_folder.DECODING, DECODING_FILES
    inputs = [lm.get("arpa"), lm.get("lexicon"), *lm.get("lm_text", ())]
    check_replaceable(out, model_folder.DESCRIPTION, *ours, inputs=inputs)
    check_output(out / model_folder.LANG)
    check_outputs([out / model_folder.WEIGHTS], _is_imported)
    has_lm = lm.get("arpa") or lm.get("lm_text")
    if lm.get("lexicon") and not has_lm:
        raise InputError("a lexicon needs a language model; give --arpa or --lm-text too")
    source = HubModel(name)
    architecture = hugging_face.describe(source)
    if not source.has_ctc_head:
        remedy = "to train one on it, give it to `recipe custom --pretrained`"
        raise InputError(f"has no CTC head, so it cannot be decoded as it is; {remedy}", name)
    vocabulary, adapters = _language(source, language)
    files, family = [*source.weight_files(), *adapters], architecture["family"]
    head = hugging_face.read_weights(files, _HEAD, family)
    if len(head) < len(_HEAD):
        raise InputError("has no weights for its CTC head; give a fine-tuned model", name)
    table = _tokens(source, vocabulary, len(head[_HEAD[1]]))

    config = ModelConfig(LINEAR, encoder={"architecture": architecture, "frozen": "none"})
    with torch.random.fork_rng(devices=[]):
        model: Any = build_model(config, len(table.tokens))
    network, remedy = model.encoder.network, "its weights and its config do not go together"
    weights = hugging_face.read_weights(files, network.state_dict(), family)
    load_weights(network, weights, Path(name), remedy)
    rows = {key.removeprefix("lm_head."): value[table.columns] for key, value in head.items()}
    load_weights(model.head.output, rows, Path(name), remedy)

    with atomic_path(out) as folder, tempfile.TemporaryDirectory() as scratch:
        lang, in_order = folder / model_folder.LANG, TokenTable.in_order(table.tokens)
        if has_lm:
            tokens = Path(scratch) / "tokens.txt"
            write_symbols(tokens, table.tokens)
            sources = LangSources(**lm, tokens=tokens)
            is_open = in_order.marks_words and not sources.lexicon
            make_lang(lang, dataclasses.replace(sources, open_vocabulary=is_open))
        else:
            lang_without_lm(in_order).save(lang)
        model_folder.write_experiment(folder, model, config, None, lang)
        save_decoding(folder, _DECODING)
    size = sum(weight.numel() for weight in model.parameters())
    return (
        f"{family} with {size:,} parameters, {len(table.tokens):,} tokens and frames of "
        f"{1000 * model.frame_seconds:g} ms, decoded {'with the LM' if has_lm else 'greedily'}"
    )


def _is_imported(weights: Path) -> bool:
    """Training, also of an imported model, stores P with the weights."""
    model = model_folder.read_description(weights.parent).model
    try:
        with safe_open(str(weights), framework="np") as file:
            is_trained = "bigram" in file.keys()  # noqa: SIM118
    except SafetensorError:
        is_trained = False  # nothing is lost with a damaged file
    return model.name == LINEAR and model.encoder is not None and not is_trained


def _language(source: HubModel, language: str | None) -> tuple[dict[str, Any], list[Path]]:
    """The vocabulary, and the file with the adapters and the head that go with it, as in MMS."""
    vocabulary = source.json("vocab.json")
    if not vocabulary:
        raise InputError("has no vocab.json; save the model's tokenizer beside it", source.name)
    if not all(isinstance(table, Mapping) for table in vocabulary.values()):
        if language:
            raise InputError("has one language only; leave out --language", source.name)
        return vocabulary, []
    built_in = source.json("tokenizer_config.json").get("target_lang")
    built_in = built_in or (next(iter(vocabulary)) if len(vocabulary) == 1 else None)
    if (chosen := language or built_in) not in vocabulary:
        hint = suggest(language, vocabulary) if language else "choose one with --language"
        message = f"has no language {language!r}" if language else "has several languages"
        raise InputError(f"{message}; {hint}", source.name)
    adapter = source.file(filename := f"adapter.{chosen}.safetensors")
    if adapter is None and chosen != built_in:
        raise InputError(f"has no {filename}; choose another --language", source.name)
    return dict(vocabulary[chosen]), [adapter] if adapter else []


def _tokens(source: HubModel, vocabulary: dict[str, Any], columns: int) -> TokenTable:
    """One token for each column of the head, which may have more or fewer than the tokenizer."""
    tokenizer = source.json("tokenizer_config.json")

    def special(key: str) -> Any:
        token = tokenizer.get(key)
        return token.get("content") if isinstance(token, Mapping) else token

    ids = source.json("added_tokens.json") | vocabulary
    if not all(isinstance(column, int) for column in ids.values()):
        raise InputError("has a vocab.json that does not map tokens to numbers", source.name)
    blank = ids.get(special("pad_token"), source.config.get("pad_token_id"))
    if (delimiter := special("word_delimiter_token")) in ids and "|" not in ids:
        ids["|"] = ids.pop(delimiter)
    names = {column: token for token, column in ids.items()}
    return token_table([names.get(n, f"<unused{n}>") for n in range(columns)], blank)
