"""What a release stored opens in every later one. The v* folders hold generated speech only."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from safetensors.numpy import load_file, save_file

from snowfall_like import InputError, Recognizer
from snowfall_like.data import prepared as prepared_set
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.lattices.neural_lm import NeuralLm
from snowfall_like.lang import lang_dir
from snowfall_like.lang.grammar import Grammar
from snowfall_like.lang.lang_dir import LangDir
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.models.encoders import encoder_file
from snowfall_like.recognition import model_folder
from snowfall_like.training.acoustic import TrainConfig
from snowfall_like.training.checkpoints import Checkpoints
from snowfall_like.training.config import TrainingConfig
from snowfall_like.training.pretrain.config import read_pretrain_config
from tests.compatibility.write_fixtures import outputs

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))
CHECKPOINT = "exp/checkpoints/step-00000300.safetensors"
VERSIONED = [
    *("train.yaml", "pretrain.yaml", "data/prepared.json", CHECKPOINT),
    *("exp/model.json", "exp/model.safetensors", "exp/decoding.json"),
    *("exp/lang/lang.json", "exp/lang/lexicon.json"),
    *("exp/lang/G.safetensors", "exp/lang/HLG.safetensors"),
    *("encoder/encoder.json", "encoder/weights.safetensors"),
]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "moved é")


def references(stored):
    return dict(line.split(" ", 1) for line in (stored / "ref.txt").read_text().splitlines())


def open_everything(stored):
    TrainConfig.read(stored / "train.yaml")
    read_pretrain_config(stored / "pretrain.yaml")
    lang = LangDir(stored / "exp" / "lang")
    said = set(" ".join(references(stored).values()).split())
    assert said <= set(lang.words) & set(lang.lexicon.words) & set(read_arpa(lang.lm).words)
    lang.search_graph()
    Grammar.load(lang.folder / "G.safetensors", len(lang.words))
    Checkpoints(stored / "exp" / "checkpoints", TrainingConfig()).newest()
    return outputs(stored)


def train(cli, stored, *settings, status=0):
    inputs = "--train", stored / "data", "--valid", stored / "data", "--lang", stored / "exp/lang"
    config, out = ("--config", stored / "train.yaml"), ("--out", stored / "exp")
    return cli("train", *config, *inputs, *out, *settings, status=status)


def test_every_version_up_to_todays_has_its_folder():
    todays = {
        "data/prepared.json": prepared_set.FORMAT_VERSION,
        "exp/model.json": model_folder.DESCRIPTION_VERSION,
        "exp/lang/lang.json": lang_dir.FORMAT_VERSION,
        "encoder/encoder.json": encoder_file.SETTINGS_VERSION,
    }
    for name, newest in todays.items():
        found = {json.loads((folder / name).read_text())["format_version"] for folder in RELEASES}
        assert found == set(range(1, newest + 1)), name


def test_the_networks_give_the_stored_outputs(stored):
    found, expected = open_everything(stored), load_file(stored / "outputs.safetensors")
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-3, err_msg=name)


def test_the_prepared_set_holds_its_audios_features_and_text(stored):
    prepared = PreparedSet(stored / "data")
    assert {name: text for name, _, text in prepared.supervisions()} == references(stored)
    features, lengths, ids, _ = next(evaluation_batches(prepared))
    samples, rate = soundfile.read(stored / "one.flac", dtype="float32")
    row = ids.index("one")
    expected = lhotse.Fbank(lhotse.FbankConfig(num_filters=features.shape[2])).extract(
        samples, rate
    )
    np.testing.assert_allclose(features[row, : lengths[row]], expected, atol=0.02)


def test_the_model_still_recognises_what_it_was_taught(cli, stored):
    cli("decode", stored / "exp", stored / "data", "--out", stored / "decode")
    assert (stored / "decode" / "hyp.txt").read_text() == (stored / "ref.txt").read_text()
    recognizer = Recognizer.load(stored / "exp", device="cpu")
    transcript = recognizer.transcribe(stored / "one.flac", confidence=False)
    assert transcript.text == references(stored)["one"]


def test_training_carries_on_from_the_checkpoint(cli, stored):
    before = load_file(stored / "exp" / "model.safetensors")
    train(cli, stored, "training.steps=302")
    checkpoints = Checkpoints(stored / "exp" / "checkpoints", TrainingConfig())
    assert checkpoints.steps() == [300, 302]
    after = load_file(stored / "exp" / "model.safetensors")
    assert 0 < max(np.abs(after[n] - before[n]).max() for n in before if n != "bigram") < 0.1


def test_a_dense_bigram_resumes_and_starts_runs_where_a_new_one_is_sparse(cli, stored, monkeypatch):
    monkeypatch.setattr("snowfall_like.objectives.bigram.DENSE_TOKENS", 0)
    before = load_file(stored / "exp" / "model.safetensors")["bigram"]
    train(cli, stored, "training.steps=302")
    for steps in 2, 3:
        new = "--init", stored / "exp", "--out", stored / "new", f"training.steps={steps}"
        train(cli, stored, *new)
    for folder, axes in ("exp", 2), ("new", 1):
        last = load_file(max((stored / folder / "checkpoints").glob("*.safetensors")))
        assert last["weights.criterion.bigram.logits"].ndim == axes
        after = load_file(stored / folder / "model.safetensors")["bigram"]
        np.testing.assert_allclose(np.exp(after), np.exp(before), atol=0.1)


def make_newer(path):
    if path.suffix == ".safetensors":
        save_file(load_file(path), str(path), metadata={"format_version": "99"})
    elif path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        path.write_text("format_version: 99\n")


@pytest.mark.parametrize("name", VERSIONED)
def test_a_newer_version_is_refused_by_name(stored, name):
    make_newer(stored / name)
    with pytest.raises(InputError, match=f"{name}: has format_version 99.*upgrade"):
        open_everything(stored)


def test_a_newer_run_is_not_resumed(cli, stored):
    make_newer(stored / "exp" / "run.json")
    assert "run.json: has format_version 99" in train(cli, stored, status=2).stderr


def test_a_stored_neural_lm_gives_the_same_scores():
    folder = Path(__file__).with_name("neural-lm-v1")
    scores = json.loads((folder / "scores.json").read_text())
    found = NeuralLm(str(folder), 512).scores([text.split() for text in scores])
    assert found == pytest.approx(list(scores.values()), abs=1e-3)


def test_stored_decoding_settings_bring_their_files(stored):
    shutil.copytree(Path(__file__).with_name("decoding-v2"), stored / "exp", dirs_exist_ok=True)
    decoder = Recognizer.load(stored / "exp").decoder
    decoder.load(decoder.config.method)
    assert decoder.config.trial(decoder.config.method) == ("lattice-rescore", (0.9, 0.5))
    assert Path(decoder.config.rescore_lm).is_relative_to(stored) and decoder.config.boost


def test_loading_never_unpickles(stored):
    found, watching = [], True
    sys.addaudithook(
        lambda event, what: watching and event == "pickle.find_class" and found.append(what)
    )
    try:
        open_everything(stored)
        assert not found
        pickle.loads(pickle.dumps(Path))
        assert found
    finally:
        watching = False  # a hook cannot be removed


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", [name for name in VERSIONED if name.endswith("safetensors")])
def test_a_pickle_in_place_of_arrays_is_refused_and_not_run(stored, name):
    torch.save(Touch(stored / "ran"), stored / name)
    with pytest.raises(InputError, match="damaged"):
        open_everything(stored)
    assert not (stored / "ran").exists()
