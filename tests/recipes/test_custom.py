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

import numpy as np
import pytest
import soundfile

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import exclusive
from snowfall_like.data.prepared import PreparedSet
from tests.data.test_transcripts import elan
from tests.recipes.conftest import SCORED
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
    return set(re.findall(r"stage \d \((\w+)\): (?:finished in|stopped with status 3)", log))


def test_the_pages_commands(corpus, python):
    """As written, but for a smaller model and budget."""
    check, train, transcribe, report, phones, compare = (
        python(
            PROGRAMS[program], *words, *(SMALL if program.startswith("egs") else []), status=SCORED
        )
        for program, *words in page_commands()
    )
    assert stages_run(check.err) == {"prepare", "lang"} and "speakers: 18" in check.err
    assert stages_run(train.err) == {"train", "decode", "score"}
    words = sum(len(path.read_text().split()) for path in corpus.glob("test/*/*.txt"))
    for result in train, phones:
        assert re.match(
            rf"%WER [\d.]+ \[ \d+ / {words},.* test; CER .* outside the LM\n", result.out
        )
    assert "<spelt>" in Path("out/mine/exp/lang/words.txt").read_text()
    assert "the LM has" not in check.err and "the LM has" in phones.err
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
        return python(CUSTOM, *arguments, *more, status=SCORED).err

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
    result = python(CUSTOM, "--train", "corpus/train", *language, *options, *SMALL, status=SCORED)

    train, valid = (
        {who: text for _, who, text in PreparedSet(f"out/custom/data/{name}").supervisions()}
        for name in ("train", "valid")
    )
    assert len(valid) == 2 and not valid.keys() & train.keys() and len(train) == 16
    (reported,) = Path("out/custom/speakers/reporting.txt").read_text().split()
    letters = len(valid[reported].replace(" ", ""))
    assert re.match(rf"%CER [\d.]+ \[ \d+ / {letters},.*without the tuning speakers", result.out)
    assert "CAFÉ" in Path("out/custom/lang/words.txt").read_text(encoding="utf-8")


def test_a_folder_of_recordings_with_elan_files_goes_to_a_wer(corpus, python):
    Path("field").mkdir()
    clips, said = sorted(corpus.glob("train/*/*.wav")), {}
    for session in range(3):
        parts, tiers = [], {}
        for clip in clips[session::3]:
            start, name = sum(map(len, parts)) / 16000, clip.parent.name
            parts.append(soundfile.read(clip)[0])
            said[name] = clip.with_suffix(".txt").read_text().strip()
            times = start, start + len(parts[-1]) / 16000
            tiers[f"tx@{name}"] = f'PARTICIPANT="{name}"', [(*times, said[name].capitalize())]
            tiers[f"fr@{name}"] = f'PARTICIPANT="{name}"', [(*times, "autre chose")]
        soundfile.write(f"field/session {session}.flac", np.concatenate(parts), 16000)
        Path(f"field/session {session}.eaf").write_text(elan(tiers))
    assert "--tier" in python(CUSTOM, "--train", "field", *SMALL, status=2).err
    result = python(CUSTOM, "--train", "field", "--tier", "tx@*", *SMALL, status=SCORED)

    train, valid = (
        {who: text for _, who, text in PreparedSet(f"out/custom/data/{name}").supervisions()}
        for name in ("train", "valid")
    )
    assert train | valid == said and not valid.keys() & train.keys()
    (reported,) = Path("out/custom/speakers/reporting.txt").read_text().split()
    assert re.match(rf"%WER [\d.]+ \[ \d+ / {len(said[reported].split())},", result.out)
    assert "--tier 'tx@*'" in result.err


def test_one_speaker_is_split_by_utterance(corpus, python):
    Path("one/speaker").mkdir(parents=True)
    for path in corpus.glob("test/*/*"):
        shutil.copy(path, "one/speaker")
    sets = "--train", "corpus/valid", "--valid", "one"
    printed = python(CUSTOM, *sets, "--out", "out", *SMALL, status=SCORED).out
    first, second, third = sorted(Path("one/speaker").glob("*.txt"))
    tuned_on = [line.split()[0] for line in Path("out/tuning/ref.txt").read_text().splitlines()]
    assert tuned_on == [first.stem, third.stem]
    assert re.match(rf".* / {len(second.read_text().split())},.* the tuning utterances", printed)


def test_a_model_that_has_learnt_nothing_fails_the_run(corpus, python):
    sets = "--train", "corpus/valid", "--valid", "corpus/test", "--test", "corpus/train"
    last = python(CUSTOM, *sets, "--out", "out", *SMALL, status=3).out.splitlines()[-1]
    assert "learnt nothing" in last and "only 4 updates" in last
    assert "learnt nothing" in Path(python("snowfall_like report out").out.strip()).read_text()


@pytest.mark.parametrize("kind", ["csv", "wav.scp", "command", "text"])
def test_a_change_behind_a_manifest_repeats_the_preparation(corpus, python, kind):
    first, second = (path.resolve() for path in sorted(corpus.glob("test/*/*.wav"))[:2])
    Path("text").write_text("a ONE\n")
    Path("wav.scp").write_text(f"a cat '{first}' |\n" if kind == "command" else f"a {first}\n")
    Path("list.csv").write_text(f"audio,text\n{first},ONE\n")
    source = "list.csv" if kind == "csv" else "wav.scp"
    arguments = "--train", source, "--valid", source, "recipe.prepare.allow_commands=true"

    def run():
        return stages_run(python(CUSTOM, *arguments, "--stop-stage", 1).err)

    assert run() == {"prepare"} and not run()
    if kind == "text":
        Path("text").write_text("a TWO\n")
    else:
        shutil.copy(second, first)
    assert run() == {"prepare"} and not run()


@pytest.mark.parametrize(
    "mine", ["train.yaml", "held-out/valid.txt", "speakers/a", "tuning/ref.txt", "decode/utt2spk"]
)
@pytest.mark.parametrize("is_config", [False, True])
def test_nothing_of_the_users_in_the_output_folder_is_replaced(corpus, python, mine, is_config):
    Path(mine).parent.mkdir(exist_ok=True)
    Path(mine).write_text("include: custom/default\n")
    config = ["--config", mine] * is_config
    error = python(CUSTOM, "--train", "corpus/train", "--out", ".", *config, status=2).err
    assert mine.split("/")[0] in error and "another --out" in error
    assert Path(mine).read_text() == "include: custom/default\n" and not Path("data").exists()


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
