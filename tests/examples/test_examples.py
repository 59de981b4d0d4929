import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from tests.examples.manual import ROOT, TODAY, blocks, pages
from tests.pretrained import tiny


def test_the_worked_model_trains(cli, demo_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page = pages(TODAY)["docs/examples.md"]
    Path("worked_models.py").write_text(blocks(page, "python")[-1])
    (command,) = blocks(page, "sh")
    _, *words = shlex.split(command.replace("\\\n", ""))
    cli(*(word.replace("out/demo", str(demo_run)) for word in words))
    stored = json.loads(Path("stacked/model.json").read_text())
    assert stored["model"]["name"] == "worked_models:Stacked"


def test_the_plain_loop_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "plain_pytorch_loop.py"))
    first, *_, last = (float(line.split()[3]) for line in capsys.readouterr().out.splitlines())
    assert last < first / 5


def test_the_sentencepiece_loop_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "sentencepiece_loop.py"))
    *_, greedy, with_lm = capsys.readouterr().out.splitlines()
    assert min(int(line.split()[-5]) for line in (greedy, with_lm)) >= 18


def test_the_trainer_learns_with_either_loss(tmp_path, monkeypatch, capsys):
    """Each utterance is one word, which is a tone, and the model starts from random weights."""
    pytest.importorskip("accelerate")
    settings = dict(num_hidden_layers=1, mask_time_prob=0, layerdrop=0, feat_extract_norm="layer")
    tiny.ctc_model(tmp_path / "model", do_stable_layer_norm=True, **settings)
    for n in range(8):
        tone = np.sin(np.pi * np.arange(600 + 40 * n) / (20, 2)[n % 2])
        soundfile.write(tmp_path / f"{n}.wav", tone / 2, 16_000)
    (tmp_path / "wav.scp").write_text("".join(f"{n} {n}.wav\n" for n in range(8)))
    (tmp_path / "text").write_text("".join(f"{n} {'ai'[n % 2]}\n" for n in range(8)))
    options = "--model model --train . --test . --steps 60 --batch 4 --lr 0.02"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", *options.split()])
    runpy.run_path(str(ROOT / "examples" / "transformers_trainer.py"))
    found = re.findall(r"^(.+): WER (\S+)% greedy, (\S+)% with", capsys.readouterr().out, re.M)
    assert [name for name, *_ in found] == ["CTC", "MMI + MBR"]
    assert all(rates == ["0.00", "0.00"] for _, *rates in found), found


@pytest.mark.parametrize("stored", [False, True])
def test_wav2vec2_decodes_through_our_graph(shared_data, tmp_path, stored):
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained("facebook/wav2vec2-base-960h")
    except OSError:
        pytest.skip("cannot download facebook/wav2vec2-base-960h")
    lines = (shared_data / "flac" / "2803-154320.trans.txt").read_text().splitlines()
    line = min(lines, key=len)
    # A unigram over the chapter's words: this tests the route, and measures nothing.
    write_arpa(train_ngram([row.split()[1:] for row in lines], 1), tmp_path / "lm.arpa")
    audio = shared_data / "flac" / f"{line.split()[0]}.flac"
    options = ["--arpa", tmp_path / "lm.arpa", audio]
    (tmp_path / "ref").write_text(line)
    options += ["--out", tmp_path / "out", "--ref", tmp_path / "ref"] if stored else []
    command = [sys.executable, "examples/decode_wav2vec2.py", *options]
    *rates, words = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert words == line and [rate[:9] for rate in rates] == ["%WER 0.00"] * stored
