"""The LibriSpeech recipe and each of its configs, on generated speech in LibriSpeech's layout."""

import gzip
import hashlib
import io
import json
import math
import subprocess
import tarfile
from pathlib import Path

import jiwer
import pytest
import soundfile

from snowfall_like.cli.recipe import LIBRISPEECH_CONFIGS as CONFIGS
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.recipes import download, preflight
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.training.acoustic import TrainConfig
from tests.pretrained.tiny import whisper
from tests.recipes.conftest import SCORED
from tests.training.toy import metrics

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")

HOME = Path(__file__).resolve().parents[2] / "egs" / "librispeech"
LIBRISPEECH = "snowfall_like recipe librispeech"
PARTS = [name.removesuffix(".tar.gz") for name in download.FILES if name.endswith(".tar.gz")]
STEPS = 6
FEW_STEPS = [
    *(f"training.steps={STEPS}", "training.log_steps=1", "data.batch_seconds=6"),
    *("model.options.layers=2", "model.options.width=32"),
    # A model this young leaves every path in the beam.
    *("loss.search_beam=6", "recipe.decode.options={search_beam: 8, output_beam: 2}"),
    *("recipe.decode.lm_scales=[0.5, 1]", "recipe.decode.word_penalties=[0]"),
]


@pytest.fixture(scope="module")
def tree(small_corpus, tmp_path_factory):
    """Every part, each with two speakers of one utterance."""
    root = tmp_path_factory.mktemp("disk") / "LibriSpeech"
    for speaker, audio in enumerate(sorted(small_corpus.glob("train/*/*.wav"))):
        chapter, name = root / PARTS[speaker // 2] / str(speaker) / "7", f"{speaker}-7-0000"
        chapter.mkdir(parents=True)
        soundfile.write(chapter / f"{name}.flac", *soundfile.read(audio))
        text = audio.with_suffix(".txt").read_text()
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{name} {text}")
    return root


@pytest.fixture
def mirror(server, tree, small_corpus, cli, tmp_path, monkeypatch):
    """The setting that sends the recipe to a stand-in for OpenSLR."""
    cli("lm", "train", small_corpus / "lm_text.txt", "--out", tmp_path / "lm.arpa", "--order", 2)
    for name, (resource, _) in download.FILES.items():
        if name.endswith(".tar.gz"):
            packed, part = io.BytesIO(), name.removesuffix(".tar.gz")
            with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
                archive.add(tree / part, f"LibriSpeech/{part}")
            content = packed.getvalue()
        elif name.endswith(".arpa.gz"):
            content = gzip.compress((tmp_path / "lm.arpa").read_bytes())
        else:
            content = (small_corpus / "lexicon.txt").read_bytes()
        server.files[f"/{resource}/{name}"] = content
        monkeypatch.setitem(download.FILES, name, (resource, hashlib.md5(content).hexdigest()))
    return f"recipe.corpus.mirror={server.url}"


def transcripts(path):
    return dict(line.partition(" ")[::2] for line in path.read_text().splitlines())


def spoken(tree, *parts):
    files = [path for part in parts for path in (tree / part).glob("*/*/*.trans.txt")]
    return {name: text for path in files for name, text in transcripts(path).items()}


@pytest.mark.parametrize("name", sorted(CONFIGS))
def test_each_config_goes_from_the_download_to_a_wer(python, mirror, tree, tmp_path, name):
    out, encoder = tmp_path / "out", []
    if "pretrained" in name:
        whisper(tmp_path / "hub")
        encoder = [f"model.encoder.name={tmp_path / 'hub'}", "model.encoder.layers=all"]
    preflight.check(CONFIGS[name], encoder)  # at its full size
    settings = mirror, *FEW_STEPS, *encoder
    result = python(LIBRISPEECH, "--config", name, "--out", out, *settings, status=SCORED)

    parts = Recipe.read(out, CONFIGS[name], encoder, shipped=True).config.corpus
    trained_on = PreparedSet(out / "data/train").supervisions(perturbed=False)
    assert {id_: text for id_, _, text in trained_on} == spoken(tree, *parts.train)
    config, last = TrainConfig.read(out / "train.yaml"), metrics(out / "exp", "train")[-1]
    assert last["step"] == STEPS and math.isfinite(last["mmi"]) and last["grad_norm"] > 0
    assert ("mbr" in metrics(out / "exp", "valid")[-1]) == (config.loss.mbr_weight > 0)
    assert json.loads((out / "exp/model.json").read_text())["model"]["name"] == config.model.name

    lines = [line for line in result.out.splitlines() if line.startswith("%WER")]
    folders = {parts.dev: out / "decode"} | {part: out / "decode" / part for part in parts.test}
    for line, (part, folder) in zip(lines, folders.items(), strict=True):
        said, heard = spoken(tree, part), transcripts(folder / "hyp.txt")
        if not parts.test:
            (reported,) = (out / "speakers/reporting.txt").read_text().split()
            said = {id_: text for id_, text in said.items() if id_.startswith(f"{reported}-")}
        wer = jiwer.wer(list(said.values()), [heard[id_] for id_ in said])
        assert line.startswith(f"%WER {100 * wer:.2f} ")


def test_what_is_on_disk_is_not_downloaded(python, server, tree, small_corpus, tmp_path):
    sources = "--corpus", tree.parent, "--lm-text", small_corpus / "lm_text.txt"
    mirror = f"recipe.corpus.mirror={server.url}"
    python(LIBRISPEECH, *sources, "--out", tmp_path, mirror, *FEW_STEPS, status=SCORED)
    assert not server.requests
    assert "ZEBRA" in (tmp_path / "lang/lexicon.txt").read_text().upper()  # CMUdict
    assert transcripts(tmp_path / "decode/ref.txt") == spoken(tree, "dev-clean-2")
    tuned_on = transcripts(tmp_path / "tuning/ref.txt")
    reported = (tmp_path / "speakers/reporting.txt").read_text().split()
    assert sorted([*tuned_on, f"{reported[0]}-7-0000"]) == sorted(spoken(tree, "dev-clean-2"))


def test_arms_share_their_start_and_their_batches(python, mirror, tmp_path):
    arms = "{arms: {mmi: {loss: {mbr_weight: 0}}, smbr: {loss: {risk: smbr}}}, controls: [mmi]}"
    out, settings = tmp_path / "out", [mirror, *FEW_STEPS, f"recipe.comparison={arms}"]
    python(LIBRISPEECH, "--out", out, "--stop-stage", 3, *settings)
    table = python(LIBRISPEECH, "--out", out, "--stage", 6, *settings).out
    assert table.count("smbr (winner)") == 3 and table.count("mmi (control)") == 2

    control, risk, reseeded = (
        metrics(out / "comparison" / name / "exp", "train")
        for name in ("mmi-seed1", "smbr-seed1", "mmi-seed2")
    )
    assert control[0]["mmi"] == pytest.approx(risk[0]["mmi"]) != reseeded[0]["mmi"]
    assert [(r["frames"], r["lr"]) for r in control] == [(r["frames"], r["lr"]) for r in risk]
    assert "mbr" in risk[0] and "mbr" not in control[0]

    # Another risk repeats the fine-tuning, but not the run that it starts from.
    settings += ["recipe.fine_tune.loss.mbr_weight=0.123", "--stop-stage", "3"]
    python(LIBRISPEECH, "--out", out, *settings)
    assert (out / "exp.old1").is_dir() and not (out / "base.old1").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config", "100"], "100h"),
        (["--corpus", HOME], "lacks train-clean-5, dev-clean-2"),
        (["optimizer.rl=1"], "optimizer.lr"),
        (["model.options.widht=8"], "width"),
        (["recipe.decode.methods=[bestpath]"], "best-path"),
    ],
)
def test_a_slip_is_named_before_any_stage(python, server, tmp_path, arguments, message):
    mirror = f"recipe.corpus.mirror={server.url}"
    result = python(LIBRISPEECH, "--out", tmp_path, mirror, *arguments, status=2)
    assert message in result.err
    assert not server.requests and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("recipe", "words"), [("librispeech", "--corpus"), ("demo", "generated speech")]
)
def test_the_scripts_run_from_any_folder(script_environment, tmp_path, recipe, words):
    command = [HOME.parent / recipe / "run.sh", "--help"]
    assert words in subprocess.check_output(
        command, env=script_environment, cwd=tmp_path, text=True
    )
