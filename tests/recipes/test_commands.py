"""The commands that the recipes give, without running them."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from snowfall_like.base.config import read_settings, shipped_configs
from snowfall_like.recipes import process, recipe, runner
from snowfall_like.recipes.librispeech import librispeech_stages
from snowfall_like.recipes.process import Outcome

EGS = Path(__file__).resolve().parents[2] / "egs"
RECORDED = json.loads(Path(__file__).with_name("recorded-0.1.0.json").read_text())


@pytest.fixture
def pretend(monkeypatch):
    """No step runs. Each only leaves the files that later stages look for."""

    def execute(stage, title, out, *more):
        for path in stage.outputs:
            folder = path.parent if path.suffix else path
            folder.mkdir(parents=True, exist_ok=True)
            names = "prepared.json", "cuts.jsonl.gz", "model.safetensors", "weights.safetensors"
            for name in *names, "ref.txt", *([path.name] * bool(path.suffix)):
                (folder / name).write_text("-")
        real(stage, title, out, *more)

    real = runner._execute
    monkeypatch.setattr(runner, "_execute", execute)
    monkeypatch.setattr(runner, "run_here", lambda call: Outcome(0))
    monkeypatch.setattr(process.ForkServer, "run", lambda self, call: Outcome(0))


@pytest.fixture
def custom(cli, pretend, tmp_path):
    corpus = tmp_path / "corpus.csv"
    corpus.write_text("audio,text\na.wav,ONE\n")

    def run(*more):
        sets = "--train", corpus, "--valid", corpus, "--test", corpus
        log = cli("recipe", "custom", *sets, "--out", tmp_path / "out", *more).stderr
        given = [*map(shlex.split, re.findall(r"\): snowfall-like (.*)", log))]
        return lambda name: [command for command in given if command[0] == name]

    return run


def test_the_training_device_reaches_decoding(custom):
    decodes = custom("training.device=cpu")("decode")
    assert len(decodes) == 2 and all("--device=cpu" in command for command in decodes)


def test_the_device_flag_wins_and_changing_it_repeats_nothing(custom):
    commands = custom("--device", "cpu", "training.device=cuda")
    assert commands("train")[0][-1] == "training.device=cpu"
    assert "--device=cpu" in commands("decode")[0]
    commands = custom("--device", "cuda", "training.device=cuda")
    assert commands("score") and not commands("train") and not commands("decode")


def test_letters_spell_unknown_words_unless_that_is_turned_off(custom):
    assert "--open-vocabulary" in custom()("lang")[0]
    assert "--open-vocabulary" not in custom("recipe.lang.open_vocabulary=false")("lang")[0]
    assert "--open-vocabulary" not in custom("recipe.lang.units=phones")("lang")[0]


@pytest.mark.parametrize("name", ["librispeech/mini-long", "librispeech/960h", "custom/default"])
def test_a_copy_of_a_config_in_egs_reads_the_same_anywhere(tmp_path, name):
    copy = tmp_path / "mine.yaml"
    copy.write_bytes((EGS / f"{name.replace('/', '/conf/')}.yaml").read_bytes())
    settings = read_settings(copy)
    assert settings == read_settings(shipped_configs()[name])
    assert settings["model"]["options"] and settings["recipe"]["prepare"]["speed_perturb"]


def test_the_unit_reaches_tuning_decoding_and_scoring(custom):
    commands = custom("--unit", "char")
    assert ["--unit char" in " ".join(c) for c in commands("decode") + commands("score")] == [
        True
    ] * 3


def test_an_edit_of_the_cuts_repeats_only_the_stages_that_read_them(custom, tmp_path):
    custom()
    (tmp_path / "out/data/test/cuts.jsonl.gz").write_text("edited")
    commands = custom()
    assert commands("decode") and not commands("train") and not commands("prepare")
    (tmp_path / "out/data/train/cuts.jsonl.gz").write_text("edited")
    assert custom()("train")


def test_records_of_version_1_repeat_nothing(custom, tmp_path):
    custom()
    for path in (tmp_path / "out/stages").iterdir():
        record = json.loads(path.read_text()) | {"format_version": 1}
        del record["editable"], record["behind"], record["written"]
        path.write_text(json.dumps(record))
    commands = custom()
    assert not commands("lang") and not commands("train") and not commands("decode")
    (tmp_path / "out/data/train/cuts.jsonl.gz").write_text("edited")
    assert custom()("train")


def test_a_decoding_by_an_earlier_release_is_repeated_once(custom, monkeypatch):
    decode = recipe.Recipe.decode
    with monkeypatch.context() as earlier:  # its stage had no settings
        earlier.setattr(recipe.Recipe, "decode", lambda *a: replace(decode(*a), settings={}))
        custom()
    commands = custom()
    assert commands("decode") and not commands("train")
    assert not custom()("decode")


def test_the_model_as_given_is_decoded_with_all_that_it_stores(cli, tmp_path):
    stored = EGS.parent / "tests/compatibility/v2"
    init, data = shutil.copytree(stored / "exp", tmp_path / "init"), stored / "data"
    (tmp_path / "text").write_text("ONE CAT\n")
    cli("lm", "train", tmp_path / "text", "--out", tmp_path / "lm.arpa")
    rescoring = "--method", "lattice-rescore", "--rescore-lm", tmp_path / "lm.arpa"
    cli("decode", init, data, *rescoring, "--save-best", "--out", tmp_path / "scored")
    mine = recipe.Recipe.read(tmp_path, shipped_configs()["custom/adapt"], [], True)
    cli("lang", "--like", init, "--lm-text", tmp_path / "text", "--out", tmp_path / "lang")
    shutil.copytree(data, mine.data("test"))
    for step in replace(mine, init=init).before("test", "test", recipe.Rescoring()).steps[:2]:
        step.call()
    scored, given = (
        json.loads((tmp_path / name / "wer.json").read_text())
        for name in ("scored", "before/as-given")
    )
    assert given["method"] == "lattice-rescore" and given["wer"] == scored["wer"]
    assert Path(given["settings"]["rescore_lm"]).read_text() == (tmp_path / "lm.arpa").read_text()


@pytest.mark.parametrize(("tokens", "dropped"), [("AH 1\n", True), ("AH0 1\n", False)])
def test_the_official_lexicon_loses_its_stress_unless_the_run_has_it(tmp_path, tokens, dropped):
    (tmp_path / "lang").mkdir()
    (tmp_path / "lang/tokens.txt").write_text(tokens)
    mini = recipe.Recipe.read(tmp_path, shipped_configs()["librispeech/mini"], [], True)
    (step,) = librispeech_stages(mini, None, None)[2].steps
    assert ("--no-stress" in step.words) == dropped


@pytest.mark.parametrize("case", RECORDED, ids=range(len(RECORDED)))
def test_stages_are_recorded_as_release_0_1_0_did(cli, tmp_path, monkeypatch, case):
    """Or an upgrade would repeat a user's finished stages. Never regenerate that file."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EGS.parent / "tests/compatibility/v2/exp", "init")
    for name in "a", "b", "lexicon", "text", "empty.yaml":
        Path(name).write_text("{}")
    stages, out = [], tmp_path / "out"
    monkeypatch.setattr(recipe, "run_stages", lambda given, *_: stages.extend(given))
    cli("recipe", *shlex.split(case), "--config", "empty.yaml", "--out", out)

    def text(words):
        return " ".join(runner._portable(w, out) for w in words).replace(str(tmp_path), "HERE")

    assert RECORDED[case] == {
        stage.name: {
            "steps": [text(runner._recorded(step, out)) for step in stage.steps],
            "inputs": text(stage.inputs),
            "editable": text(stage.editable),
        }
        for stage in stages
        if stage.steps and not stage.prints_results
    }
