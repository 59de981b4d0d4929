"""Store what this release writes: `python -m tests.compatibility.write_fixtures NEW_FOLDER`.

Run it when a format gets a new version. A released folder is never written again.
"""

import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
import yaml
from safetensors.numpy import save_file

from snowfall_like.cli import main
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.models.encoders.encoder import normalize_utterances
from snowfall_like.models.encoders.extractor import RepresentationExtractor
from snowfall_like.recipes.demo_speech.language import LEXICON, new_sentences
from snowfall_like.recipes.demo_speech.synthesiser import SAMPLE_RATE, Voice, speak
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.training.acoustic import TrainConfig
from snowfall_like.training.pretrain.config import read_pretrain_config

# Not the default, so that a reader which ignores the stored front end fails.
FRONT_END = "{name: fbank, options: {dim: 24}}"
RUN = "device: cpu, precision: float32, valid_steps: 1000"
TRAIN = [
    "model={name: tdnn, options: {width: 24, layers: 2, subsampling: 3, front_channels: 0}}",
    f"training={{steps: 300, {RUN}}}",
    "optimizer.lr=0.01",
    "data={frequency_masks: 0, time_masks_per_second: 0}",
]
PRETRAIN = [
    "encoder={hidden_size: 8, num_hidden_layers: 1, num_attention_heads: 2, intermediate_size: 8}",
    "encoder.input_dim=24",
    f"encoder.front_end={FRONT_END}",
    f"training={{steps: 30, {RUN}}}",
    "optimizer.lr=0.01",
]


def outputs(folder):
    """What the stored networks make of the stored features, at every fifth frame."""
    features, lengths, _, _ = next(evaluation_batches(PreparedSet(folder / "data")))
    features, lengths = features[:1], lengths[:1]
    experiment = Experiment.load(folder / "exp")
    extractor = RepresentationExtractor({"ckpt_file": str(folder / "encoder")}).eval()
    with torch.no_grad():
        found = {
            "log_probs": experiment.model(features, lengths)[0][0, ::5],
            "representations": extractor(normalize_utterances(features, lengths), lengths)[0, ::5],
            "bigram": experiment.bigram,
        }
    return {name: tensor.contiguous().numpy() for name, tensor in found.items()}


def run(*words):
    main([str(word) for word in words], standalone_mode=False)


def write_corpus(folder):
    rng = np.random.default_rng(0)
    sentences = sorted(new_sentences(30, set(), rng), key=len)[:2]
    for name, sentence in zip(("one", "two"), sentences, strict=True):
        phones = [LEXICON[word][0] for word in sentence.split()]
        samples, _ = speak(phones, Voice.draw(rng), 25.0, rng)
        soundfile.write(folder / f"{name}.flac", samples, SAMPLE_RATE)
        (folder / f"{name}.txt").write_text(sentence)
    words = sorted(set(" ".join(sentences).split()))
    (folder / "lexicon").write_text("".join(f"{w} {' '.join(LEXICON[w][0])}\n" for w in words))


def _write_config(path, config):
    """Every key is spelt out, so that none can be renamed unnoticed."""
    settings = json.loads(json.dumps(dataclasses.asdict(config)))
    path.write_text(yaml.safe_dump({"format_version": 1, **settings}, sort_keys=False))


def write_fixtures(out, work):
    out.mkdir()
    write_corpus(work)
    shutil.copy(work / "one.flac", out)
    data, exp, lang = work / "data", work / "exp", work / "lang"
    run("prepare", work, "--out", data, "--front-end", FRONT_END)
    run("lang", "--lexicon", work / "lexicon", "--transcripts", data, "--out", lang)
    config = TrainConfig.read(None, TRAIN)
    _write_config(
        out / "train.yaml", dataclasses.replace(config, model=config.model.with_defaults())
    )
    _write_config(out / "pretrain.yaml", read_pretrain_config(None, PRETRAIN))
    sets = "--train", data, "--valid", data
    run("train", "--config", out / "train.yaml", *sets, "--lang", lang, "--out", exp)
    run("decode", exp, data, "--out", work / "decode", "--lm-scale", "0.7,0.8", "--save-best")
    run("pretrain", "--config", out / "pretrain.yaml", *sets, "--out", work / "encoder")
    for old in sorted((exp / "checkpoints").iterdir())[:-1]:
        old.unlink()
    shutil.copytree(data, out / "data")
    shutil.copytree(exp, out / "exp", ignore=shutil.ignore_patterns(".*", "tensorboard", "*.log"))
    (out / "encoder").mkdir()
    for name in ("encoder.json", "weights.safetensors"):
        shutil.copy(work / "encoder" / name, out / "encoder")
    shutil.copy(work / "decode" / "ref.txt", out)
    save_file(outputs(out), str(out / "outputs.safetensors"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_fixtures(Path(sys.argv[1]), Path(scratch))
