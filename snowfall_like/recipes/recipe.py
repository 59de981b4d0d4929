"""The stages that every recipe shares, as `snowfall-like` commands."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import yaml

from snowfall_like.base.config import merged
from snowfall_like.base.errors import InputError
from snowfall_like.recipes.process import run_python
from snowfall_like.recipes.recipe_config import RecipeConfig, read_recipe
from snowfall_like.recipes.runner import Command, Stage, Unrecorded
from snowfall_like.recognition.model_files import LANG, WEIGHTS


def cli(*words: str | Path | float) -> Command:
    return ["-m", "snowfall_like", *words]


def program(module: str) -> list[str]:
    """A step that only recipes need, and that is therefore no command."""
    return ["-m", f"snowfall_like.recipes.{module}"]


class Rescoring(NamedTuple):
    """The LMs that follow the first pass."""

    ngrams: Path | None = None
    neural: Path | None = None

    def methods(self) -> list[str]:
        optional = ("neural-rescore", self.neural), ("lattice-rescore", self.ngrams)
        return [*(method for method, lm in optional if lm), "best-path"]

    def options(self) -> list[str | Path]:
        optional = ("--rescore-lm", self.ngrams), ("--neural-lm", self.neural)
        return [word for flag, lm in optional if lm for word in (flag, lm)]

    def files(self) -> list[Path]:
        return list(
            filter(None, (self.ngrams, self.neural and self.neural / "weights.safetensors"))
        )


@dataclass(frozen=True)
class Recipe:
    out: Path
    config: RecipeConfig
    train_settings: Mapping[str, Any]
    device: str | None = None  # in place of `training.device`
    init: Path | None = None  # a trained model to adapt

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
        if overrides or not shipped or (_encoder(settings) or {}).get("name"):
            # Now, so that a slip costs seconds and not the earlier stages or a finished model.
            check = [*program("preflight"), str(path), *overrides]
            if status := run_python(check, show_results=False).status:
                raise SystemExit(status)
        return cls(out.resolve(), config, settings, device)

    def with_lang(self, **settings: Any) -> "Recipe":
        lang = dataclasses.replace(self.config.lang, **settings)
        return dataclasses.replace(self, config=dataclasses.replace(self.config, lang=lang))

    def data(self, name: str) -> Path:
        return self.out / "data" / name

    def prepare(self, sources: Mapping[str, Path], hold_out: bool = False) -> Stage:
        """`sources` maps the name of each set, one of which is "train", to its corpus.

        With `hold_out`, "train" and "valid" have one corpus, which is split between them.
        """
        commands: list[Command] = []
        lists = {name: self.out / "held-out" / f"{name}.txt" for name in ("train", "valid")}
        if hold_out:
            amount, encoding = self.config.hold_out, self.config.prepare.encoding or "utf-8"
            where = sources["train"], lists["train"].parent
            commands += [
                [*program("hold_out"), *where, amount.share, amount.max_utterances, encoding]
            ]
        for name, source in sources.items():
            settings = self.config.prepare
            if name != "train":
                settings = dataclasses.replace(settings, speed_perturb=False)
            options: list[str | Path] = ["--out", self.data(name), *_flags(settings)]
            options += ["--utterances", lists[name]] if hold_out and name in lists else []
            commands.append(cli("prepare", source, *options))
        outputs = [self.data(name) for name in sources]
        return Stage("prepare", commands, [*sources.values()], outputs, may_skip_input=True)

    def lang(self, lexicon: Path | None, lm_text: Path | None, arpa: Path | None = None) -> Stage:
        """Without `lm_text` or `arpa`, the language model comes from the training transcripts."""
        commands, outputs = [], [self.out / "lang"]
        inputs = [self._summary("train"), *filter(None, (lexicon, lm_text, arpa))]
        # A change of `keep_text` repeats `prepare`, and with it this stage.
        keep = [Unrecorded("--keep-text")] if self.config.prepare.keep_text else []
        encoding = ["--encoding", self.config.lm_encoding] if self.config.lm_encoding else []
        options = [*_flags(self.config.lang), *keep]
        options += ["--no-stress"] if self.config.lang.stress is False else []
        if lm_text:
            arpa = self.out / "lm" / "first-pass.arpa.gz"
            for path, lm in (arpa, self.config.lm), (self.rescore_lm, self.config.rescore_lm):
                if path and lm:
                    commands.append(
                        cli("lm", "train", lm_text, "--out", path, *_flags(lm), *keep, *encoding)
                    )
                    outputs.append(path)
                    inputs += filter(Path.is_file, [Path(lm.add_words or "")])
        elif arpa:
            options += encoding
            if encoding and lexicon and not self.config.lang.lexicon_encoding:
                options += ["--lexicon-encoding", "utf-8"]
        else:
            if self.config.lm.min_count or self.config.lm.prune or self.config.lm.add_words:
                message = "recipe.lm.add_words, recipe.lm.min_count and recipe.lm.prune"
                raise InputError(f"{message} need --lm-text; give it")
            options += _flags(self.config.lm)
        inputs += [self.init / LANG] if self.init else []
        paths = {
            "--like": self.init,
            "--lexicon": lexicon,
            "--arpa": arpa,
            "--transcripts": self.data("train"),
        }
        files = [word for flag, path in paths.items() if path for word in (flag, path)]
        commands.append(cli("lang", "--out", self.out / "lang", *files, *options))
        return Stage("lang", commands, inputs, outputs, self._cuts("train"))

    @property
    def rescore_lm(self) -> Path | None:
        """Where the lang stage leaves the larger model that it trains on LM text."""
        return self.out / "lm" / "rescore.arpa.gz" if self.config.rescore_lm else None

    def neural_lm(self, lm_text: Path | None) -> Stage:
        """It has no commands unless there are both text and settings."""
        if lm_text is None or self.config.neural_lm is None:
            return Stage("neural-lm", shares_number=True)
        folder, config = self.out / "lm" / "neural", self.out / "lm" / "neural.yaml"
        options: list[str | Path] = ["--config", config, "--out", folder, *self._device_setting()]
        options += ["--keep-text"] if self.config.prepare.keep_text else []
        options += ["--encoding", self.config.lm_encoding] if self.config.lm_encoding else []
        return Stage(
            "neural-lm",
            [cli("lm", "train-neural", lm_text, *options)],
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
            [self.train_command(config, valid, exp, init)],
            inputs=[self._summary("train"), self._summary(valid), self.out / "lang"],
            outputs=[exp],
            editable=self._cuts("train", valid),
            settings={"model": settings.get("model")},  # no checkpoint fits another
            files={config: yaml.safe_dump(dict(settings))},
            resumes=True,
            shares_number=init is not None,
        )

    def train_command(self, config: Path, valid: str, exp: Path, init: Path | None) -> Command:
        sets = "--train", self.data("train"), "--valid", self.data(valid)
        folders = "--lang", self.out / "lang", "--out", exp
        start: Command = ["--init", init] if init else []
        return cli("train", "--config", config, *sets, *folders, *start, *self._device_setting())

    def _device_setting(self) -> list[str]:
        return [Unrecorded(f"training.device={self.device}")] if self.device else []

    def split_speakers(self, name: str) -> Command:
        return [*program("speakers"), self.data(name), self.out / "speakers"]

    def grid_options(self) -> list[str]:
        """The sweep's grid. Its middle steers the search that makes the lattices."""
        scales, penalties = self.config.decode.lm_scales, self.config.decode.word_penalties
        return [
            "--lm-scale=" + ",".join(map(str, scales)),
            "--word-penalty=" + ",".join(map(str, penalties)),
            f"lm_scale={median_low(scales)}",
            f"word_penalty={median_low(penalties)}",
        ]

    def search_options(self) -> list[str]:
        """What every `decode` is given."""
        options = [
            f"{key}={json.dumps(value)}" for key, value in self.config.decode.options.items()
        ]
        return [*options, *self._run_options()]

    def _run_options(self) -> list[str]:
        options, data = self._unit_options(), self.final_settings.get("data") or {}
        if _encoder(self.final_settings) is not None and data.get("cache_encoder", True):
            options.append(Unrecorded("cache_encoder=true"))
        if device := self.device or (self.final_settings.get("training") or {}).get("device"):
            options.append(Unrecorded(f"--device={device}"))
        return options

    def as_yaml(self) -> str:
        """A config that reads back as this recipe."""
        return yaml.safe_dump(
            {"recipe": dataclasses.asdict(self.config), **self.train_settings}, sort_keys=False
        )

    def decode(self, valid: str, tests: Sequence[str], lms: Rescoring) -> Stage:
        return self._decoding("decode", self.out / "exp", self.out, valid, tests, lms)

    def before(self, valid: str, test: str, lms: Rescoring) -> Stage:
        """Decode with the model to adapt: as it came, and then with this recipe's LM.

        `train` shares this stage's number.
        """
        assert self.init and self.start
        out, encoder = self.out / "before", _encoder(self.train_settings) or {}
        frozen = [json.dumps(encoder["frozen"])] if "frozen" in encoder else []
        as_given: list[str | Path] = ["--lang", self.init / LANG, "--out", out / "as-given"]
        tuned = self._decoding("before", self.start, out, valid, [test], lms)
        return dataclasses.replace(
            tuned,
            commands=[
                [
                    *program("adaptation"),
                    "start",
                    self.init,
                    self.out / "lang",
                    self.start,
                    *frozen,
                ],
                cli("decode", self.start, self.data(test), *as_given, *self._run_options()),
                *tuned.commands,
            ],
            inputs=[self.init / WEIGHTS, self.out / "lang", *tuned.inputs[1:]],
            outputs=[self.start, *tuned.outputs],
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
        """Tune on `valid` and store the weights, then decode `tests`.

        If `valid` is the only one of `tests`, only every second speaker of it is used for tuning.
        """
        methods = self.config.decode.methods or lms.methods()
        options: list[str | Path] = ["--method", ",".join(methods), *lms.options()]
        options += self.search_options()
        tuning: list[str | Path] = ["--out", out / "tuning", "--save-best"]
        tuning += self.grid_options()
        commands: list[Command] = []
        if valid in tests:
            commands.append(self.split_speakers(valid))
        if list(tests) == [valid]:
            tuning += ["--speakers", self.out / "speakers" / "tuning.txt"]
        commands.append(cli("decode", exp, self.data(valid), *tuning, *options))
        folders = _decode_folders(out, tests)
        for test, folder in zip(tests, folders, strict=True):
            commands.append(cli("decode", exp, self.data(test), "--out", folder, *options))
        inputs = [exp / WEIGHTS, *map(self._summary, [valid, *tests])]
        inputs += lms.files()
        outputs = [folder / "hyp.txt" for folder in folders]
        return Stage(name, commands, inputs, outputs, self._cuts(valid, *tests))

    def score(self, tests: Sequence[str]) -> Stage:
        folders = _decode_folders(self.out, tests)
        pairs = [(folder / "ref.txt", folder / "hyp.txt") for folder in folders]
        commands = [cli("score", *pair, *self._unit_options()) for pair in pairs]
        if self.init:
            commands.insert(0, [*program("adaptation"), "report", self.out, self.config.unit])
        return Stage(
            "score", commands, [path for pair in pairs for path in pair], prints_results=True
        )

    def _unit_options(self) -> list[str]:
        return [] if self.config.unit == "word" else ["--unit", self.config.unit]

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


def _flags(settings: Any) -> list[str]:
    """A dataclass's fields as the command-line options of the same names."""
    flags = []
    for name, value in dataclasses.asdict(settings).items():
        flag = "--" + name.replace("_", "-")
        if value is not None and value is not False:
            flags += [flag] if value is True else [flag, str(value)]
    return flags
