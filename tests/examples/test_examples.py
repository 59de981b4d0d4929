import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from snowfall_like.lang.arpa import write_arpa
from snowfall_like.lang.kneser_ney import train_ngram

ROOT = Path(__file__).resolve().parents[2]


def test_the_plain_loop_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "plain_pytorch_loop.py"))
    first, *_, last = (float(line.split()[3]) for line in capsys.readouterr().out.splitlines())
    assert last < first / 5


def test_wav2vec2_decodes_through_our_graph(shared_data, tmp_path):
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
    command = [sys.executable, "examples/decode_wav2vec2.py", *options]
    assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == line
