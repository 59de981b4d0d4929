"""The stages for a user's own corpus."""

import dataclasses
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from snowfall_like.base.config import SHIPPED, merged
from snowfall_like.base.errors import InputError
from snowfall_like.models.encoders.hub import HubModel
from snowfall_like.recipes import steps
from snowfall_like.recipes.comparison import comparison_stage
from snowfall_like.recipes.fingerprint import corpus_fingerprint
from snowfall_like.recipes.recipe import Recipe, Rescoring
from snowfall_like.recipes.runner import Stage
from snowfall_like.recognition.model_files import DESCRIPTION

_CONFIGS = SHIPPED / "custom"


class Start(NamedTuple):
    """What training starts from, and the shipped config that suits it."""

    config: Path = _CONFIGS / "default.yaml"
    settings: tuple[str, ...] = ()
    init: Path | None = None
    imported: str | None = None  # the model that stage 0 turns into `init`


def choose_start(init: Path | None, pretrained: str | None, own_tokens: bool, out: Path) -> Start:
    """A CTC model keeps its head and its tokens, unless the user brings `own_tokens`."""
    if init and pretrained:
        raise InputError("--init and --pretrained do not go together; leave one out")
    if init:
        from snowfall_like.recognition.model_folder import read_description

        model = read_description(init)
        config = "adapt.yaml" if model.model.encoder is None else "adapt-encoder.yaml"
        return Start(_CONFIGS / config, () if own_tokens else _text_rules(model.tokens), init)
    if not pretrained:
        return Start()
    path = Path(pretrained).expanduser()
    name = str(path.resolve()) if path.exists() else pretrained
    if (path / DESCRIPTION).is_file():
        raise InputError("is a model folder; give it as --init", pretrained)
    is_ours = path.is_file() or (path / "encoder.json").is_file()
    if is_ours or not HubModel(name).has_ctc_head or own_tokens:
        front_end = [] if is_ours else ["recipe.prepare.front_end=waveform"]
        settings = f"model.encoder.name={json.dumps(name)}", *front_end
        return Start(_CONFIGS / "new-head.yaml", settings)
    from snowfall_like.recognition.hub_tokens import HubTokens

    rules = _text_rules(HubTokens.fetch(HubModel(name), None)[0].names)
    return Start(_CONFIGS / "adapt-encoder.yaml", rules, out.resolve() / "pretrained", name)


def _text_rules(tokens: Iterable[str]) -> tuple[str, ...]:
    """A model that writes capitals and punctuation would unlearn them on normalised text."""
    from snowfall_like.lang.spelling import is_cased

    return ("recipe.prepare.keep_text=true",) if is_cased(tokens) else ()


def custom_stages(
    recipe: Recipe,
    start: Start,
    train: Path,
    valid: Path | None,
    test: Path | None,
    lexicon: Path | None,
    lm_text: Path | None,
    arpa: Path | None,
) -> list[Stage]:
    if lm_text and arpa:
        raise InputError("--lm-text and --arpa do not go together; leave one out")
    for name in "rescore_lm", "neural_lm":
        if getattr(recipe.config, name) is not None and not lm_text:
            raise InputError(f"recipe.{name} is trained on --lm-text; give it, or set it to null")
    recipe, download = dataclasses.replace(recipe, init=start.init), Stage("download")
    if (lm_text or arpa) and (recipe.train_settings.get("objective") or {}).get("lm_folds"):
        # That LM has not seen the transcripts, and is the one that the decoder will have.
        settings = merged(recipe.train_settings, {"objective": {"lm_folds": 0}})
        recipe = dataclasses.replace(recipe, train_settings=settings)
    if start.imported and start.init:
        step = steps.import_model(start.imported, start.init)
        inputs = [Path(start.imported)] if Path(start.imported).exists() else []
        download = Stage("download", [step], inputs, [start.init])
    if not (lexicon or recipe.config.lang.units or start.init):
        recipe = recipe.with_lang(units="letters")
    sources = {"train": train, "valid": valid or train} | ({"test": test} if test else {})
    reading = recipe.config.prepare
    behind = partial(corpus_fingerprint, sources.values(), reading.encoding, reading.tier)
    tests = ["test" if test else "valid"]
    neural_lm = recipe.neural_lm(lm_text)
    lms = Rescoring(recipe.rescore_lm, *neural_lm.outputs)
    return [
        download,
        dataclasses.replace(recipe.prepare(sources, hold_out=valid is None), behind=behind),
        recipe.lang(lexicon, lm_text, arpa),
        neural_lm,
        *([recipe.before("valid", tests[0], lms)] if start.init else []),
        recipe.train("valid"),
        recipe.fine_tune("valid"),
        recipe.pronunciations(),
        recipe.decode("valid", tests, lms),
        recipe.score(tests),
        comparison_stage(recipe, "valid", tests[0]),
    ]
