"""P, the bigram over tokens: estimated from counts, and then learned or kept as it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.graphs.bigram import SparseBigram
from snowfall_like.graphs.topology import Topology

# Up to this many tokens, a matrix product over all pairs is as quick as following the seen ones.
DENSE_TOKENS = 128
# With no more pairs than these, the denominator's time grows in step with the vocabulary.
_MOST_PAIRS, _MOST_PAIRS_A_TOKEN = 2**14, 8
_MOST_TABLE_TOKENS = 2**14
# The kernels count on every token being able to follow every other.
_LEAST_BACKOFF, _LEAST_UNIGRAM = np.exp(-12.0), np.exp(-18.0)
# P may give a pair no probability at all, and no gradient could ever raise that.
_LOWEST_LOGIT = -1e4


@dataclass(frozen=True)
class Estimate:
    """`P(v | u) = seen(u, v) + backoff[u] * unigram[v]`, with pairs as in `SparseBigram`."""

    pairs: np.ndarray
    counts: np.ndarray
    seen: np.ndarray
    backoff: np.ndarray
    unigram: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, counts: np.ndarray, size: int) -> "Estimate":
        """Witten and Bell's smoothing of the `counts` of rising `pairs`."""
        first, second = np.divmod(pairs, size)
        unigram = (np.bincount(second, counts, size) + 1.0) / (counts.sum() + size)
        followers = np.maximum(np.bincount(first, minlength=size), 1)
        mass = np.bincount(first, counts, size) + followers
        return cls(pairs, counts, counts / mass[first], followers / mass, unigram)

    def __getitem__(self, pair: tuple[int, int]) -> float:
        """The log-probability of the second token after the first."""
        key = pair[0] * len(self.unigram) + pair[1]
        seen = self.seen[np.searchsorted(self.pairs, key) : np.searchsorted(self.pairs, key + 1)]
        return float(np.log(seen.sum() + self.backoff[pair[0]] * self.unigram[pair[1]]))

    def table(self) -> np.ndarray:
        """All (V, V) log-probabilities."""
        table = np.outer(self.backoff, self.unigram)
        table.ravel()[self.pairs] += self.seen
        return np.log(table)

    def capped(self) -> "Estimate":
        """With only the commonest pairs. The others' probability goes to the back-off."""
        size = len(self.unigram)
        order = np.argsort(-self.counts, kind="stable")
        kept, rest = map(np.sort, np.split(order, [_MOST_PAIRS + _MOST_PAIRS_A_TOKEN * size]))
        backoff = self.backoff + np.bincount(self.pairs[rest] // size, self.seen[rest], size)
        return Estimate(self.pairs[kept], self.counts[kept], self.seen[kept], backoff, self.unigram)


class TokenBigram(nn.Module):
    """P, learned.

    Without a `graph`, `logits` is (V, V). With one it is laid out like that graph's weights: a
    row's pairs and its back-off share one softmax, and the unigram has another.
    """

    pairs: Tensor | None

    def __init__(self, logits: np.ndarray, graph: SparseBigram | None = None) -> None:
        super().__init__()
        self._graph, self._first = graph, {}
        self.logits = nn.Parameter(torch.from_numpy(logits).float())
        self.register_buffer("pairs", torch.from_numpy(graph.pairs.copy()) if graph else None)
        if torch.empty(0).is_meta:
            self._first = {name: value.clone() for name, value in self.state_dict().items()}

    @classmethod
    def of(cls, estimate: Estimate, topology: Topology, dense: bool) -> "TokenBigram":
        size = len(estimate.unigram)
        if dense or size <= DENSE_TOKENS:
            _check_table(size)
            return cls(estimate.table())
        kept = estimate.capped()
        logits = np.log(np.concatenate([kept.seen, kept.backoff, kept.unigram]))
        return cls(logits, SparseBigram(topology, size, kept.pairs))

    @property
    def graph(self) -> SparseBigram | None:
        return None if self.pairs is None else self._graph

    def weights(self) -> Tensor:
        """Flat log-probabilities: those of `graph`, or else of all pairs."""
        logits = self.logits if self.logits.dtype == torch.float64 else self.logits.float()
        if self.pairs is None or self._graph is None:
            return logits.log_softmax(1).flatten()
        size = self._graph.size
        seen, backoff, unigram = logits.split([len(self.pairs), size, size])
        first, second = self.pairs.div(size, rounding_mode="floor"), self.pairs % size
        seen, backoff = seen.exp(), backoff.exp()
        mass = backoff.index_add(0, first, seen)
        backoff = (backoff / mass).clamp(min=_LEAST_BACKOFF)
        unigram = unigram.softmax(0).clamp(min=_LEAST_UNIGRAM)
        rest = backoff.index_select(0, first) * unigram.index_select(0, second)
        return torch.cat([seen / mass.index_select(0, first) + rest, backoff, unigram]).log()

    def log_probs(self) -> Tensor:
        """(V, V), from row to column. Row 0 is the start and column 0 the end; rows sum to 1."""
        weights = self.weights()
        return _table(self.graph, weights) if self.graph else weights.view(self.logits.shape)

    @torch.no_grad()
    def start_from(self, log_probs: Tensor) -> None:
        """Take over a stored (V, V) P, as nearly as the listed pairs allow."""
        if self.pairs is None:
            self.logits.copy_(log_probs.clamp_min(_LOWEST_LOGIT))
            return
        size, probabilities = len(log_probs), log_probs.double().exp()
        first, second = self.pairs.div(size, rounding_mode="floor"), self.pairs % size
        listed, unigram = probabilities[first, second], self.logits[-size:].double().softmax(0)
        whole = unigram.new_ones(size)
        left, room = (whole.index_add(0, first, -part) for part in (listed, unigram[second]))
        backoff = (left / room.clamp(min=_LEAST_UNIGRAM)).clamp(_LEAST_BACKOFF, 1.0)
        seen = (listed - backoff[first] * unigram[second]).clamp(
            min=_LEAST_BACKOFF * _LEAST_UNIGRAM
        )
        self.logits[:-size] = torch.cat([seen, backoff]).log()

    def take_shape(self, stored: Mapping[str, Tensor], prefix: str) -> None:
        """Make room for a stored P, which may list other pairs, or be dense."""
        logits, pairs = stored.get(f"{prefix}logits"), stored.get(f"{prefix}pairs")
        if logits is None or self._graph is None:
            return
        size = self._graph.size
        if logits.shape == ((size, size) if pairs is None else (len(pairs) + 2 * size,)):
            if logits.shape != self.logits.shape:
                self.logits.data, self.logits.grad = self.logits.new_empty(logits.shape), None
            self.pairs = None if pairs is None else pairs.to(self.logits.device, copy=True)

    def _load_from_state_dict(self, stored: Any, prefix: str, *others: Any) -> None:
        self._first = {}
        self.take_shape(stored, prefix)
        super()._load_from_state_dict(stored, prefix, *others)

    def __setattr__(self, name: str, value: Any) -> None:
        # transformers builds a model on the meta device. It then marks what the checkpoint has,
        # and puts bare memory in the place of the rest.
        first = self.__dict__.get("_first", {}).pop(name, None)
        if first is not None and not getattr(value, "_is_hf_initialized", False):
            value.data.copy_(first)
        elif name == "pairs" and value is not None and self._graph:
            self._graph = replace(self._graph, pairs=value.cpu().numpy().copy())
        super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], *others: Any, **keywords: Any) -> Any:
        """P moves with the model, but is not cast to half precision, where it could not learn."""

        def moved(tensor: Tensor) -> Tensor:
            new = fn(tensor)
            return tensor.to(new.device) if new.dtype in (torch.half, torch.bfloat16) else new

        return super()._apply(moved, *others, **keywords)


class FixedBigram:
    """P as `MmiLoss` has it. It is no module, and so is never cast, stored or shared.

    A pair scores `scale` times `log P(v | u) - log P(v)`, less the training pairs' mean of that.
    How likely a token is, and how many there are, is thus left to the network, as under CTC.
    """

    def __init__(self, estimate: Estimate, scale: float, topology: Topology, blank: int) -> None:
        kept, size = estimate.capped(), len(estimate.unigram)
        first, second = np.divmod(kept.pairs, size)
        backoff = np.maximum(kept.backoff, _LEAST_BACKOFF)
        listed = kept.seen / kept.unigram[second] + backoff[first]
        self.graph = SparseBigram(topology, size, kept.pairs, blank)
        scores = np.log(np.concatenate([listed, backoff, np.ones(size)]))
        rest = np.bincount(estimate.pairs // size, estimate.counts, size)
        uses = np.concatenate([kept.counts, rest - np.bincount(first, kept.counts, size)])
        scores[:-size] -= max(scores[:-size] @ uses / max(uses.sum(), 1), 0)
        self._scores = scale * scores
        self._on_device: dict[torch.device, Tensor] = {}

    def weights(self, device: torch.device) -> Tensor:
        if device not in self._on_device:
            self._on_device[device] = to_device(torch.from_numpy(self._scores), device)
        return self._on_device[device]

    def sequence_scores(self, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(N,) scores of (N, L) `tokens`, which are 0 past their `lengths`."""
        padded = np.zeros((len(tokens), tokens.shape[1] + 2), np.int64)
        padded[:, 1:-1] = tokens
        cells = self.graph.cells(padded[:, :-1] * self.graph.size + padded[:, 1:])
        counted = (cells >= 0) & (np.arange(cells.shape[2]) <= lengths[:, None])
        return (self._scores[cells] * counted).sum((0, 2))

    def log_probs(self) -> Tensor:
        """The (V, V) scores, laid out like `TokenBigram`'s. Its rows do not sum to 1."""
        return _table(self.graph, torch.from_numpy(self._scores).float())


def _table(graph: SparseBigram, weights: Tensor) -> Tensor:
    size = graph.size
    _check_table(size)
    listed, backoff, unigram = weights.split([len(graph.pairs), size, size])
    pairs = to_device(torch.from_numpy(graph.pairs), weights.device)
    return (backoff[:, None] + unigram).flatten().index_copy(0, pairs, listed).view(size, size)


def _check_table(size: int) -> None:
    if size > _MOST_TABLE_TOKENS:
        raise InputError(
            f"a table of all pairs of {size:,} tokens would take {4e-9 * size**2:.0f} GB; "
            "leave pruned_bigram off, and decode greedily or with a word LM"
        )
