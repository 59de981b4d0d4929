"""A small language model over word pieces, and its folder: text_model.json and the weights."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snowfall_like.base import config, storage
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import PositiveInt, Settings
from snowfall_like.base.textio import StrPath
from snowfall_like.lang.spelling import learn_pieces
from snowfall_like.models.acoustic_model import Dropout
from snowfall_like.models.streaming import Stack
from snowfall_like.models.tdnn import TdnnBlock, TdnnOptions, fused_dtype, run_fused
from snowfall_like.models.tensors import load_weights, to_arrays, to_tensors

FORMAT_VERSION = 1
SETTINGS, WEIGHTS = "text_model.json", "weights.safetensors"
START, END, PADDING = 1, 2, -1


@dataclass(frozen=True)
class TextModelOptions(Settings):
    pieces: PositiveInt = 2000  # at most
    width: PositiveInt = 256
    layers: PositiveInt = 5
    kernel: PositiveInt = 4
    expansion: PositiveInt = 3
    dropout: Dropout = 0.0


class Pieces:
    """sentencepiece's BPE, in lower case. It spells any word, also one that its text lacked."""

    def __init__(self, stored: bytes) -> None:
        import sentencepiece

        self.stored = stored
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=stored)
        self.size: int = self._processor.get_piece_size()

    @classmethod
    def learn(cls, texts: Sequence[str], size: int) -> "Pieces":
        texts = [text.lower() for text in texts]
        if size < (least := len(set().union(*texts) | {" "}) + 3):
            raise InputError(f"model.pieces must be at least {least}, for the text's letters")
        return cls(learn_pieces(texts, size))

    def encode(self, words: Iterable[str]) -> list[int]:
        """With the marks of a sentence's start and end."""
        return [START, *self._processor.encode(" ".join(words).lower()), END]


class TextModel(nn.Module):
    """The TDNN's blocks, looking only back: at `1 + layers * (kernel - 1)` pieces."""

    def __init__(self, options: TextModelOptions, pieces: Pieces) -> None:
        super().__init__()
        self.options, self.pieces = options, pieces
        self.embedding = nn.Embedding(pieces.size, options.width)
        nn.init.normal_(self.embedding.weight, std=0.3)
        shape = {key: value for key, value in vars(options).items() if key != "pieces"}
        self.blocks = Stack(TdnnBlock(TdnnOptions(**shape), 0) for _ in range(options.layers))
        self.norm = nn.LayerNorm(options.width)
        self.output = nn.Linear(options.width, pieces.size)

    def forward(self, ids: Tensor) -> Tensor:
        """(N, T) with `PADDING` at the ends, to the (N,) log-probabilities of all but the first."""
        hidden, targets = self.embedding(ids[:, :-1].clamp(min=0)), ids[:, 1:]
        if dtype := fused_dtype(hidden):
            hidden = run_fused(self.blocks, hidden, targets == PADDING, dtype)
        else:
            hidden = self.blocks(hidden, targets == PADDING)
        return sequence_scores(self.output(self.norm(hidden)), targets)

    def save(self, folder: StrPath) -> None:
        arrays = to_arrays(self.state_dict(), "model.")
        arrays["pieces"] = np.frombuffer(self.pieces.stored, np.uint8)
        storage.write_arrays(Path(folder, WEIGHTS), arrays, FORMAT_VERSION)
        content = {"model": dataclasses.asdict(self.options)}
        storage.write_json(Path(folder, SETTINGS), content, FORMAT_VERSION)

    @classmethod
    def load(cls, folder: StrPath) -> "TextModel":
        path, remedy = Path(folder, SETTINGS), "restore the model's own files"
        stored = storage.read_json(path, FORMAT_VERSION).get("model")
        options = config.build(TextModelOptions, stored, section="model", path=path)
        arrays = storage.read_arrays(path := Path(folder, WEIGHTS), FORMAT_VERSION)
        try:
            pieces = Pieces(arrays["pieces"].tobytes())
        except (KeyError, RuntimeError):
            raise InputError(f"has no valid word pieces; {remedy}", path) from None
        with torch.random.fork_rng(devices=[]):
            model = cls(options, pieces)
        load_weights(model, to_tensors(arrays), path, remedy, "model.")
        return model


def sequence_scores(logits: Tensor, targets: Tensor) -> Tensor:
    """The summed log-probability of each row of (N, T) `targets`, without `PADDING`."""
    losses = F.cross_entropy(
        logits.float().flatten(0, 1), targets.flatten(), ignore_index=PADDING, reduction="none"
    )
    return -losses.view_as(targets).sum(1)
