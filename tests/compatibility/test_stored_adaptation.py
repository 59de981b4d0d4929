"""A recipe's folder with an adapted model, as release 0.2.0 stored it. The speech is generated."""

import json
import shutil
from pathlib import Path

import pytest
import soundfile
import torch
from safetensors.torch import load_file

from snowfall_like.recipes import runner
from tests.compatibility.write_adapted import scores

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(
    "parakeet_ctc" not in transformers.CONFIG_MAPPING, reason="this transformers has no Parakeet"
)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("adapted-v3"), tmp_path / "moved")


def test_the_model_gives_its_scores_here_and_in_transformers(cli, stored):
    expected = load_file(stored / "outputs.safetensors")["log_probs"]
    found = scores(stored / "exp", stored / "one.flac")
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    cli("export", stored / "exp", "--format", "transformers", "--out", stored / "back")
    extractor = transformers.AutoProcessor.from_pretrained(stored / "back").feature_extractor
    samples, rate = soundfile.read(stored / "one.flac", dtype="float32")
    inputs = extractor(samples, sampling_rate=rate, return_tensors="pt")
    logits = transformers.AutoModelForCTC.from_pretrained(stored / "back")(**inputs).logits[0]
    theirs = logits.log_softmax(1).roll(1, 1)[: len(expected)]  # their blank is the last
    torch.testing.assert_close(theirs, expected, atol=2e-3, rtol=0)


def test_the_low_rank_checkpoint_resumes(cli, stored):
    before = load_file(stored / "exp/checkpoints/step-00000003.safetensors")
    data = "--train", stored / "data/train", "--valid", stored / "data/train"
    folders = "--lang", stored / "lang", "--init", stored / "start", "--out", stored / "exp"
    result = cli("train", "--config", stored / "train.yaml", *data, *folders, "training.steps=4")
    assert "resuming from step 3" in result.stderr
    after = load_file(stored / "exp/checkpoints/step-00000004.safetensors")
    names = [name for name in before if name.startswith("weights.") and "lora_A" in name]
    assert 0 < max((after[name] - before[name]).abs().max() for name in names) < 0.01


def test_the_stage_records_are_read_whole(stored):
    paths = sorted((stored / "stages").glob("*.json"))
    assert {"prepare", "lang", "train", "decode"} <= {path.stem for path in paths}
    for path in paths:
        record, content = runner._read_record(runner.Stage(path.stem), stored), path.read_text()
        assert record.run and vars(record) | {"format_version": 3} == json.loads(content)
