"""`Decoder` beside flashlight-text and pyctcdecode, on wav2vec 2.0's scores with one word LM."""

import importlib.util
import logging
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import is_real_word
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import score

logger = logging.getLogger(__name__)

MODEL, FRAME_SECONDS = "facebook/wav2vec2-base-960h", 0.02
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
FORMAT_VERSION = 1  # of the cached scores
MINUTES = 10
_REPEATED_BELOW_SECONDS = 1.0  # a slower decoder is timed once

Decode = Callable[[np.ndarray], list[str]]


class Utterance(NamedTuple):
    log_probs: np.ndarray
    words: list[str]


class Contender(NamedTuple):
    modules: tuple[str, ...]
    load: Callable[[Lang, Path], Callable[..., Decode]]
    weights: dict[str, float]
    beams: dict[str, dict[str, int]]


def wav2vec2_scores(prepared: PreparedSet, positions: range) -> dict[str, Utterance]:
    """The network takes far longer than any decoder, so its scores are kept in the user's cache."""
    found, model = {}, None
    for position in positions:
        record = prepared.record(position)
        samples, labels = prepared.samples(record), prepared.labels(record)
        path = cache_folder("wav2vec2") / entry_name(samples.tobytes().hex())
        if not path.is_file():
            model = model or _network()
            inputs = torch.from_numpy((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7))
            with torch.no_grad():
                log_probs = model(inputs[None]).logits[0].log_softmax(1).numpy()
            write_arrays(path, {"log_probs": log_probs}, FORMAT_VERSION)
        words = [word for each in labels.supervisions for word in each.text.split()]
        found[labels.cut_id] = Utterance(read_arrays(path, FORMAT_VERSION)["log_probs"], words)
    forget_oldest(cache_folder("wav2vec2"))
    return found


def _network() -> torch.nn.Module:
    if importlib.util.find_spec("transformers") is None:
        message = f"{MODEL} needs transformers"
        raise InputError(f"{message}; run `pip install 'snowfall-like[neural-lm]'`")
    from transformers import Wav2Vec2ForCTC

    return Wav2Vec2ForCTC.from_pretrained(MODEL, use_safetensors=True).eval()


def peer_rows(run: Path, rounds: int) -> dict[str, Any]:
    arpa, prepared, positions = lm_and_speech(run, MINUTES)
    return compare_decoders(arpa, wav2vec2_scores(prepared, positions), rounds)


def lm_and_speech(run: Path, minutes: float) -> tuple[Path, PreparedSet, range]:
    """The recipe's first-pass LM, and about so many `minutes` of its held-out speech."""
    if not (arpa := run / "lm" / "first-pass.arpa.gz").is_file():
        raise InputError("no such file; give the --out folder of the LibriSpeech recipe", arpa)
    prepared = PreparedSet(run / "data" / "dev")
    return arpa, prepared, range(0, len(prepared), max(round(prepared.hours * 60 / minutes), 1))


def compare_decoders(arpa: Path, utterances: dict[str, Utterance], rounds: int) -> dict[str, Any]:
    """Each decoder's WER and least CPU time, an utterance a call. Loading is not timed."""
    lang = Lang.build(TOKENS, arpa)
    decoders: dict[str, Decode] = {}
    for name, (modules, load, weights, beams) in CONTENDERS.items():
        if all(map(importlib.util.find_spec, modules)):
            make = load(lang, arpa)
            for kind, values in beams.items():
                decoders[f"{name}, {kind} beams"] = make(**weights, **values)
        else:
            logger.info("%s is left out, as it needs %s", name, " and ".join(modules))
    seconds, found = dict.fromkeys(decoders, math.inf), {}
    # They take turns, so that they share any drift in the machine's speed.
    for name, decode in list(decoders.items()) * rounds:
        if name not in found or seconds[name] < _REPEATED_BELOW_SECONDS:
            decode(next(iter(utterances.values())).log_probs)
            start = time.process_time()
            found[name] = {key: decode(each.log_probs) for key, each in utterances.items()}
            seconds[name] = min(seconds[name], time.process_time() - start)
    spoken = {key: each.words for key, each in utterances.items()}
    return {
        "audio_seconds": FRAME_SECONDS * sum(len(each.log_probs) for each in utterances.values()),
        "words": sum(map(len, spoken.values())),
        "decoders": {
            name: {"cpu_seconds": seconds[name], "wer": score(spoken, found[name]).wer}
            for name in decoders
        },
    }


def peer_table(results: dict[str, Any]) -> str:
    times = [row["cpu_seconds"] for row in results["decoders"].values()]
    cells = [
        [name, f"{row['wer']:.2f}", f"{seconds:.3f}", f"{seconds / times[0]:.1f}"]
        for (name, row), seconds in zip(results["decoders"].items(), times, strict=True)
    ]
    title = "On {audio_seconds:.0f} s of speech, {words} words".format(**results)
    return markdown_table([title, "WER", "CPU seconds", "/ first"], cells)


def _ours(lang: Lang, arpa: Path) -> Callable[..., Decode]:
    def make(**settings: Any) -> Decode:
        decoder = Decoder(lang, frame_seconds=FRAME_SECONDS, **settings)
        return lambda log_probs: decoder.decode([log_probs])[0].text.split()

    return make


def _flashlight(lang: Lang, arpa: Path) -> Callable[..., Decode]:
    """Its lexicon decoder, set up as torchaudio's `ctc_decoder` does."""
    from flashlight.lib.text import decoder as flashlight
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words = ["<unk>", *(word for word in lang.words[1:] if is_real_word(word))]
    with _unpacked(arpa) as path:
        model = KenLM(path, Dictionary(words))
    trie, start = flashlight.Trie(len(TOKENS), lang.separator), model.start(False)
    for index, word in enumerate(words[1:], 1):
        trie.insert(
            lang.lexicon.pronunciations(word)[0].tokens, index, model.score(start, index)[1]
        )
    trie.smear(flashlight.SmearingMode.MAX)

    def make(**settings: Any) -> Decode:
        fixed = {"unk_score": -math.inf, "sil_score": 0, "log_add": False}
        options = flashlight.LexiconDecoderOptions(
            **fixed, **settings, criterion_type=flashlight.CriterionType.CTC
        )
        decoder = flashlight.LexiconDecoder(options, trie, model, lang.separator, 0, 0, [], False)

        def decode(log_probs: np.ndarray) -> list[str]:
            # `decode` would trace back every hypothesis of the beam.
            decoder.decode_begin()
            decoder.decode_step(log_probs.ctypes.data, *log_probs.shape)
            decoder.decode_end()
            return [words[word] for word in decoder.get_best_hypothesis().words if word > 0]

        return decode

    return make


def _pyctcdecode(lang: Lang, arpa: Path) -> Callable[..., Decode]:
    from pyctcdecode import build_ctcdecoder

    with _unpacked(arpa) as path:
        decoder = build_ctcdecoder(TOKENS, path, list(filter(is_real_word, lang.words)))

    def make(alpha: float, beta: float, **beams: Any) -> Decode:
        decoder.reset_params(alpha=alpha, beta=beta)
        return lambda log_probs: decoder.decode(log_probs, **beams).split()

    return make


@contextmanager
def _unpacked(arpa: Path) -> Iterator[str]:
    """kenlm is often built without zlib."""
    with tempfile.NamedTemporaryFile(suffix=".arpa") as copy, xopen(arpa, "rb") as packed:
        shutil.copyfileobj(packed, copy)
        copy.flush()
        yield copy.name


# Each runs with its own default beams (torchaudio's, for flashlight). The others also get the
# weights that did best on five other minutes of dev-clean-2, and narrow beams that added no error.
CONTENDERS = {
    "Decoder": Contender((), _ours, {}, {"default": {}}),
    "flashlight-text": Contender(
        ("flashlight", "kenlm"),
        _flashlight,
        {"lm_weight": 0.7, "word_score": 0},
        {
            "narrow": {"beam_size": 3, "beam_size_token": 3, "beam_threshold": 8},
            "default": {"beam_size": 50, "beam_size_token": len(TOKENS), "beam_threshold": 50},
        },
    ),
    "pyctcdecode": Contender(
        ("pyctcdecode", "kenlm"),
        _pyctcdecode,
        {"alpha": 0.3, "beta": 1.5},
        {"narrow": {"beam_width": 3}, "default": {}},
    ),
}
