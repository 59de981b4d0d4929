import json
from pathlib import Path

import numpy as np
import pytest
import torch

from snowfall_like.recognition.model_folder import Experiment
from tests.pretrained.test_import import BLANK_FIRST, KINDS, noise, ours, theirs
from tests.pretrained.tiny import ctc_model

transformers = pytest.importorskip("transformers")
TRACED = "wav2vec2", "wavlm", "conformer", "omniasr", "parakeet", "bert"


def reloaded(folder):
    model, found = transformers.AutoModelForCTC.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values())
    return model, transformers.AutoFeatureExtractor.from_pretrained(folder)


@pytest.mark.parametrize("name", ["wav2vec2", "parakeet", "bert-with-adapter"])
def test_a_model_comes_back_as_it_was(cli, tmp_path, name):
    model, features, tokenizer = ctc_model(tmp_path / "hub", KINDS[name][0], **KINDS[name][1])
    cli("import", tmp_path / "hub", "--out", tmp_path / "exp")
    for _ in range(2):  # its own folder is replaced
        cli("export", tmp_path / "exp", "--format", "transformers", "--out", tmp_path / "back")
    back, back_features = reloaded(tmp_path / "back")
    expected = theirs(model, features, noise(9100))
    torch.testing.assert_close(theirs(back, back_features, noise(9100)), expected)
    for key, value in model.state_dict().items():
        assert "pos_conv" in key or torch.equal(back.state_dict()[key], value)
    back_tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "back")
    assert back_tokenizer("the cat").input_ids == tokenizer("the cat").input_ids
    heard = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "back"))
    original = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "hub"))
    assert heard(noise(9100)) == original(noise(9100))


def test_a_folder_without_its_tokenizer_gets_one(cli, tmp_path):
    stored = Path(__file__).parents[1] / "compatibility/v2/imported"
    cli("export", stored, "--format", "transformers", "--out", tmp_path / "back")
    (expected,) = ours(stored, noise(9100))
    torch.testing.assert_close(theirs(*reloaded(tmp_path / "back"), noise(9100)), expected)
    tokens = Experiment.load(stored).lang.tokens
    ids = [tokens.index(token) for token in ["a", "<blk>", "a", "|", "b", "b"]]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "back").decode(ids) == "aa b"


def test_what_transformers_cannot_hold_is_refused(cli, imported, hub_model, tmp_path):
    own = Path(__file__).parents[1] / "compatibility/v2/exp"
    for message, arguments in {
        "use --format onnx": (own, "--out", tmp_path / "back"),
        "leave them out": (imported, "--int8", "--out", tmp_path / "back"),
        "did not write": (imported, "--out", hub_model[0]),
    }.items():
        assert message in cli("export", *arguments, "--format", "transformers", status=2).stderr
    assert not (tmp_path / "back").exists()


@pytest.mark.parametrize(
    ("name", "int8"), [*((name, False) for name in TRACED), ("parakeet", True)]
)
def test_onnx_gives_transformers_scores(cli, tmp_path, name, int8):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, features, _ = ctc_model(tmp_path / "hub", KINDS[name][0], **KINDS[name][1])
    out, samples = tmp_path / "out", noise(20300)
    cli("export", tmp_path / "hub", "--out", out, *["--int8"] * int8)
    inputs = {"x": samples[None, :, None], "x_lens": np.array([len(samples)])}
    if json.loads((out / "export.json").read_text())["front_end"]["name"] != "waveform":
        extractor = transformers.AutoFeatureExtractor.from_pretrained(out)
        found = extractor(
            samples, sampling_rate=16000, return_tensors="np", return_attention_mask=True
        )
        inputs = {"x": found.input_features, "x_lens": found.attention_mask.sum(1, np.int64)}
    (log_probs,), (length,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, inputs)
    error = np.abs(log_probs[:length] - theirs(model, features, samples)[:, BLANK_FIRST].numpy())
    assert 1e-4 < error.mean() < 0.1 if int8 else error.max() < 1e-3
    assert not (out / "HLG.fst").exists()
