"""The stages that every recipe shares."""

import dataclasses
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from snowfall_like.base.config import merged
from snowfall_like.base.errors import InputError
from snowfall_like.base.flags import given
from snowfall_like.base.storage import atomic_path, link_or_copy
from snowfall_like.recipes import steps
from snowfall_like.recipes.adaptation import print_report, write_start
from snowfall_like.recipes.hold_out import write_halves, write_held_out
from snowfall_like.recipes.process import Call
from snowfall_like.recipes.recipe_config import RecipeConfig, read_recipe
from snowfall_like.recipes.results import print_result
from snowfall_like.recipes.runner import Stage, Step, Words, has_run, run_stages
from snowfall_like.recognition.model_files import LANG, WEIGHTS


class Rescoring(NamedTuple):
    """The LMs that follow the first pass."""

    ngrams: Path | None = None
    neural: Path | None = None

    def methods(self) -> list[str]:
        optional = ("neural-rescore", self.neural), ("lattice-rescore", self.ngrams)
        return [*(method for method, lm in optional if lm), "best-path"]

    def files(self) -> list[Path]:
        return list(
            filter(None, (self.ngrams, self.neural and self.neural / "weights.safetensors"))
        )


@dataclass(frozen=True)
class Recipe:
    out: Path
    path: Path  # of the config
    config: RecipeConfig
    train_settings: Mapping[str, Any]
    device: str | None = None  # in place of `training.device`
    init: Path | None = None  # a trained model to adapt
    check: Call | None = None  # of the settings that only torch's side can check

    @classmethod
    def read(
        cls,
        out: Path,
        path: Path,
        overrides: Sequence[str],
        shipped: bool,
        device: str | None = None,
    ) -> "Recipe":
        """`shipped` says that `path` is one of our configs, which the tests have checked."""
        config, settings = read_recipe(path, overrides)
        is_new = overrides or not shipped or (_encoder(settings) or {}).get("name")
        check = partial(_check, path, overrides) if is_new else None
        return cls(out.resolve(), path, config, settings, device, check=check)

    def run(self, stages: Sequence[Stage], first: int, last: int | None) -> None:
        # The check comes first, so that a slip costs seconds and not the earlier stages.
        run_stages(stages, self.out, first, last, self.check, [self.path])

    def with_lang(self, **settings: Any) -> "Recipe":
        lang = dataclasses.replace(self.config.lang, **settings)
        return dataclasses.replace(self, config=dataclasses.replace(self.config, lang=lang))

    def data(self, name: str) -> Path:
        return self.out / "data" / name

    def prepare(self, sources: Mapping[str, Path], hold_out: bool = False) -> Stage:
        """`sources` maps the name of each set, one of which is "train", to its corpus.

        With `hold_out`, "train" and "valid" have one corpus, which is split between them.
        """
        work, lists = [], self.out / "held-out"
        if hold_out:
            amount, encoding = self.config.hold_out, self.config.prepare.encoding or "utf-8"
            split: list[Any] = [sources["train"], lists, amount.share, amount.max_utterances]
            split += [encoding, *self.config.prepare.tier]
            purpose = f"choosing the validation set, in {lists}"
            work.append(Step(partial(write_held_out, *split), ["hold_out", *split], purpose))
        for name, source in sources.items():
            options = self.config.prepare
            if name != "train":
                options = dataclasses.replace(options, speed_perturb=False)
            only = lists / f"{name}.txt" if hold_out and name != "test" else None
            work.append(steps.prepare(source, self.data(name), options, only))
        outputs = [self.data(name) for name in sources]
        return Stage("prepare", work, [*sources.values()], outputs, by_products=[lists] * hold_out)

    def lang(self, lexicon: Path | None, lm_text: Path | None, arpa: Path | None = None) -> Stage:
        """Without `lm_text` or `arpa`, the language model comes from the training transcripts."""
        work, outputs = [], [self.out / "lang"]
        inputs = [self._summary("train"), *filter(None, (lexicon, lm_text, arpa))]
        further: dict[str, Any] = {"keep_text": True} if self.config.prepare.keep_text else {}
        if lm_text:
            arpa = self.out / "lm" / "first-pass.arpa.gz"
            for path, lm in (arpa, self.config.lm), (self.rescore_lm, self.config.rescore_lm):
                if path and lm:
                    work.append(steps.ngram_lm(lm_text, path, lm, self._reading))
                    outputs.append(path)
                    inputs += filter(Path.is_file, [Path(lm.add_words or "")])
        elif arpa:
            further = self._reading
            if "encoding" in further and lexicon and not self.config.lang.lexicon_encoding:
                further["lexicon_encoding"] = "utf-8"
        else:
            further |= given(self.config.lm)
            if further.keys() & {"min_count", "prune", "add_words"}:
                message = "recipe.lm.add_words, recipe.lm.min_count and recipe.lm.prune"
                raise InputError(f"{message} need --lm-text; give it")
        if self.config.lang.open_vocabulary is None and not lexicon and self._spells():
            further["open_vocabulary"] = True
        inputs += [self.init / LANG] if self.init else []
        files = {"like": self.init, "lexicon": lexicon, "arpa": arpa}
        options = {**files, "transcripts": self.data("train"), **given(self.config.lang)}
        work.append(steps.lang(self.out / "lang", options, further))
        return Stage("lang", work, inputs, outputs, self._cuts("train"))

    def _spells(self) -> bool:
        """Whether the tokens are letters or pieces. `import` opens its own model's vocabulary."""
        if self.init is None or not self.init.exists():
            return self.config.lang.units in ("letters", "bpe")
        from snowfall_like.lang.lang_dir import Lang
        from snowfall_like.lang.token_table import TokenTable, spelling_table

        lang = Lang.load(self.init / LANG)
        return TokenTable.in_order(lang.tokens).marks_words and bool(spelling_table(lang.lexicon))

    @property
    def _reading(self) -> dict[str, Any]:
        """How the LM's text, or its ARPA file, is read."""
        options = {"keep_text": self.config.prepare.keep_text, "encoding": self.config.lm_encoding}
        return {name: value for name, value in options.items() if value}

    @property
    def rescore_lm(self) -> Path | None:
        """Where the lang stage leaves the larger model that it trains on LM text."""
        return self.out / "lm" / "rescore.arpa.gz" if self.config.rescore_lm else None

    def neural_lm(self, lm_text: Path | None) -> Stage:
        """It has no steps unless there are both text and settings."""
        if lm_text is None or self.config.neural_lm is None:
            return Stage("neural-lm", shares_number=True)
        folder, config = self.out / "lm" / "neural", self.out / "lm" / "neural.yaml"
        return Stage(
            "neural-lm",
            [steps.neural_lm(lm_text, config, folder, self.device, self._reading)],
            inputs=[lm_text],
            outputs=[folder],
            settings={key: self.config.neural_lm.get(key) for key in ("model", "batch_tokens")},
            files={config: yaml.safe_dump(self.config.neural_lm)},
            resumes=True,
            shares_number=True,
            stands_apart=True,
        )

    @property
    def base(self) -> Path:
        """The model that fine-tuning starts from."""
        return self.out / "base"

    @property
    def start(self) -> Path | None:
        """The model to adapt, with this recipe's lang folder."""
        return self.out / "start" if self.init else None

    @property
    def final_settings(self) -> dict[str, Any]:
        return merged(self.train_settings, self.config.fine_tune or {})

    def train(self, valid: str) -> Stage:
        exp, config = (
            (self.base, "base.yaml") if self.config.fine_tune else (self.out / "exp", "train.yaml")
        )
        return self._training("train", valid, exp, config, self.train_settings, self.start)

    def fine_tune(self, valid: str) -> Stage:
        if not self.config.fine_tune:
            return Stage("fine-tune", shares_number=True)
        exp, settings = self.out / "exp", self.final_settings
        return self._training("fine-tune", valid, exp, "train.yaml", settings, self.base)

    def _training(
        self,
        name: str,
        valid: str,
        exp: Path,
        config_name: str,
        settings: Mapping[str, Any],
        init: Path | None = None,
    ) -> Stage:
        config = self.out / config_name
        return Stage(
            name,
            [self.train_step(config, valid, exp, init)],
            inputs=[self._summary("train"), self._summary(valid), self.out / "lang"],
            outputs=[exp],
            editable=self._cuts("train", valid),
            settings={"model": settings.get("model")},  # no checkpoint fits another
            files={config: yaml.safe_dump(dict(settings))},
            resumes=True,
            shares_number=init is not None,
        )

    def train_step(self, config: Path, valid: str, exp: Path, init: Path | None) -> Step:
        sets = {"train": self.data("train"), "valid": self.data(valid)}
        return steps.train(config, self.device, **sets, lang=self.out / "lang", out=exp, init=init)

    def pronunciations(self) -> Stage:
        """Give the model's graph pronunciation probabilities, or take those of an earlier run away.

        `decode` shares this stage's number.
        """
        name, exp, lang = "pronunciations", self.out / "exp", self.out / "lang"
        if self.config.pronunciation_probabilities:
            device = self.run_options["device"] or "auto"
            call = partial(_estimate_pronunciations, exp, lang, self.data("train"), device)
            step = Step(call, [name], f"counting pronunciations, for {exp / LANG}")
        elif has_run(name, self.out):
            purpose = f"putting {lang} back in {exp}"
            step = Step(partial(_give_lang, exp, lang), [name, "none"], purpose, is_light=True)
        else:
            return Stage(name)
        inputs = [exp / WEIGHTS, self._summary("train")]
        return Stage(name, [step], inputs, [], self._cuts("train"))

    def split_speakers(self, name: str) -> Step:
        paths = self.data(name), self.out / "speakers"
        purpose = f"choosing the half of {name} to tune on, in {paths[1]}"
        return Step(partial(write_halves, *paths), ["speakers", *paths], purpose)

    @property
    def run_options(self) -> dict[str, Any]:
        """What every `decode` is given. None of it changes the words."""
        data, training = (self.final_settings.get(name) or {} for name in ("data", "training"))
        has_encoder = _encoder(self.final_settings) is not None
        return {
            "unit": self.config.unit,
            "cache_encoder": has_encoder and data.get("cache_encoder", True),
            "device": self.device or training.get("device"),
        }

    def decode(self, valid: str, tests: Sequence[str], lms: Rescoring) -> Stage:
        stage = self._decoding("decode", self.out / "exp", self.out, valid, tests, lms)
        # Earlier releases left neither the method nor the LMs in `exp`, so their record differs.
        return dataclasses.replace(stage, settings={"stores": "all"}, shares_number=True)

    def before(self, valid: str, test: str, lms: Rescoring) -> Stage:
        """Decode with the model to adapt: as it came, and then with this recipe's LM.

        `train` shares this stage's number.
        """
        assert self.init and self.start
        out, encoder = self.out / "before", _encoder(self.train_settings) or {}
        folders, frozen = (self.init, self.out / "lang", self.start), encoder.get("frozen")
        start = Step(
            partial(write_start, *folders, frozen),
            ["adaptation", "start", *folders, *([json.dumps(frozen)] * ("frozen" in encoder))],
            f"giving the model to adapt this recipe's lang folder, in {self.start}",
        )
        data, options = self.data(test), {"out": out / "as-given", **self.run_options}
        # Recorded as it was first done: a change would repeat this stage, and so the training.
        recorded = steps.decode(self.start, data, lang=self.init / LANG, **options).words
        as_given = steps.decode(self.start, data, **options)._replace(recorded=recorded)
        tuned = self._decoding("before", self.start, out, valid, [test], lms)
        return dataclasses.replace(
            tuned,
            steps=[start, as_given, *tuned.steps],
            inputs=[self.init / WEIGHTS, self.out / "lang", *tuned.inputs[1:]],
            outputs=[self.start, *tuned.outputs],
            by_products=[out, *tuned.by_products],
        )

    def _decoding(
        self,
        name: str,
        exp: Path,
        out: Path,
        valid: str,
        tests: Sequence[str],
        lms: Rescoring,
    ) -> Stage:
        """Tune on `valid`, store the outcome with the model, and decode `tests` as it then stands.

        If `valid` is the only one of `tests`, only every second speaker of it is used for tuning.
        """
        settings, halves = self.config.decode, self.out / "speakers"
        search = {
            "methods": settings.methods or lms.methods(),
            "rescore_lm": lms.ngrams,
            "neural_lm": lms.neural,
            "settings": settings.options,
            **self.run_options,
        }
        half = halves / "tuning.txt" if list(tests) == [valid] else None
        tuning = {"out": out / "tuning", "tune": settings, "speakers": half}
        work = [self.split_speakers(valid)] if valid in tests else []
        work.append(steps.decode(exp, self.data(valid), **tuning, **search))
        # The first method is stored. Further ones are decoded only for a user who listed them.
        stored = {"methods": settings.methods if settings.methods[1:] else (), **self.run_options}
        folders = _decode_folders(out, tests)
        for test, folder in zip(tests, folders, strict=True):
            decode = partial(steps.decode, exp, self.data(test), out=folder)
            work.append(decode(**stored)._replace(recorded=decode(**search).words))
        inputs = [exp / WEIGHTS, *map(self._summary, [valid, *tests]), *lms.files()]
        named = [Path(value) for value in settings.options.values() if isinstance(value, str)]
        return Stage(
            name,
            work,
            inputs,
            outputs=[folder / "hyp.txt" for folder in folders],
            editable=[*self._cuts(valid, *tests), *filter(Path.is_file, named)],
            by_products=[out / "tuning", out / "decode", *([halves] * (valid in tests))],
        )

    def score(self, tests: Sequence[str]) -> Stage:
        """The last of `tests` gives the headline."""
        work, inputs, unit = [], [], self.config.unit
        if self.init:
            call, purpose = partial(print_report, self.out, unit), "before and after adapting"
            work.append(Step(call, ["adaptation"], purpose, is_light=True))
        for name, folder in zip(tests, _decode_folders(self.out, tests), strict=True):
            pair = [folder / "ref.txt", folder / "hyp.txt"]
            call = partial(print_result, self.out, folder, name, name == tests[-1])
            words: Words = ["score", *pair, *(["--unit", unit] if unit != "word" else [])]
            work.append(Step(call, words, is_light=True))
            inputs += pair
        return Stage("score", work, inputs, prints_results=True)

    def _cuts(self, *names: str) -> list[Path]:
        return [self.data(name) / "cuts.jsonl.gz" for name in names]

    def _summary(self, name: str) -> Path:
        return self.data(name) / "prepared.json"


def _decode_folders(out: Path, tests: Sequence[str]) -> list[Path]:
    return [out / "decode", *(out / "decode" / name for name in tests[1:])]


def _encoder(settings: Mapping[str, Any]) -> Mapping[str, Any] | None:
    model = settings.get("model")
    encoder = model.get("encoder") if isinstance(model, Mapping) else None
    return encoder if isinstance(encoder, Mapping) else None


def _give_lang(exp: Path, lang: Path) -> None:
    with atomic_path(exp / LANG) as scratch:
        shutil.copytree(lang, scratch, copy_function=link_or_copy)


def _check(path: Path, overrides: Sequence[str]) -> None:
    from snowfall_like.recipes.preflight import check

    check(path, overrides)


def _estimate_pronunciations(exp: Path, lang: Path, train: Path, device: str) -> None:
    from snowfall_like.recipes.pronunciations import estimate_pronunciations

    if not (exp / LANG).exists():  # a kill came between the two renames that replace it
        _give_lang(exp, lang)
    estimate_pronunciations(exp, train, device)
