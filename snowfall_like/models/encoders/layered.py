"""The one interface to pretrained encoders, and the one way to freeze and to run their layers.

An encoder is a stem and a stack of layers. State 0 is the stem's output and state `i` that of the
`i`th layer. The stem sees one utterance at a time, since many normalise over all that they are
given, padding included.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.models.attention import HIDDEN
from snowfall_like.models.streaming import padding_mask


class Masks(NamedTuple):
    """What training hides: a share of the time, in spans of so many frames, and of the channels."""

    time_share: float
    time_frames: int
    channel_share: float


class LayeredEncoder(nn.Module, ABC):
    front_end: FrontEnd
    width: int
    depth: int
    stride: int  # frames of the front end to a frame of a state
    piece = 0  # the most frames of a state that a layer may see at once; 0 is any number
    rounds_up = False  # as in `Model`
    _frozen: Sequence[nn.Module] = ()

    @abstractmethod
    def stem(self, frames: Tensor) -> Tensor:
        """(T, dim) to (S, width), with at least one frame."""

    def stems(self, utterances: Sequence[Tensor], masks: Masks | None = None) -> list[Tensor]:
        """`stem` of each. Only an encoder with no layers after it applies `masks`, to its input."""
        device = next(self.parameters()).device
        return [self.stem(to_device(frames, device)) for frames in utterances]

    @abstractmethod
    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        """State `number - 1` to state `number`, both (N, S, width). `paddings` is (N, S) bool."""

    @abstractmethod
    def read(self, number: int, hidden: Tensor) -> Tensor:
        """State `number` as a head is to see it. Pre-norm layers leave it without its norm."""

    @abstractmethod
    def part(self, number: int) -> list[nn.Module]:
        """The modules that make state `number` from the one before."""

    @abstractmethod
    def truncate(self, depth: int) -> None:
        """Drop the layers after the first `depth`."""

    def freeze(self, last: int) -> None:
        """Fix all that makes the states up to `last`, and keep it in evaluation mode."""
        parts = [self.part(number) for number in range(self.depth + 1)]
        self._frozen = [module for part in parts[: last + 1] for module in part]
        if any(module in self._frozen for part in parts[last + 1 :] for module in part):
            raise InputError("this encoder's layers share weights; freeze all, none or only 0")
        for module in self._frozen:
            module.requires_grad_(False).eval()

    def parts_above(self, frozen: int) -> list[nn.Module]:
        return [module for n in range(frozen + 1, self.depth + 1) for module in self.part(n)]

    def keep_evaluating(self, modules: Iterable[nn.Module]) -> None:
        self._frozen = [*self._frozen, *modules]

    def train(self, mode: bool = True) -> "LayeredEncoder":
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    def states_above(
        self, first: int, hidden: Tensor, counts: Tensor, **options: Any
    ) -> dict[int, Tensor]:
        """The later states from state `first`, all (N, S, width) with `counts` real frames.

        Input that is longer than a layer may see is folded into more rows, at fixed places so that
        a batch's longest member does not move the cuts. `options` go to `layer`.
        """
        (batch, size, width), piece, states = hidden.shape, self.piece, {}
        # A trace must take the branch that is right for every length.
        if piece and (torch.jit.is_tracing() or size > piece):
            starts = torch.arange(0, size, piece, device=counts.device)
            hidden = functional.pad(hidden, (0, 0, 0, piece))[:, : starts.size(0) * piece]
            hidden, counts = hidden.reshape(-1, piece, width), (counts[:, None] - starts).flatten()
        paddings = padding_mask(counts, hidden.size(1))
        for number in range(first + 1, self.depth + 1):
            hidden = self.layer(number, hidden, paddings, **options)
            states[number] = hidden.reshape(batch, -1, width)[:, :size]
        return states


def kept_places(count: int, size: int, share: float, span: int) -> Tensor:
    """(count, size) of ones, with about `share` of them zeroed in random spans."""
    starts = torch.rand(count, 1, size + span - 1) < share / span
    return 1 - functional.max_pool1d(starts.float(), span, 1)[:, 0]


def key_bias(hidden: Tensor, paddings: Tensor) -> Tensor:
    """(N, 1, 1, S), to add to attention scores."""
    return paddings.to(hidden.dtype)[:, None, None, :] * HIDDEN
