"""A network's output, from anywhere, as the searches read it: finite float32, the blank first."""

import os
from typing import Any

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.lang.lang_dir import Lang, Tokens
from snowfall_like.lang.token_table import TokenTable, token_table

# Far outside any beam, yet small enough for float32 sums over an utterance to keep their order.
LOG_ZERO = -1e4
_NOISE_TOKENS = ("spn", "<unk>", "[unk]")
_SEPARATORS = ("|", "▁", "<space>")


def as_array(values: Any) -> np.ndarray:
    """A tensor of any float type on any device, or whatever numpy reads."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def check_width(scores: np.ndarray, width: int) -> None:
    if scores.ndim != 2:
        raise InputError(f"an utterance's scores must be (frames, {width}), not {scores.shape}")
    if scores.shape[1] != width:
        raise InputError(
            f"the scores have {scores.shape[1]} tokens and the graph has {width}; give them as "
            f"(frames, {width}), with the lang and the tokens of this model"
        )


class ScoreReader:
    """Puts a model's log-probabilities, logits or probabilities in the order of `lang`'s tokens.

    `tokens` names the model's columns, or `blank` says where its blank is. Without either, they
    are in the order that `lang` was built with.
    """

    def __init__(
        self,
        lang: Lang,
        tokens: Tokens | None = None,
        blank: int | None = None,
        encoding: str | None = None,
    ) -> None:
        count = len(lang.tokens)
        self._is_named, self._places = tokens is not None, list(range(count))
        if tokens is not None:
            self._table = token_table(tokens, blank, like=lang.tokens, encoding=encoding)
            source = tokens if isinstance(tokens, str | os.PathLike) else "tokens"
            self._places = _places(lang.tokens, self._table, source)
        elif blank is None:
            self._table = TokenTable(lang.tokens, lang.columns)
        elif blank in range(-count, count):
            others = [column for column in range(count) if column != blank % count]
            self._table = TokenTable(lang.tokens, [blank % count, *others])
        else:
            raise InputError(f"blank is {blank}; give one of the {count} columns")
        self._is_in_order = self._table.columns == self._places == list(range(count))

    def __call__(self, values: Any) -> np.ndarray:
        """One utterance's (T, V)."""
        scores, width = as_array(values), len(self._table.tokens)
        if scores.ndim == 3 and len(scores) == 1:
            scores = scores[0]
        if scores.dtype.kind != "f":
            raise InputError(f"the scores are {scores.dtype}; give floats, (frames, {width})")
        # A model may have columns past its list of tokens. A transposed array looks the same.
        if not (self._is_named and scores.ndim == 2 and len(scores) != width < scores.shape[1]):
            check_width(scores, width)
        lowest = scores.min(initial=np.inf)
        if not scores.max(initial=0) < np.inf:
            raise InputError("the scores hold NaN or infinity; compute them again")
        scores = scores if lowest >= LOG_ZERO else np.maximum(scores, LOG_ZERO)
        scores = scores.astype(np.float32, copy=False)
        if lowest >= 0 and np.allclose(scores.sum(1), 1, atol=0.01):
            scores = np.log(scores, out=np.full_like(scores, LOG_ZERO), where=scores > 0)
        if self._is_in_order and scores.shape[1] == width:
            return scores
        chosen = self._table.arranged(scores).take(self._places, axis=1)
        chosen[:, np.less(self._places, 0)] = LOG_ZERO
        return chosen


def _places(wanted: list[str], table: TokenTable, source: Any) -> list[int]:
    """Where `table` has each token; -1 for a noise that it lacks."""
    exact = {token: place for place, token in enumerate(table.tokens)}
    folded = {token.lower(): place for token, place in exact.items()}
    if table.separator:
        folded = dict.fromkeys(_SEPARATORS, table.separator) | folded
    found = {token: exact.get(token, folded.get(token.lower(), -1)) for token in wanted[1:]}
    if lacked := [t for t, place in found.items() if place < 0 and t.lower() not in _NOISE_TOKENS]:
        raise InputError(
            f"lacks {len(lacked)} of the graph's tokens, such as {' '.join(lacked[:10])}; build a "
            "lang for this model with `snowfall-like lang --tokens`, or Lang.build",
            source,
        )
    return [0, *found.values()]


def unpadded(log_probs: Any, lengths: Any) -> list[np.ndarray]:
    """Each utterance of (N, T, V), or of a list of (T, V), up to its length if there are any."""
    if not isinstance(log_probs, list | tuple) and (log_probs := as_array(log_probs)).ndim != 3:
        message = f"log_probs must be (utterances, frames, tokens), not {log_probs.shape}"
        raise InputError(f"{message}; for one utterance, give log_probs[None]")
    rows = [np.atleast_1d(as_array(row)) for row in log_probs]
    if lengths is None:
        return rows
    sizes = np.atleast_1d(as_array(lengths)).tolist()
    if len(sizes) != len(rows):
        message = f"there are {len(sizes)} lengths for {len(rows)} utterances"
        raise InputError(f"{message}; log_probs is (utterances, frames, tokens)")
    for size, row in zip(sizes, rows, strict=True):
        if size not in range(len(row) + 1):
            message = f"a length is {size}, and log_probs has {len(row)} frames"
            raise InputError(f"{message}; count whole frames of the network's output")
    return [row[: int(size)] for size, row in zip(sizes, rows, strict=True)]
