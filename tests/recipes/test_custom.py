"""egs/custom/run.sh and the page that walks through it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import exclusive
from snowfall_like.data.prepared import PreparedSet
from tests.training.toy import metrics

ROOT = Path(__file__).resolve().parents[2]
CUSTOM = "snowfall_like recipe custom"
PROGRAMS = {"egs/custom/run.sh": CUSTOM, "snowfall-like": "snowfall_like"}
SMALL = [
    *("training.steps=4", "data.batch_seconds=8", "loss.search_beam=6"),
    *("model.options.width=32", "model.options.layers=1"),
    "recipe.decode={lm_scales: [1], word_penalties: [0], options: {search_beam: 8}}",
]


@pytest.fixture
def corpus(small_corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(small_corpus, "corpus"))


def page_commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/own-data.md").read_text(), re.DOTALL)
    return [shlex.split(line) for line in "".join(blocks).replace("\\\n", "").splitlines()]


def stages_run(log):
    return set(re.findall(r"stage \d \((\w+)\): finished in", log))


def test_the_pages_commands(corpus, python):
    """As written, but for a smaller model and budget."""
    check, train, transcribe, report, phones, compare = (
        python(PROGRAMS[program], *words, *(SMALL if program.startswith("egs") else []))
        for program, *words in page_commands()
    )
    assert stages_run(check.err) == {"prepare", "lang"} and "speakers: 18" in check.err
    assert stages_run(train.err) == {"train", "decode", "score"}
    words = sum(len(path.read_text().split()) for path in corpus.glob("test/*/*.txt"))
    for result in train, phones:
        assert re.fullmatch(rf"%WER [\d.]+ \[ \d+ / {words},.*\n", result.out)
    assert transcribe.out.count("\n") == 1
    assert "test00" in Path(report.out.strip()).read_text()
    assert train.out.split()[1] in compare.out and phones.out.split()[1] in compare.out
    letters, sounds = (
        set(json.loads(Path(f"out/{name}/exp/model.json").read_text())["tokens"])
        for name in ("mine", "phones")
    )
    assert "E" in letters - sounds and "DH" in sounds - letters


def test_a_killed_run_carries_on_and_changes_repeat_their_stages(
    corpus, python, script_environment
):
    arguments = ["--train", "corpus/valid", "--valid", "corpus/test", "--out", "out", *SMALL]

    def run(*more):
        return python(CUSTOM, *arguments, *more).err

    run("--stop-stage", 2)
    endless = ["training.steps=1000000", "training.checkpoint_steps=2"]
    command = [ROOT / "egs/custom/run.sh", *arguments, *endless]
    with subprocess.Popen(command, env=script_environment, start_new_session=True) as script:
        try:
            while not checkpoints():
                assert script.poll() is None
                time.sleep(0.02)
        finally:
            if script.poll() is None:
                os.killpg(script.pid, signal.SIGKILL)
    wait_until_free(Path("out/exp"))
    saved = max(checkpoints())

    arguments += [f"training.steps={saved + 2}", "training.log_steps=1"]
    assert stages_run(run()) == {"train", "decode", "score"}
    assert [record["step"] for record in metrics("out/exp", "train")][-2:] == [saved + 1, saved + 2]
    assert not list(Path("out").glob("exp.old*"))

    assert stages_run(run()) == {"score"}
    assert stages_run(run("recipe.decode.lm_scales=[2]")) == {"decode", "score"}
    (corpus / "test/test00/test00-0000.txt").write_text("my own words\n")
    assert stages_run(run("training.steps=2")) == {"prepare", "lang", "train", "decode", "score"}
    assert "test00-0000 MY OWN WORDS" in Path("out/decode/ref.txt").read_text()
    assert Path("out/exp.old1/model.json").is_file()


def test_one_corpus_a_latin_1_lexicon_and_characters(corpus, python):
    lexicon = (corpus / "lexicon.txt").read_text() + "CAFÉ K AE F EY\n"
    (corpus / "lexicon.txt").write_text(lexicon, encoding="latin-1")
    text = (corpus / "lm_text.txt").read_text() + "THE CAFÉ\n"
    (corpus / "lm_text.txt").write_text(text, encoding="utf-8")
    language = "--lexicon", "corpus/lexicon.txt", "--lm-text", "corpus/lm_text.txt"
    options = "--lexicon-encoding", "latin-1", "--unit", "char"
    result = python(CUSTOM, "--train", "corpus/train", *language, *options, *SMALL)

    train, valid = (
        {who: text for _, who, text in PreparedSet(f"out/custom/data/{name}").supervisions()}
        for name in ("train", "valid")
    )
    assert len(valid) == 2 and not valid.keys() & train.keys() and len(train) == 16
    letters = len("".join(valid.values()).replace(" ", ""))
    assert re.fullmatch(rf"%CER [\d.]+ \[ \d+ / {letters},.*\n", result.out)
    assert "CAFÉ" in Path("out/custom/lang/words.txt").read_text(encoding="utf-8")


def checkpoints():
    names = Path("out/exp/checkpoints").glob("step-*.safetensors")
    return [int(path.stem.removeprefix("step-")) for path in names]


def wait_until_free(folder):
    """A killed trainer holds its lock for a moment longer than the script that started it."""
    for _ in range(500):
        try:
            with exclusive(folder):
                return
        except InputError:
            time.sleep(0.02)
    pytest.fail(f"{folder} is still locked")
