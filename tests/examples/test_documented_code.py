"""Each page's Python blocks run, with the files and the variables that they take for granted."""

import ast
import runpy
import shutil
import string
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
import torch

from snowfall_like import Lexicon
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.models.registry import ModelConfig, build_model
from tests.examples.manual import ROOT, cases, programs

# Of a block that holds one of these, only the imports are run.
TOO_SLOW = ["GraphemeToPhone.train("]
STORED = ROOT / "tests/compatibility/v2"


@pytest.fixture
def given(demo_run, tmp_path, monkeypatch):
    """Writes the files into the working folder, and returns the variables."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    texts = ["THE CAT SAT", "THE CAT"]
    Path("lexicon.txt").write_text("THE DH AH\nCAT K AE T\nSAT S AE T\n")
    for name in "lm.arpa", "words.arpa":
        write_arpa(train_ngram([text.split() for text in texts], 2), name)
    shutil.copytree(demo_run / "exp", "exp", ignore=shutil.ignore_patterns("checkpoints"))
    shutil.copytree(STORED / "encoder", "encoder")
    shutil.copytree(STORED / "data", "data/train")
    speech = min(demo_run.glob("corpus/test/*/*.wav"))
    for name in "speech.wav", "talk.flac", "lecture.mp3":
        soundfile.write(name, *soundfile.read(speech))
    letters = {token: n for n, token in enumerate(["<pad>", "|", *string.ascii_uppercase])}
    tokens = Lexicon.read("lexicon.txt").tokens
    return {
        "transcripts": texts,
        "texts": texts,
        "text": speech.with_suffix(".txt").read_text(),
        "log_probs": torch.randn(2, 30, len(tokens)).log_softmax(2).requires_grad_(),
        "lengths": torch.tensor([30, 24]),
        "logits": torch.randn(2, 30, len(letters)),
        "processor": SimpleNamespace(tokenizer=SimpleNamespace(get_vocab=lambda: letters)),
        "features": torch.randn(2, 30, 24),  # as wide as the stored encoder's
        "model": build_model(ModelConfig("tdnn", {"width": 16, "causal": True}), 5).eval(),
        "chunks": torch.randn(1, 30, 80).split(8, dim=1),
        "consume": print,
        "num_tokens": len(tokens),
        "blank": 0,
        "training_targets": [[1, 2], [3]],
        "targets": torch.tensor([1, 2, 3]),
        "by_frame": torch.randn(30, 2, len(tokens)).log_softmax(2).requires_grad_(),
        "target_lengths": [2, 1],
        "torch": torch,
    }


def imports_of(code):
    statements = ast.parse(code).body
    return ast.unparse([s for s in statements if isinstance(s, ast.Import | ast.ImportFrom)])


@pytest.mark.parametrize("blocks", cases(programs))
def test_a_pages_code_runs(blocks, given, cli):
    code = "\n".join(imports_of(b) if any(s in b for s in TOO_SLOW) else b for b in blocks)
    if "exported/" in code:
        pytest.importorskip("onnx")
        pytest.importorskip("sherpa_onnx")
        cli("export", "exp", "--out", "exported")
    Path("page.py").write_text(code, encoding="utf-8")
    runpy.run_path("page.py", given)
