"""An experiment as the files that sherpa-onnx's offline CTC recogniser reads."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np
from torch import Tensor

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import (
    atomic_path,
    check_replaceable,
    write_json,
    write_symbols,
)
from snowfall_like.base.textio import StrPath
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.front_end import Fbank
from snowfall_like.decoding.decode_config import DecodeConfig, take
from snowfall_like.decoding.decoder import Decoder
from snowfall_like.decoding.vocabulary.biased_graph import flattened
from snowfall_like.graphs.graph import Graph
from snowfall_like.lang.lang_dir import ARPA_FILE, Lang, LangDir, from_ngrams
from snowfall_like.lang.open_vocabulary import SPELT
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.models.interface import Model
from snowfall_like.recognition.export.encoder_network import EncoderNetwork
from snowfall_like.recognition.export.onnx_model import write_onnx
from snowfall_like.recognition.importing import open_model

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
SUMMARY, MODEL, GRAPH = "export.json", "model.onnx", "HLG.fst"
TOKENS, WORDS, EXTRACTOR = "tokens.txt", "words.txt", "preprocessor_config.json"
SHERPA_BEAM = 16.0  # it has no setting for this


class _Scaled(Model):
    def __init__(self, model: Model, scale: float) -> None:
        super().__init__()
        self.model, self.scale = model, scale
        self.front_end, self.subsampling = model.front_end, model.subsampling

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, lengths = self.model(features, lengths)
        return log_probs * self.scale, lengths


def export(
    experiment: StrPath, out: StrPath, beam: float = SHERPA_BEAM, int8: bool = False
) -> float:
    """Write the folder `out`. Returns the largest difference between ONNX and torch.

    All scores are scaled alike, so that sherpa-onnx's fixed beam prunes as `beam` would.
    """
    if not 1 <= beam < math.inf:
        raise InputError(f"--beam must be a finite number, 1 or more, not {beam}")
    check_replaceable(out, SUMMARY, MODEL, f"{MODEL}.data", GRAPH, TOKENS, WORDS, EXTRACTOR)
    loaded = open_model(experiment)
    stored = take(DecodeConfig, loaded.decoding)
    config = stored.steered_by(stored.trial("best-path").weights)
    if stored.grammar:
        raise InputError("is stored with a grammar, which cannot be exported", experiment)
    lang = _closed(loaded.search_lang(loaded.decoding))
    lang = Decoder(lang, words=stored.words, boost=stored.boost, encoding=stored.encoding).lang
    scale = SHERPA_BEAM / beam
    model: Any = loaded.model
    if isinstance(model, ModelWithEncoder):
        model = EncoderNetwork(model, scale).eval()
    elif scale != 1:
        model = _Scaled(model, scale).eval()
    reads_features = isinstance(model, EncoderNetwork) and model.reads_features
    if not isinstance(model.front_end, Fbank) or model.front_end != Fbank(model.front_end.dim):
        inputs = EXTRACTOR if reads_features else f"{model.front_end.describe()['name']} front end"
        logger.warning("sherpa-onnx cannot apply the %s; run %s on your own", inputs, MODEL)
    elif model.subsampling != 4:
        logger.warning(
            "sherpa-onnx 2.0.4 reads this model's frame rate, but older releases assume 40 ms: "
            "with those, multiply the timestamps by %g",
            model.subsampling / 4,
        )
    with atomic_path(out) as folder:
        folder.mkdir()
        difference = write_onnx(model, len(lang.tokens), folder / MODEL, int8)
        write_symbols(folder / TOKENS, lang.tokens)
        if loaded.search_lang(loaded.decoding).has_lm:
            graph = without_hidden_words(flattened(lang.search_graph()))
            graph.write_openfst(
                folder / GRAPH, scale * config.lm_scale, scale * config.word_penalty
            )
            write_symbols(folder / WORDS, lang.words)
        summary = {
            "sample_rate": SAMPLE_RATE,
            "feature_dim": model.front_end.dim,
            "front_end": model.front_end.describe(),
            "subsampling": model.subsampling,
            "lm_scale": config.lm_scale,
            "word_penalty": config.word_penalty,
            "score_scale": scale,
            "max_active": config.max_active,
            "onnx_difference": difference,
        }
        if reads_features:
            model.model.encoder.extractor.save_pretrained(folder)
            dim = model.inputs_of(np.ones(SAMPLE_RATE)).shape[1]
            summary |= {"feature_dim": dim, "front_end": {"name": EXTRACTOR, "options": {}}}
        write_json(folder / SUMMARY, summary, FORMAT_VERSION)
    return difference


def _closed(lang: LangDir) -> Lang:
    """sherpa-onnx reads words off the graph, and would write `<spelt>` for a word that is spelt."""
    if SPELT not in lang.words:
        return lang
    parts = lang.topology, lang.separator, lang.columns
    return from_ngrams(lang.lexicon, read_arpa(lang.folder / ARPA_FILE), *parts)


def without_hidden_words(graph: Graph) -> Graph:
    """Remove the arcs whose word sherpa-onnx would drop, so that it finds a path that keeps it.

    It takes a token that follows itself for a repeat, and ignores the word on that arc. Only the
    modified topology has such arcs; the same word after a blank remains.
    """
    repeats = ~graph.onsets & (graph.labels > 0)
    held = np.zeros(graph.num_states, graph.labels.dtype)
    held[graph.destinations[repeats]] = graph.labels[repeats]
    keep = (graph.words == 0) | (graph.labels != held[graph.sources()])
    if keep.all():
        return graph
    names = ("destinations", "labels", "onsets", "words", "scores")
    arc_starts = np.append(0, np.cumsum(keep))[graph.arc_starts]
    arcs = {name: getattr(graph, name)[keep] for name in names}
    return dataclasses.replace(graph, arc_starts=arc_starts, **arcs)
