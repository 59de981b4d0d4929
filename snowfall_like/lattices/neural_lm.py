"""Sentence scores from a Hugging Face causal language model."""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.errors import InputError


class NeuralLm:
    """`name` is a folder or a name on the Hugging Face hub. Only safetensors weights are read."""

    def __init__(self, name: str, batch_tokens: int, device: torch.device | str = "cpu") -> None:
        try:
            from transformers import AutoModelForCausalLM, AutoTokenizer, is_torch_available
        except ImportError:
            raise _no_transformers() from None
        if not is_torch_available():  # it turns itself off beside a torch that is too old for it
            raise _no_transformers()
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = AutoModelForCausalLM.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot load the language model {name!r} ({cause}); give the hub name or the "
                "folder of a causal LM with safetensors weights"
            ) from None
        self._end = self._tokenizer.eos_token_id
        if self._end is None:
            raise InputError(f"{name!r} has no end-of-text token; choose a causal LM such as GPT-2")
        start = self._tokenizer.bos_token_id
        self._start = self._end if start is None else start
        self._model, self._device = model.to(device).eval(), device
        context = getattr(model.config, "max_position_embeddings", None) or batch_tokens
        self._batch_tokens, self._window = batch_tokens, min(context, batch_tokens)

    def scores(self, sentences: Sequence[Sequence[str]]) -> list[float]:
        """The natural-log probability of each sentence, its end included."""
        pieces = []
        for index, words in enumerate(sentences):
            text = " ".join(words)
            # Such models have seen little text in capitals, and cut it into many rare tokens.
            text = text.lower() if text.isupper() else text
            ids = [self._start, *self._tokenizer.encode(text, add_special_tokens=False), self._end]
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
        ids = pad_sequence(sequences, batch_first=True, padding_value=-1).to(self._device)
        inputs, targets = ids[:, :-1], ids[:, 1:]
        logits = self._model(
            inputs.clamp(min=0), attention_mask=inputs >= 0, use_cache=False
        ).logits
        losses = torch.nn.functional.cross_entropy(
            logits.float().flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="none"
        )
        return (-losses.view_as(targets).sum(1)).tolist()


def _no_transformers() -> InputError:
    bound = " 'transformers<4.40'" if torch.__version__ < "2" else ""
    command = f"pip install 'snowfall-like[neural-lm]'{bound}"
    return InputError(f"a neural LM needs a transformers that fits this torch; run `{command}`")
