"""Store a recipe's folder: `python -m tests.compatibility.write_adapted NEW_FOLDER`.

It holds a tiny Parakeet with random weights, adapted on generated speech: the stage records, the
imported tokenizer, a checkpoint of low-rank updates, and P in its sparse form.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import soundfile
import torch
from safetensors.torch import save_file

from snowfall_like.recognition.model_folder import Experiment
from tests.compatibility.write_fixtures import run, write_corpus
from tests.pretrained import tiny

SETTINGS = [
    "training={steps: 3, device: cpu, precision: float32}",
    "model.encoder.rank=2",
    "recipe.prepare.speed_perturb=false",
    "recipe.lang.open_vocabulary=false",
    "recipe.decode={lm_scales: [0.5, 1], word_penalties: [0]}",
]
_MORE_TOKENS = [chr(0x4E00 + n) for n in range(110)]  # P is sparse above 128


@torch.no_grad()
def scores(exp, audio):
    samples = torch.from_numpy(soundfile.read(audio, dtype="float32")[0])
    return Experiment.load(exp).model(samples[None, :, None], torch.tensor([len(samples)]))[0][0]


def write_adapted(out, work):
    corpus, hub, made = work / "corpus", work / "hub", work / "out"
    corpus.mkdir()
    write_corpus(corpus)
    tiny.PIECES[-1:-1] = _MORE_TOKENS
    size = len(tiny.PIECES)
    tiny.ctc_model(hub, "parakeet_ctc", vocab_size=size, pad_token_id=size - 1)
    sets = "--train", corpus, "--valid", corpus, "--test", corpus
    run("recipe", "custom", "--pretrained", hub, *sets, "--out", made, "--stop-stage", 4, *SETTINGS)
    unneeded = [".*", "*.log", "tensorboard", "encoder-cache", "decoding-previous"]
    unneeded += ["pretrained", "before", "tuning", "valid", "test"]
    shutil.copytree(made, out, ignore=shutil.ignore_patterns(*unneeded))
    shutil.copy(corpus / "one.flac", out)
    save_file({"log_probs": scores(out / "exp", out / "one.flac")}, out / "outputs.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_adapted(Path(sys.argv[1]), Path(scratch))
