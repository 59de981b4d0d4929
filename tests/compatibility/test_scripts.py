"""What the first release's scripts ran and its manual told people to install."""

import runpy
import sys
import types
from pathlib import Path

import pytest
import torch

from snowfall_like import InputError
from snowfall_like.cli import recipe
from snowfall_like.decoding.lattices.neural_lm import NeuralLm

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run_module(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            runpy.run_module(name, run_name="__main__")
        except SystemExit as stop:
            assert not stop.code

    return run


@pytest.mark.parametrize(
    ("name", "options", "out"),
    [
        ("custom", ["--train", ROOT, "--valid", ROOT], "egs/custom/out"),
        ("librispeech", ["--config", "100h"], "egs/librispeech/out/100h"),
    ],
)
def test_a_copy_of_a_released_run_sh_finds_its_folder(run_module, monkeypatch, name, options, out):
    calls = []
    monkeypatch.setattr(recipe, "run_stages", lambda _, *where: calls.append(where))
    run_module(f"local.{name}", *options, "--stop-stage", 2)
    assert calls == [((ROOT / out).resolve(), 0, 2)]


def test_the_printed_step_that_joins_parts(run_module, tmp_path):
    (tmp_path / "part").mkdir()
    run_module("local.link_parts", tmp_path / "joined", tmp_path / "part")
    assert (tmp_path / "joined" / "part").samefile(tmp_path / "part")


@pytest.mark.parametrize(
    ("name", "flag"),
    [("download", "--mirror"), ("check_deployment", "--chapter"), ("measure_scaling", "--ngrams")],
)
def test_the_other_programs_start(run_module, capsys, name, flag):
    run_module(f"local.{name}", "--help")
    assert flag in capsys.readouterr().out


def test_a_transformers_too_new_for_the_pinned_torch_names_the_one_that_fits(monkeypatch):
    too_new = types.SimpleNamespace(
        AutoModelForCausalLM=None, AutoTokenizer=None, is_torch_available=lambda: False
    )
    monkeypatch.setitem(sys.modules, "transformers", too_new)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("1.13.1+cu117"))
    with pytest.raises(InputError, match=r"pip install .*'transformers<4\.40'"):
        NeuralLm("any", 16)
