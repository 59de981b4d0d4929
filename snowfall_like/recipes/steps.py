"""The steps that are also commands. Each has its call and its words from the same arguments.

The functions that do the work import it themselves, since the runner must start without torch.
"""

import json
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any

from snowfall_like.base.flags import as_flags, given
from snowfall_like.recipes.preparation import PrepareOptions, prepare_set
from snowfall_like.recipes.recipe_config import DecodeSettings
from snowfall_like.recipes.runner import Step, Unrecorded, Words
from snowfall_like.recognition.lang_options import LangSources, LmOptions

logger = logging.getLogger(__name__)


def import_model(name: str, out: Path) -> Step:
    return Step(partial(_import_model, name, out), ["import", name, "--out", out])


def _import_model(name: str, out: Path) -> None:
    from snowfall_like.recognition import importing

    print(f"{out}: {importing.import_model(name, out)}")


def prepare(source: Path, out: Path, options: PrepareOptions, only: Path | None) -> Step:
    flags = as_flags({"out": out, **given(options), "utterances": only})
    return Step(partial(_prepare, source, out, options, only), ["prepare", source, *flags])


def _prepare(source: Path, out: Path, options: PrepareOptions, only: Path | None) -> None:
    from snowfall_like.data.utterance import UNREADABLE

    summary = prepare_set(source, out, options, only=only)
    print(summary)
    if UNREADABLE in summary.left_out:
        logger.warning("some audio was left out, as named above; going on")


def ngram_lm(text: Path, out: Path, options: LmOptions, reading: Mapping[str, Any]) -> Step:
    """`reading` may hold `keep_text` and `encoding`."""
    flags = *as_flags({"out": out, **given(options)}), *_reading_flags(reading)
    return Step(partial(_ngram_lm, text, out, options, **reading), ["lm", "train", text, *flags])


def _ngram_lm(text: Path, out: Path, options: LmOptions, **reading: Any) -> None:
    from snowfall_like.recognition.lang_sources import make_lm

    # The runner has checked its records, which also know a file from before the ledger.
    make_lm([text], out, options, is_ours=Path.is_file, **reading)


def lang(out: Path, options: Mapping[str, Any], further: Mapping[str, Any]) -> Step:
    """Both mappings hold fields of `LangSources`. A default that the recipe chose is `further`."""
    sources = LangSources(**options, **further)
    words = ["lang", "--out", out, *as_flags(options), *_reading_flags(further)]
    return Step(partial(_lang, out, sources), words)


def _lang(out: Path, sources: LangSources) -> None:
    from snowfall_like.recognition.lang_sources import describe_lang, make_lang

    logger.info("%s", describe_lang(make_lang(out, sources)))


def _reading_flags(options: Mapping[str, Any]) -> Words:
    # A change of `keep_text` repeats `prepare`, and with it the stages after it. A graph that was
    # built with a closed vocabulary stays until something else changes, as training follows it.
    unrecorded = "--keep-text", "--open-vocabulary"
    return [Unrecorded(word) if word in unrecorded else word for word in as_flags(options)]


def neural_lm(
    text: Path, config: Path, out: Path, device: str | None, reading: Mapping[str, Any]
) -> Step:
    overrides = _on_device(device)
    flags = *as_flags({"config": config, "out": out}), *overrides, *as_flags(reading)
    call = partial(_neural_lm, text, config, overrides, out, **reading)
    return Step(call, ["lm", "train-neural", text, *flags])


def _neural_lm(text: Path, config: Path, overrides: list[str], out: Path, **reading: Any) -> None:
    from snowfall_like.lang.lm_text import read_sentences
    from snowfall_like.training.text_lm.task import TextLmConfig, train_text_lm

    train_text_lm(TextLmConfig.read(config, overrides), read_sentences([text], **reading), out)


def train(config: Path, device: str | None, **folders: Path | None) -> Step:
    """`folders` are those of `train_acoustic_model`."""
    overrides = _on_device(device)
    words = ["train", "--config", config, *as_flags(folders), *overrides]
    return Step(partial(_train, config, overrides, **folders), words)


def _train(config: Path, overrides: list[str], **folders: Any) -> None:
    from snowfall_like.training.acoustic import TrainConfig, train_acoustic_model

    train_acoustic_model(TrainConfig.read(config, overrides, folders["train"]), **folders)


def _on_device(device: str | None) -> list[str]:
    return [Unrecorded(f"training.device={device}")] if device else []


def decode(exp: Path, data: Path, **options: Any) -> Step:
    """`options` are those of the command, in its order, but for two.

    `settings` holds its KEY=VALUE pairs. `tune` is a grid to sweep; the best of it is stored with
    the model, in place of all that an earlier sweep stored.
    """
    options = {name: value for name, value in options.items() if value}
    words = [word for name, value in options.items() for word in _decode_words(name, value)]
    return Step(partial(_decode, exp, data, **options), ["decode", exp, data, *words])


def _decode_words(name: str, value: Any) -> Words:
    match name:
        case "tune":
            scales, penalties = (",".join(map(str, axis)) for axis in _grid(value).values())
            middle = _decode_words("settings", _middle(value))
            return ["--save-best", f"--lm-scale={scales}", f"--word-penalty={penalties}", *middle]
        case "methods":
            return ["--method", ",".join(value)]
        case "settings":
            return [f"{key}={json.dumps(setting)}" for key, setting in value.items()]
        case "unit" if value == "word":
            return []
        case "cache_encoder":
            return [Unrecorded("cache_encoder=true")]
        case "device":
            return [Unrecorded(f"--device={value}")]
    return as_flags({name: value})


def _grid(tune: DecodeSettings) -> dict[str, tuple[float, ...]]:
    return {"lm_scales": tune.lm_scales, "word_penalties": tune.word_penalties}


def _middle(tune: DecodeSettings) -> dict[str, float]:
    """It steers the search that makes the lattices."""
    return {"lm_scale": median_low(tune.lm_scales), "word_penalty": median_low(tune.word_penalties)}


def _decode(
    exp: Path,
    data: Path,
    tune: DecodeSettings | None = None,
    settings: Mapping[str, Any] | None = None,
    cache_encoder: bool = False,
    **options: Any,
) -> None:
    from snowfall_like.recognition import job
    from snowfall_like.recognition.stored_decoding import set_decoding_aside

    settings = {**(settings or {}), **({"cache_encoder": True} if cache_encoder else {})}
    if tune:
        set_decoding_aside(exp)  # or an LM or a beam that the config has lost would stay in use
        settings = _middle(tune) | settings
        options |= {"save_best": True, **_grid(tune)}
    results, _ = job.decode(job.DecodeJob(exp, data, settings=settings, **options))
    for (method, weights), score, unit in results:
        print(score.kaldi_line(unit), method, *(f"{k}={v:g}" for k, v in weights._asdict().items()))
