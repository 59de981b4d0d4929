"""The commands that the recipes give, without running them."""

import json
from pathlib import Path

import pytest

from snowfall_like.base.config import read_settings, shipped_configs
from snowfall_like.recipes import recipe, runner
from snowfall_like.recipes.librispeech import librispeech_stages
from snowfall_like.recipes.process import Outcome
from snowfall_like.recipes.runner import Stage, run_stages

EGS = Path(__file__).resolve().parents[2] / "egs"


@pytest.fixture
def given(monkeypatch):
    """The commands that were started. Each only leaves the files that later stages look for."""
    commands = []

    def record(words, show_results):
        commands.append(words[2:])
        if "--out" in words:
            out = Path(words[words.index("--out") + 1])
            out.mkdir(parents=True, exist_ok=True)
            for name in "prepared.json", "cuts.jsonl.gz", "model.safetensors", "ref.txt", "hyp.txt":
                (out / name).write_text("-")
        return Outcome(0, 0)

    monkeypatch.setattr(runner, "run_python", record)
    monkeypatch.setattr(recipe, "run_python", lambda *_, **__: Outcome(0, 0))
    return commands


@pytest.fixture
def custom(cli, given, tmp_path):
    corpus = tmp_path / "corpus.csv"
    corpus.write_text("-")

    def run(*more):
        given.clear()
        sets = "--train", corpus, "--valid", corpus, "--test", corpus
        cli("recipe", "custom", *sets, "--out", tmp_path / "out", *more)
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


def test_a_stage_recorded_under_a_programs_old_name_is_not_repeated(given, tmp_path):
    for module in "local.download", "snowfall_like.recipes.download":
        run_stages([Stage("download", [["-m", module, "dev-clean"]])], tmp_path)
    assert given == [["dev-clean"]]


@pytest.mark.parametrize("name", ["librispeech/mini-long", "librispeech/960h", "custom/default"])
def test_a_copy_of_a_config_in_egs_reads_the_same_anywhere(tmp_path, name):
    copy = tmp_path / "mine.yaml"
    copy.write_bytes((EGS / f"{name.replace('/', '/conf/')}.yaml").read_bytes())
    settings = read_settings(copy)
    assert settings == read_settings(shipped_configs()[name])
    assert settings["model"]["name"] and settings["recipe"]["prepare"]["speed_perturb"]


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
        del record["editable"]
        path.write_text(json.dumps(record))
    commands = custom()
    assert not commands("lang") and not commands("train") and not commands("decode")
    (tmp_path / "out/data/train/cuts.jsonl.gz").write_text("edited")
    assert custom()("train")


@pytest.mark.parametrize(("tokens", "dropped"), [("AH 1\n", True), ("AH0 1\n", False)])
def test_the_official_lexicon_loses_its_stress_unless_the_run_has_it(tmp_path, tokens, dropped):
    (tmp_path / "lang").mkdir()
    (tmp_path / "lang/tokens.txt").write_text(tokens)
    mini = recipe.Recipe.read(tmp_path, shipped_configs()["librispeech/mini"], [], True)
    (command,) = librispeech_stages(mini, None, None)[2].commands
    assert ("--no-stress" in command) == dropped
