"""Tiny Hugging Face models with random weights, saved as transformers saves them."""

import copy
import json
import math
import string
import zlib

import numpy as np
import pytest
import torch

# The blank comes last, as it does in models fine-tuned by transformers' own example.
VOCABULARY = ["|", *string.ascii_lowercase, "'", "[UNK]", "[PAD]"]
_SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "conv_dim": [8, 8, 8],
    "conv_kernel": [10, 16, 9],
    "conv_stride": [5, 8, 8],
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
}


_LAYERS = {key: _SMALL[key] for key in list(_SMALL)[:4]}
_CONFORMER = {"encoder_config": _LAYERS | {"subsampling_conv_channels": 4, "conv_kernel_size": 5}}
# For the families with a feature extractor of their own: its class, and their config.
_OWN_FEATURES = {
    "parakeet_ctc": ("ParakeetFeatureExtractor", _CONFORMER),
    "lasr_ctc": ("LasrFeatureExtractor", _CONFORMER),
    "omniasr_ctc": ("OmniASRFeatureExtractor", {"audio_config": _SMALL, "blank_token_id": 29}),
    "wav2vec2-bert": ("SeamlessM4TFeatureExtractor", _LAYERS | {"conv_depthwise_kernel_size": 5}),
}
PIECES = ["<unk>", "▁t", "▁", *string.ascii_lowercase, "<pad>"]


def ctc_model(folder, kind="wav2vec2", normalise=True, **settings):
    transformers = pytest.importorskip("transformers")
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    extractor, small = _OWN_FEATURES.get(kind, ("Wav2Vec2FeatureExtractor", _SMALL))
    size = {"vocab_size": len(VOCABULARY), "pad_token_id": len(VOCABULARY) - 1}
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(small) | size | settings)
    model = _with_own_weights(transformers.AutoModelForCTC.from_config(config))
    model.save_pretrained(folder)
    tokenizer = (_pieces if kind == "parakeet_ctc" else _letters)(folder, transformers)
    tokenizer.save_pretrained(folder)
    features = getattr(transformers, extractor)(do_normalize=normalise)
    features.save_pretrained(folder)
    return model, features, tokenizer


def _letters(folder, transformers):
    (folder / "vocab.json").write_text(json.dumps({t: n for n, t in enumerate(VOCABULARY)}))
    marks = dict(pad_token="[PAD]", unk_token="[UNK]", bos_token=None, eos_token=None)
    return transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), **marks)


def _pieces(folder, transformers):
    import tokenizers

    ids = {piece: number for number, piece in enumerate(PIECES)}
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [("▁", "t")], unk_token="<unk>"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    pieces.decoder = tokenizers.decoders.Metaspace()
    marks = dict(pad_token="<pad>", unk_token="<unk>")
    return transformers.ParakeetTokenizer(tokenizer_object=pieces, **marks)


def whisper(folder, positions=50):
    transformers = pytest.importorskip("transformers")
    sizes = dict(d_model=16, encoder_ffn_dim=24, decoder_ffn_dim=8, vocab_size=8)
    depths = dict(encoder_layers=2, decoder_layers=1, max_source_positions=positions)
    heads = dict(encoder_attention_heads=2, decoder_attention_heads=2, begin_suppress_tokens=None)
    marks = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    config = transformers.WhisperConfig(**sizes, **depths, **heads, **marks)
    model = _with_own_weights(transformers.WhisperForConditionalGeneration(config))
    model.save_pretrained(folder)
    return model.model.encoder


@torch.no_grad()
def _with_own_weights(model):
    """The same in every release of torch and transformers, whose own random weights are not.

    Norms and biases are uneven, as fresh ones would hide one that is applied twice or not loaded.
    """
    torch.manual_seed(0)  # for what the test goes on to draw
    for name, weight in model.named_parameters():
        name = name.replace("parametrizations.weight.original0", "weight_g")
        name = name.replace("parametrizations.weight.original1", "weight_v")
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(weight.shape)
        if weight.dim() == 1 or name.endswith("weight_g"):
            values = (not name.endswith("bias")) + 0.2 * noise
        else:
            values = noise / math.sqrt(weight[0].numel())
        weight.copy_(torch.from_numpy(values))
    return model.eval()
