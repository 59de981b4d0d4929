"""Decode facebook/wav2vec2-base-960h through an HLG built from your own language model.

    pip install 'snowfall-like[neural-lm]'
    python decode_wav2vec2.py --arpa LM.arpa --out OUT [--ref TEXT] AUDIO...

Only `save_scores` knows the model. Any CTC model that can write such files will do.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

MODEL, RATE = "facebook/wav2vec2-base-960h", 16_000


@torch.no_grad()
def save_scores(audio: list[Path], folder: Path, tokens: Path) -> None:
    """Write a (frames, tokens) array for each file, and the names of its columns."""
    processor = Wav2Vec2Processor.from_pretrained(MODEL)
    model = Wav2Vec2ForCTC.from_pretrained(MODEL, use_safetensors=True).eval()
    folder.mkdir(parents=True, exist_ok=True)
    tokens.write_text(json.dumps(processor.tokenizer.get_vocab()))
    for path in audio:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        samples = soxr.resample(samples.mean(axis=1), rate, RATE)
        inputs = processor(samples, sampling_rate=RATE, return_tensors="pt").input_values
        np.save(folder / f"{path.stem}.npy", model(inputs).logits[0].log_softmax(-1).numpy())


def snowfall_like(*arguments: object) -> None:
    if status := subprocess.call([sys.executable, "-m", "snowfall_like", *map(str, arguments)]):
        sys.exit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", type=Path, nargs="+")
    parser.add_argument("--arpa", type=Path, required=True, help="a word n-gram model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--ref", type=Path, help="lines of `FILE_STEM WORDS`, for a WER")
    args = parser.parse_args()
    scores, tokens, lang = args.out / "scores", args.out / "vocab.json", args.out / "lang"

    save_scores(args.audio, scores, tokens)
    snowfall_like("lang", "--tokens", tokens, "--arpa", args.arpa, "--out", lang)
    inputs = ["--log-probs", scores, "--tokens", tokens, "--lang", lang]
    references = ["--ref", args.ref] if args.ref else []
    snowfall_like("decode", *inputs, *references, "--out", args.out / "decode")
    print((args.out / "decode" / "hyp.txt").read_text(encoding="utf-8"), end="")
