"""Sentence scores from a neural language model: our own, or a causal one of Hugging Face."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.errors import InputError
from snowfall_like.models import text_model
from snowfall_like.models.text_model import PADDING, TextModel, sequence_scores


class NeuralLm:
    """`name` is a folder or a name on the Hugging Face hub. Only safetensors weights are read."""

    def __init__(self, name: str, batch_tokens: int, device: torch.device | str = "cpu") -> None:
        self._device, self._batch_tokens, self._window = device, batch_tokens, batch_tokens
        self._model: TextModel | _HuggingFaceLm
        if Path(name, text_model.SETTINGS).is_file():
            self._model = TextModel.load(name)
            self._encode = self._model.pieces.encode
        elif Path(name, "run.json").is_file():
            raise InputError("holds no finished LM; run `lm train-neural` to its end", name)
        else:
            self._model = _HuggingFaceLm(name)
            self._encode = self._model.encode
            self._window = min(self._model.context or batch_tokens, batch_tokens)
        self._model.to(device).eval()

    def scores(self, sentences: Sequence[Sequence[str]]) -> list[float]:
        """The natural-log probability of each sentence, its end included."""
        pieces = []
        for index, words in enumerate(sentences):
            ids = self._encode(words)
            for first in range(0, len(ids) - 1, self._window):
                pieces.append((index, torch.tensor(ids[first : first + self._window + 1])))
        pieces.sort(key=lambda piece: -len(piece[1]))
        totals = [0.0] * len(sentences)
        while pieces:
            count = max(1, self._batch_tokens // len(pieces[0][1]))
            batch, pieces = pieces[:count], pieces[count:]
            for (index, _), score in zip(batch, self._run([ids for _, ids in batch]), strict=True):
                totals[index] += score
        return totals

    @torch.no_grad()
    def _run(self, sequences: list[torch.Tensor]) -> list[float]:
        ids = pad_sequence(sequences, batch_first=True, padding_value=PADDING)
        return self._model(ids.to(self._device)).tolist()


class _HuggingFaceLm(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            from transformers import AutoModelForCausalLM, AutoTokenizer, is_torch_available
        except ImportError:
            raise _no_transformers() from None
        if not is_torch_available():  # it turns itself off beside a torch that is too old for it
            raise _no_transformers()
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network = AutoModelForCausalLM.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot load the language model {name!r} ({cause}); give a folder of `lm "
                "train-neural`, or the hub name or folder of a causal LM with safetensors weights"
            ) from None
        self._end = self.tokenizer.eos_token_id
        if self._end is None:
            raise InputError(f"{name!r} has no end-of-text token; choose a causal LM such as GPT-2")
        start = self.tokenizer.bos_token_id
        self._start = self._end if start is None else start
        self.context = getattr(self.network.config, "max_position_embeddings", None)

    def encode(self, words: Iterable[str]) -> list[int]:
        text = " ".join(words)
        # Such models have seen little text in capitals, and cut it into many rare tokens.
        text = text.lower() if text.isupper() else text
        return [self._start, *self.tokenizer.encode(text, add_special_tokens=False), self._end]

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        inputs = ids[:, :-1]
        output = self.network(inputs.clamp(min=0), attention_mask=inputs >= 0, use_cache=False)
        return sequence_scores(output.logits, ids[:, 1:])


def _no_transformers() -> InputError:
    bound = " 'transformers<4.40'" if torch.__version__ < "2" else ""
    command = f"pip install 'snowfall-like[neural-lm]'{bound}"
    return InputError(f"a neural LM needs a transformers that fits this torch; run `{command}`")
