"""No command overwrites what it did not write, or what it reads. Every command is listed here."""

import json
import shutil
from pathlib import Path

import click
import pytest
from safetensors.numpy import load_file, save_file

from snowfall_like import InputError, Lang
from snowfall_like.base.storage import LEDGER
from snowfall_like.cli import main
from tests.pretrain.test_s3prl import checkpoint, convert
from tests.pretrained.tiny import ctc_model

STORED = Path(__file__).parent / "compatibility"
SETS = "--train data --valid data"
DECODED = "hyp.txt ref.txt utt2spk alignments.txt wer.json"
RUN = "run.json metrics.jsonl checkpoints/step-00000001.safetensors"
RECIPE = "data/train/a lang/a train.yaml exp/a tuning/a decode/a stages/prepare.json"
# Each command line writes these names in the folder d.
WRITERS = {
    "prepare corpus --out d": "prepared.json cuts.jsonl.gz notes",
    "lm train text --out d/lm.arpa": "lm.arpa",
    "lm train-neural text --out d": f"text_model.json weights.safetensors {RUN}",
    "lang --lm-text text --units letters --out d": "lang.json lexicon.txt notes",
    f"train {SETS} --lang exp/lang --out d": f"model.json model.safetensors lang/a {RUN}",
    f"pretrain {SETS} --out d": f"encoder.json weights.safetensors {RUN}",
    "pretrain --from-s3prl a.ckpt --out d": "encoder.json weights.safetensors",
    "import hub --out d": "model.json model.safetensors notes",
    "decode exp data --out d": DECODED,
    "decode exp data --out d --method best-path,consensus": "consensus/ref.txt",
    "decode exp data --out d --save-lattices": "lattices/words.txt lattices/lattices.json",
    "score ref ref --alignments d/a.txt": "a.txt",
    "transcribe exp corpus/one.flac --out d": "one.txt",
    "transcribe exp corpus/one.flac --out d --format srt": "one.srt",
    "align exp corpus --out d --format textgrid": "one.TextGrid",
    "align exp data --out d --format json": "{id}.json",
    "align exp corpus/one.flac corpus/one.txt --out d --format srt": "one.srt",
    "export exp --out d": "export.json model.onnx notes",
    "report exp --out d/page.html": "page.html",
    "graph exp {word} --out d/a.svg": "a.svg",
    "demo --out d": f"corpus/a lm/first-pass.arpa.gz {RECIPE}",
    "recipe custom --train corpus --out d": f"held-out/valid.txt speakers/a {RECIPE}",
    "recipe librispeech --corpus parts --lm-text text --out d": f"base/a base.yaml {RECIPE}",
}
# These print their results. `doctor --fix` leaves the writing to pip.
READERS = "doctor", "lm ppl", "compare", "find", "bench", "gpu-check"
QUICK = "prepare", "lm train ", "lang", "decode", "score", "transcribe", "align", "report", "graph"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a command line beside a model, a prepared set and a corpus of an earlier release."""
    monkeypatch.chdir(tmp_path)
    for name in "exp", "data":
        shutil.copytree(STORED / "v1" / name, name)
    for name in "corpus", "d", "parts/train-clean-5", "parts/dev-clean-2":
        Path(name).mkdir(parents=True)
    shutil.copy(STORED / "v1/one.flac", "corpus")
    shutil.copy(STORED / "v1/ref.txt", "ref")
    name, *words = Path("ref").read_text().splitlines()[0].split()
    for path in "text", "corpus/one.txt":
        Path(path).write_text(" ".join(words) + "\n")

    def run(line, status=0):
        return cli(*line.format(word=words[0]).split(), status=status)

    run.id = name
    return run


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def refused(run, line):
    before = contents()
    error = run(line, status=2).stderr
    assert contents() == before
    return error


def commands(group=main, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_every_command_is_listed():
    for name, command in commands():
        writes = any(line.startswith(f"{name} ") for line in WRITERS)
        assert writes != (name in READERS), f"list `{name}` among the WRITERS or the READERS"
        assert writes or not any("--out" in option.opts for option in command.params)


@pytest.mark.parametrize("line", WRITERS)
def test_a_users_file_with_one_of_our_names_survives(run, line, monkeypatch):
    # The refusal comes before any network runs.
    monkeypatch.setattr("torch.nn.Module.__call__", lambda *_: pytest.fail("the work has begun"))
    for name in WRITERS[line].format(id=run.id).split():
        mine = Path("d", name)
        for is_link in False, True:
            mine.parent.mkdir(parents=True, exist_ok=True)
            Path("elsewhere" if is_link else mine).write_text('{"mine": 1}')
            if is_link:
                mine.symlink_to(Path("elsewhere").resolve())
            error = refused(run, line)
            assert "did not write" in error and name.split("/")[0] in error
            shutil.rmtree("d")


@pytest.mark.parametrize("line", [line for line in WRITERS if line.startswith(QUICK)])
def test_a_command_replaces_its_own_output_also_in_a_copy(run, line):
    run(line)
    assert Path("d", WRITERS[line].format(id=run.id).split()[0]).exists()
    shutil.copytree(Path("d").rename("first"), "d")
    run(line)
    for ledger in Path("d").rglob(LEDGER):  # as the earlier releases left it
        ledger.unlink()
    has_no_mark = line.startswith(("lm", "transcribe")) or line.endswith(("srt", "textgrid"))
    run(line, status=2 * has_no_mark)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("transcribe exp corpus/one.flac --out d --format srt", "one.srt"),
        ("align exp corpus --out d --format textgrid", "one.TextGrid"),
        ("decode exp data --out d", "ref.txt"),
        ("prepare corpus --out d", "cuts.jsonl.gz"),
    ],
)
def test_a_correction_by_hand_survives(run, line, name):
    run(line)
    with open(Path("d", name), "a") as file:
        file.write("corrected\n")
    assert name in refused(run, line)


def test_a_link_in_an_earlier_releases_folder_is_not_written_through(run):
    run("decode exp data --out d")
    Path("d", LEDGER).unlink()
    Path("d/ref.txt").unlink()
    Path("d/ref.txt").symlink_to("../ref")
    assert "ref.txt" in refused(run, "decode exp data --out d")


def test_a_link_to_our_own_output_is_followed(run):
    Path("link.arpa").symlink_to("d/lm.arpa")
    run("lm train text --out link.arpa")
    run("lm train text --out link.arpa --order 2")
    assert Path("link.arpa").is_symlink() and "ngram 3" not in Path("d/lm.arpa").read_text()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("decode exp data --out d", "decode exp data --ref link/ref.txt --out d"),
        ("lm train text --out d/a", "lm train link/a --out d/a"),
        ("score ref ref --alignments d/a", "score ref link/a --alignments d/a"),
        ("prepare corpus --out d", "prepare link/cuts.jsonl.gz --out d"),
        ("lang --lm-text text --units letters --out d", "lang --arpa link/G.arpa.gz --out d"),
        ("score ref ref", "lang --like exp --lm-text text --out exp/lang"),
        ("score ref ref", f"train {SETS} --lang exp/lang --init exp --out exp"),
    ],
)
def test_an_input_survives_though_we_wrote_it(run, first, second):
    Path("link").symlink_to("d")
    run(first)
    assert "its own input" in refused(run, second)


@pytest.mark.parametrize("option", ["--config d/train.yaml", "--lexicon d/lang/lexicon.txt"])
def test_a_recipe_does_not_write_over_its_inputs(run, option):
    shutil.copytree("exp/lang", "d/lang")
    Path("d/train.yaml").write_text("{}")
    Path("d/stages").mkdir()
    for stage in "lang", "train":
        record = {"format_version": 2, "basis": "", "files": ""}
        Path(f"d/stages/{stage}.json").write_text(json.dumps(record))
    assert "its own input" in refused(run, f"recipe custom --train corpus --out d {option}")


def test_a_trained_model_without_checkpoints_survives(run):
    shutil.rmtree("exp/checkpoints")
    line = f"train {SETS} --lang exp/lang --out exp model.options.width=8 training.steps=1"
    assert "cannot be resumed" in refused(run, line)
    for name in "run.json", "metrics.jsonl", ".lock":
        Path("exp", name).unlink()
    assert "model.safetensors" in refused(run, "import hub --out exp")


def test_import_replaces_an_import_but_not_once_it_is_trained(run):
    ctc_model(Path("hub"))
    shutil.copytree(STORED / "v2/imported", "d", dirs_exist_ok=True)
    run("import hub --out d")
    run("import hub --out d")
    bigram = load_file("exp/model.safetensors")["bigram"]
    save_file(load_file("d/model.safetensors") | {"bigram": bigram}, "d/model.safetensors")
    assert "model.safetensors" in refused(run, "import hub --out d")


def test_a_conversion_replaces_a_conversion_but_not_a_trained_encoder(tmp_path):
    out = convert(checkpoint(), tmp_path)
    (out / LEDGER).unlink()  # as the earlier releases left it
    convert(checkpoint(), tmp_path)
    convert({k: v for k, v in checkpoint().items() if k != "SpecHead"}, tmp_path)
    shutil.rmtree(out)
    before = contents(shutil.copytree(STORED / "v2/encoder", out))
    with pytest.raises(InputError, match="did not write"):
        convert(checkpoint(), tmp_path)
    assert contents(out) == before


def test_training_again_spares_a_file_in_the_models_copy_of_the_lang(run):
    shutil.copytree("exp/lang", "lang")
    Path("exp/lang/notes").write_text("mine")
    assert "holds notes" in refused(run, f"train {SETS} --lang lang --out exp")


def test_saving_a_lang_spares_other_files(run):
    lang = Lang.load("exp/lang")
    lang.save("d").save("d")
    Path("d/lang.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="did not write"):
        lang.save("d")


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_lang_folder_is_replaced_only_until_it_is_edited(cli, tmp_path, release):
    out = shutil.copytree(
        Path(__file__).parent / "compatibility" / release / "exp/lang", tmp_path / "l"
    )
    (text := tmp_path / "text").write_text("A B\n")
    command = "lang", "--out", out, "--lm-text", text, "--units", "letters"
    cli(*command)
    (out / "lexicon.txt").write_text(mine := (out / "lexicon.txt").read_text() + "C 1 C\n")
    assert "was edited" in cli(*command, status=2).stderr
    assert (out / "lexicon.txt").read_text() == mine
