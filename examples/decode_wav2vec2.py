"""Decode facebook/wav2vec2-base-960h with your own word language model.

    pip install 'snowfall-like[neural-lm]'
    python decode_wav2vec2.py --arpa LM.arpa AUDIO...

Only `network_scores` knows the model. Any CTC model will do, with its tokens and frame rate.
"""

import argparse
from pathlib import Path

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


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("audio", type=Path, nargs="+")
parser.add_argument("--arpa", type=Path, required=True, help="a word n-gram model")
args = parser.parse_args()

lang = Lang.build(processor.tokenizer.get_vocab(), args.arpa, open_vocabulary=True)
decoder = Decoder(lang, frame_seconds=0.02, lm_scale=0.3)
for path in args.audio:
    (transcript,) = decoder.decode(network_scores(path))
    print(path.stem, transcript.text)
