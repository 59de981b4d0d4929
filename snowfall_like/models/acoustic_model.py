"""What the built-in models share: normalise, subsample, run the layers, classify."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from annotated_types import Ge, Lt
from torch import Tensor, nn

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegativeInt, PositiveInt, Settings
from snowfall_like.models.interface import Model
from snowfall_like.models.normalisation import FeatureNormaliser
from snowfall_like.models.statistics import UtteranceStatistics
from snowfall_like.models.streaming import Stack, State, StreamingLayer, padding_mask
from snowfall_like.models.subsampling import Subsampler

Dropout = Annotated[float, Ge(0), Lt(1)]


@dataclass(frozen=True)
class EncoderOptions(Settings):
    """The options of every built-in model. docs/models.md describes them."""

    width: PositiveInt = 256
    layers: PositiveInt = 12
    expansion: PositiveInt = 4
    dropout: Dropout = 0.1
    subsampling: PositiveInt = 4
    front_channels: NonNegativeInt = 32
    front_blocks: NonNegativeInt = 0
    normalisation: Literal["mean", "level", "global"] = "mean"
    causal: bool = False
    right_context: NonNegativeInt = 0
    statistics_every: NonNegativeInt = 0  # blocks between two `UtteranceStatistics`; 0 is none

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.right_context and not self.causal:
            raise InputError("right_context is the look-ahead of a causal model; set causal: true")
        if self.statistics_every and self.causal:
            message = "statistics_every reads the whole utterance, which a causal model cannot"
            raise InputError(f"{message}; set statistics_every to 0")

    def lookaheads(self) -> list[int]:
        """`right_context` shared evenly among the layers, the first ones taking the remainder."""
        each, remainder = divmod(self.right_context, self.layers)
        return [each + (index < remainder) for index in range(self.layers)]

    def stacked(self, blocks: Iterable[StreamingLayer]) -> Stack:
        """`blocks` with the statistics between them."""
        layers: list[StreamingLayer] = []
        every = self.statistics_every
        for done, block in enumerate(blocks):
            if every and done % every == 0 < done:
                layers.append(UtteranceStatistics(self.width))
            layers.append(block)
        return Stack(layers)


class AcousticModel(Model):
    """Raw features to log-probabilities, on whole utterances or, if `causal`, chunk by chunk.

    `right_context` is in feature frames: how far a causal model looks ahead, and so how many
    padded frames flush a stream.
    """

    def __init__(
        self, num_features: int, num_tokens: int, options: EncoderOptions, layers: Stack
    ) -> None:
        super().__init__()
        self.num_features, self.num_tokens = num_features, num_tokens
        self.subsampling, self.causal = options.subsampling, options.causal
        self.right_context = options.right_context * options.subsampling
        if options.normalisation == "global":
            self.normaliser = FeatureNormaliser(num_features, "global")
        else:
            self.normaliser = FeatureNormaliser(
                num_features,
                "running" if self.causal else "utterance",
                level_only=options.normalisation == "level",
            )
        shape = num_features, options.width, self.subsampling, options.front_channels
        self.front = Subsampler(*shape, self.causal, options.front_blocks)
        self.layers = layers
        self.norm = nn.LayerNorm(options.width)
        self.output = nn.Linear(options.width, num_tokens)

    def set_feature_statistics(self, mean: Tensor, std: Tensor) -> None:
        """Store the training features' mean and deviation, each (F,), with the weights."""
        self.normaliser.set_statistics(mean, std)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(N, T, F) and (N,) to float32 (N, T // subsampling, V) and lengths // subsampling."""
        if not torch.jit.is_tracing():
            self._check_features(features)
            _check_lengths(lengths, features)
        paddings = padding_mask(to_device(lengths, features.device), features.shape[1])
        features = self.normaliser(features, paddings)
        lengths = torch.div(lengths, self.subsampling, rounding_mode="floor")
        return self._classify(self._encode(features, lengths))[:, :-1].contiguous(), lengths

    def zero_state(self, batch_size: int) -> State:
        if not self.causal:
            raise InputError(
                "this model reads whole utterances and cannot stream; "
                "train one with model.options.causal=true"
            )
        parts = self.normaliser, self.front, self.layers
        return tuple(tensor for part in parts for tensor in part.zero_state(batch_size))

    def stream_step(
        self, inputs: Tensor, paddings: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        """Features (N, T, F) and paddings (N, T), for any T, to (N, T', V) and (N, T').

        T' is the number of groups of `subsampling` frames that this chunk completes, and may be 0.
        Discard the output frames that are marked as padding; the rest are those of `forward`.
        """
        if not torch.jit.is_tracing():
            self._check_features(inputs)
        paddings = paddings.bool()
        after: State = ()
        for part in self.normaliser, self.front, self.layers:
            own = tuple(state[len(after) : len(after) + part.num_states])
            inputs, paddings, own = part.stream_step(inputs, paddings, own)
            after += own
        return self._classify(inputs), paddings, after

    def _encode(self, features: Tensor, out_lengths: Tensor) -> Tensor:
        hidden = self.front(features)
        return self.layers(
            hidden, padding_mask(to_device(out_lengths, hidden.device), hidden.shape[1])
        )

    def _classify(self, hidden: Tensor) -> Tensor:
        # Half precision would round the logits by more than the objective's small differences.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.output(self.norm(hidden.to(self.norm.weight.dtype))).log_softmax(-1)

    def _check_features(self, features: Tensor) -> None:
        if features.dim() != 3 or features.shape[2] != self.num_features:
            raise InputError(
                f"features must have the shape (batch, frames, {self.num_features}), "
                f"not {tuple(features.shape)}"
            )


def _check_lengths(lengths: Tensor, features: Tensor) -> None:
    batch, frames = features.shape[:2]
    if lengths.shape != (batch,):
        raise InputError(f"lengths must have the shape ({batch},), not {tuple(lengths.shape)}")
    for length in lengths.tolist():
        if not 0 <= length <= frames:
            raise InputError(f"a length is {length}, but the features have {frames} frames")
