"""Decode facebook/wav2vec2-base-960h with your own word language model.

    pip install '.[neural-lm]'
    python decode_wav2vec2.py --arpa LM.arpa [--out OUT [--ref TEXT]] AUDIO...

Only `network_scores` knows the model. Any CTC model will do, with its tokens and frame rate.
With --out the scores are stored and go through the `decode` command, which can score and tune.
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

from snowfall_like import Decoder, Lang

MODEL, RATE = "facebook/wav2vec2-base-960h", 16_000
processor = Wav2Vec2Processor.from_pretrained(MODEL)
model = Wav2Vec2ForCTC.from_pretrained(MODEL, use_safetensors=True).eval()


@torch.no_grad()
def network_scores(path: Path) -> torch.Tensor:
    """(1, frames, tokens) logits."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(samples.mean(axis=1), rate, RATE)
    return model(processor(samples, sampling_rate=RATE, return_tensors="pt").input_values).logits


def decode_in_memory(audio: list[Path], arpa: Path) -> None:
    lang = Lang.build(processor.tokenizer, arpa)
    decoder = Decoder(lang, frame_seconds=0.02)
    for path in audio:
        (transcript,) = decoder.decode(network_scores(path))
        print(path.stem, transcript.text)


def decode_through_files(audio: list[Path], arpa: Path, out: Path, ref: Path | None) -> None:
    scores, tokens = out / "scores", out / "vocab.json"
    scores.mkdir(parents=True, exist_ok=True)
    for path in audio:
        np.save(scores / f"{path.stem}.npy", network_scores(path)[0].log_softmax(-1).numpy())
    tokens.write_text(json.dumps(processor.tokenizer.get_vocab()))
    Lang.build(processor.tokenizer, arpa).save(out / "lang")
    options = ["--log-probs", scores, "--tokens", tokens, "--lang", out / "lang"]
    options += ["--out", out / "decode", *(["--ref", ref] if ref else [])]
    if status := subprocess.call([sys.executable, "-m", "snowfall_like", "decode", *options]):
        sys.exit(status)
    print((out / "decode" / "hyp.txt").read_text(encoding="utf-8"), end="")


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("audio", type=Path, nargs="+")
parser.add_argument("--arpa", type=Path, required=True, help="a word n-gram model")
parser.add_argument("--out", type=Path, help="a folder for the scores, the lang and the result")
parser.add_argument("--ref", type=Path, help="with --out: lines of `FILE_STEM WORDS`, for a WER")
args = parser.parse_args()
if args.ref and not args.out:
    parser.error("--ref needs --out")

if args.out:
    decode_through_files(args.audio, args.arpa, args.out, args.ref)
else:
    decode_in_memory(args.audio, args.arpa)
