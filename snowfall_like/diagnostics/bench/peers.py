"""`Decoder` beside pyctcdecode, on wav2vec 2.0's scores with one word LM."""

import importlib.util
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from xopen import xopen

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.base.user_cache import cache_folder, entry_name, forget_oldest
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.decoder import Decoder
from snowfall_like.diagnostics.bench.search import Decode, race
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import is_real_word
from snowfall_like.models.encoders.hub import import_transformers
from snowfall_like.recognition.model_scores import Scored

logger = logging.getLogger(__name__)

MODEL, FRAME_SECONDS = "facebook/wav2vec2-base-960h", 0.02
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
FORMAT_VERSION = 1  # of the cached scores
MINUTES = 10


class Contender(NamedTuple):
    modules: tuple[str, ...]
    load: Callable[[Lang, Path], Callable[..., Decode]]
    weights: dict[str, float]
    beams: dict[str, dict[str, int]]


def wav2vec2_scores(prepared: PreparedSet, positions: range) -> list[Scored]:
    """The network takes far longer than any decoder, so its scores are kept in the user's cache."""
    found, model = [], None
    for position in positions:
        record = prepared.record(position)
        samples, labels = prepared.samples(record), prepared.labels(record)
        path = cache_folder("wav2vec2") / entry_name(samples.tobytes().hex())
        if not path.is_file():
            kind = import_transformers(MODEL, "neural-lm").Wav2Vec2ForCTC
            model = model or kind.from_pretrained(MODEL, use_safetensors=True).eval()
            inputs = torch.from_numpy((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7))
            with torch.no_grad():
                log_probs = model(inputs[None]).logits[0].log_softmax(1).numpy()
            write_arrays(path, {"log_probs": log_probs}, FORMAT_VERSION)
        log_probs = read_arrays(path, FORMAT_VERSION)["log_probs"]
        text = " ".join(each.text for each in labels.supervisions)
        found.append(Scored(labels.cut_id, log_probs, FRAME_SECONDS * len(log_probs), text))
    forget_oldest(cache_folder("wav2vec2"))
    return found


def peer_rows(run: Path, rounds: int) -> dict[str, Any]:
    """With the recipe's first-pass LM, on about ten minutes of its held-out speech."""
    if not (arpa := run / "lm" / "first-pass.arpa.gz").is_file():
        raise InputError("no such file; give the --out folder of the LibriSpeech recipe", arpa)
    prepared = PreparedSet(run / "data" / "dev")
    step = max(round(prepared.hours * 60 / MINUTES), 1)
    utterances = wav2vec2_scores(prepared, range(0, len(prepared), step))
    return compare_decoders(arpa, utterances, rounds)


def compare_decoders(arpa: Path, utterances: list[Scored], rounds: int) -> dict[str, Any]:
    """A `race` of the decoders that are installed, each given an utterance a call."""
    lang = Lang.build(TOKENS, arpa, open_vocabulary=True)
    decoders: dict[str, Decode] = {}
    for name, (modules, load, weights, beams) in CONTENDERS.items():
        if all(map(importlib.util.find_spec, modules)):
            make = load(lang, arpa)
            for kind, values in beams.items():
                decoders[f"{name}, {kind} beams"] = make(**weights, **values)
        else:
            logger.info("%s is left out, as it needs %s", name, " and ".join(modules))
    return race(decoders, utterances, rounds)


def _ours(lang: Lang, arpa: Path) -> Callable[..., Decode]:
    def make(**settings: Any) -> Decode:
        decoder = Decoder(lang, frame_seconds=FRAME_SECONDS, **settings)
        return lambda batch: [decoder.decode([scores])[0].text.split() for scores in batch]

    return make


def _pyctcdecode(lang: Lang, arpa: Path) -> Callable[..., Decode]:
    from pyctcdecode import build_ctcdecoder

    # kenlm is often built without zlib.
    with tempfile.NamedTemporaryFile(suffix=".arpa") as copy, xopen(arpa, "rb") as packed:
        shutil.copyfileobj(packed, copy)
        copy.flush()
        decoder = build_ctcdecoder(TOKENS, copy.name, list(filter(is_real_word, lang.words)))

    def make(alpha: float, beta: float, **beams: Any) -> Decode:
        decoder.reset_params(alpha=alpha, beta=beta)
        return lambda batch: [decoder.decode(scores, **beams).split() for scores in batch]

    return make


# Each has the weights that did best on five other minutes of dev-clean-2. It runs with its own
# default beams, and with narrow ones that added no error there.
CONTENDERS = {
    "Decoder": Contender(
        (),
        _ours,
        {"lm_scale": 0.3},
        {"narrow": {"search_beam": 8, "min_active": 0}, "default": {}},
    ),
    "pyctcdecode": Contender(
        ("pyctcdecode", "kenlm"),
        _pyctcdecode,
        {"alpha": 0.3, "beta": 1.5},
        {"narrow": {"beam_width": 3}, "default": {}},
    ),
}
