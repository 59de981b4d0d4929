"""An acoustic model that is a pretrained encoder and a head. docs/pretrained.md has the options."""

import json
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.device import has_bfloat16, to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import NonNegativeInt, PositiveInt, Settings
from snowfall_like.data.front_end import FrontEnd
from snowfall_like.models.acoustic_model import Dropout
from snowfall_like.models.encoders import sources
from snowfall_like.models.encoders.fixed import fix_products
from snowfall_like.models.encoders.frozen import StateCache, frozen_states, state_names
from snowfall_like.models.encoders.kept_scores import KeptScores
from snowfall_like.models.encoders.layered import Masks, kept_places
from snowfall_like.models.encoders.low_rank import LowRankUpdates
from snowfall_like.models.interface import Model
from snowfall_like.models.normalisation import MIN_DEVIATION
from snowfall_like.models.streaming import padding_mask

LARGE_ENCODER = 20_000_000  # parameters. A smaller one would lose precision and gain little time
_NETWORK = "encoder.network."


@dataclass(frozen=True)
class PretrainedOptions(Settings):
    name: str | None = None
    architecture: dict[str, Any] | None = None  # read from `name`, and stored with the model
    layers: tuple[NonNegativeInt, ...] | Literal["last", "alternate", "all"] = "last"
    frozen: int | Literal["all", "none"] = 0  # below 0, all but that many layers
    rank: PositiveInt | None = None  # of updates that learn in place of the weights above `frozen`
    dropout: Dropout | None = None
    time_mask_share: Dropout = 0.0
    time_mask_frames: PositiveInt = 5
    channel_mask_share: Dropout = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.name and not {"family", "config"} <= set(self.architecture or ()):
            raise InputError("name is missing; give a hub name or a folder, or use --init")
        if not self.layers:
            raise InputError("layers is empty; list some, or write last or all")

    @property
    def masks(self) -> Masks:
        return Masks(self.time_mask_share, self.time_mask_frames, self.channel_mask_share)

    def states(self, depth: int) -> tuple[list[int], int]:
        """The states that the head reads, and the last frozen one or -1."""
        steps = {"last": depth + 1, "alternate": 2, "all": 1}
        named = isinstance(self.layers, str)
        chosen: Any = range(depth, -1, -steps[str(self.layers)]) if named else self.layers
        layers = sorted(set(chosen))
        if isinstance(self.frozen, str):
            frozen = layers[-1] if self.frozen == "all" else -1
        else:
            frozen = self.frozen if self.frozen >= 0 else max(layers[-1] + self.frozen, 0)
        for key, value in ("layers", layers[-1]), ("frozen", frozen):
            if value > depth:
                limit = f"this encoder has {depth} layers after its stem, which is 0"
                raise InputError(f"model.encoder.{key} cannot be {value}, as {limit}")
        return layers, min(frozen, layers[-1])


def _in_full_precision(norm: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """A GPU's autocast does this for a norm. A CPU's passes bfloat16 on, which torch 1 refuses."""
    return inputs[0].float()


def _with_contiguous_gradient(activation: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
    """On a CPU, torch 1's GELU passes back wrong values for a gradient that is transposed."""
    if output.requires_grad:
        output.register_hook(Tensor.contiguous)


class LinearHead(Model):
    subsampling = 1

    def __init__(self, width: int, num_tokens: int) -> None:
        super().__init__()
        self.output = nn.Linear(width, num_tokens)

    def forward(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(hidden.device.type, enabled=False):
            return self.output(hidden.float()).log_softmax(-1), lengths


class ModelWithEncoder(Model):
    """The head reads a learned weighted sum of the chosen states, each standardised.

    The inputs may be on the host, whatever the model's device.
    """

    causal = False
    mean: Tensor
    std: Tensor

    def __init__(
        self, options: PretrainedOptions, make_head: Callable[[FrontEnd, int], Model]
    ) -> None:
        super().__init__()
        architecture = options.architecture or sources.describe(str(options.name))
        self.options = replace(options, architecture=architecture)
        self.encoder = encoder = sources.build_encoder(architecture, options.dropout)
        self.layers, self.frozen = options.states(encoder.depth)
        encoder.truncate(self.layers[-1])
        encoder.freeze(self.frozen)
        self._norm_hooks = []
        for module in encoder.modules():
            if isinstance(module, nn.LayerNorm | nn.GroupNorm | nn.BatchNorm1d):
                self._norm_hooks.append(module.register_forward_pre_hook(_in_full_precision))
            elif "GELU" in type(module).__name__ and torch.__version__ < "2":
                module.register_forward_hook(_with_contiguous_gradient)
        self.register_buffer("mean", torch.zeros(len(self.layers), encoder.width))
        self.register_buffer("std", torch.ones(len(self.layers), encoder.width))
        self.layer_weights = nn.Parameter(torch.zeros(len(self.layers)), len(self.layers) > 1)
        self.front_end = encoder.front_end
        self.head = make_head(self.front_end, encoder.width)
        self.subsampling = encoder.stride * self.head.subsampling
        self.rounds_up = encoder.rounds_up and self.head.subsampling == 1
        self.cache: StateCache | None = None
        self._kept: KeptScores | None = None
        self._updates: LowRankUpdates | None = None
        self._autocast: Callable[[], AbstractContextManager] = nullcontext

    @property
    def cached_states(self) -> list[int]:
        """The frozen states that the head or the first trained layer reads."""
        return sorted({min(number, self.frozen) for number in self.layers} - {-1})

    def open_cache(self, folder: Path, writes: bool) -> StateCache | None:
        """One to set as `cache`, once the weights are in place. None if nothing is frozen."""
        used = self.cached_states
        return StateCache(folder, self._state_names, used, writes) if used else None

    def keep_scores(self, folder: Path) -> None:
        """From now on only decode, and run the layers above `frozen` once for each utterance."""
        if self.frozen < self.encoder.depth:
            parts = self.options, self.head, self.mean.device.type
            self._kept = KeptScores(folder, self, repr(parts))

    @cached_property
    def _state_names(self) -> list[str]:
        architecture = json.dumps(self.options.architecture, sort_keys=True)
        return state_names(self.encoder, self.frozen, architecture)

    def load_pretrained(self) -> None:
        if not self.options.name:
            raise InputError("model.encoder.name is missing; give a hub name or a folder")
        sources.load_pretrained(self.encoder, self.options.name)

    def add_updates(self, rank: int, precision: torch.dtype) -> None:
        """Train low-rank updates of the present weights, under autocast in `precision`."""
        self._updates = LowRankUpdates(self.encoder, self.frozen, rank)
        self._fix(precision)

    def merged_weights(self) -> dict[str, Tensor]:
        """The `state_dict` of the model without updates that gives the same scores."""
        if self._updates is None:
            return self.state_dict()
        own = {k: v for k, v in self.state_dict().items() if not k.startswith(_NETWORK)}
        return own | {_NETWORK + name: value for name, value in self._updates.merged.items()}

    def speed_up(self) -> None:
        """From now on only decode, in bfloat16 if the encoder is large and the CPU has that."""
        parts, device = self.encoder.parts_above(self.frozen), self.mean.device
        size = sum(weight.numel() for part in parts for weight in part.parameters())
        if size >= LARGE_ENCODER and device.type == "cpu":
            self.requires_grad_(False)
            is_mixed = has_bfloat16(device)
            self._fix(torch.bfloat16 if is_mixed else torch.float32)
            self._autocast = partial(torch.autocast, "cpu", torch.bfloat16, is_mixed)

    def _fix(self, precision: torch.dtype) -> None:
        fix_products(self.encoder.parts_above(self.frozen), precision)
        # The casts around the norms would take a tenth of the time.
        for hook in self._norm_hooks if torch.__version__ >= "2.1" else ():
            hook.remove()

    @torch.no_grad()
    def standardise(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Take each state's mean and deviation from these inputs and lengths.

        A few channels of a transformer are hundreds of times as large as the rest, and one layer
        many times the next.
        """
        training, parts = self.training, []
        self.eval()
        for inputs, lengths in batches:
            states, lengths = self._states(inputs, lengths)
            real = ~padding_mask(lengths, states[0].size(1))
            parts.append(torch.stack([state[real] for state in states]))
        frames = torch.cat(parts, dim=1)
        self.mean.copy_(frames.mean(1))
        self.std.copy_(frames.std(1, unbiased=False).clamp(min=MIN_DEVIATION))
        self.train(training)

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self._kept:
            return self._kept.scores(self._scores, inputs, lengths)
        return self._scores(inputs, lengths)

    def _scores(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with self._autocast():
            states, counts = self._states(inputs, lengths.cpu())
        log_probs, counts = self.classify(states, counts)
        return log_probs, counts.to(lengths.device)

    def classify(self, states: list[Tensor], counts: Tensor) -> tuple[Tensor, Tensor]:
        """The head's output for the chosen states, each (N, S, width)."""
        scales = self.layer_weights.softmax(0)[:, None] / self.std
        mixed = -(scales * self.mean).sum(0)
        for state, scale in zip(states, scales, strict=True):
            mixed = torch.addcmul(mixed, state.float(), scale)
        if self.frozen == self.encoder.depth:
            mixed = self._masked(mixed)
        return self.head(mixed, counts)

    def _states(self, inputs: Tensor, lengths: Tensor) -> tuple[list[Tensor], Tensor]:
        """Those that the head reads, each (N, S, width), and their lengths on the host."""
        encoder, device = self.encoder, self.mean.device
        utterances = [row[:length] for row, length in zip(inputs, lengths.tolist(), strict=True)]
        if self.frozen < 0:
            masks = self.options.masks if self.training else None
            alone = [{0: state} for state in encoder.stems(utterances, masks)]
        else:
            alone = [
                frozen_states(encoder, row, self.cached_states, self.cache) for row in utterances
            ]
        states = {n: pad_sequence([own[n] for own in alone], True).float() for n in alone[0]}
        first = max(states)
        counts = torch.tensor([len(own[first]) for own in alone])
        if first < encoder.depth:
            hidden = self._masked(states[first])
            states |= encoder.states_above(first, hidden, to_device(counts, device))
        whole = torch.div(lengths, encoder.stride, rounding_mode="floor")
        counts = torch.minimum(counts, whole + (whole > 0) * encoder.rounds_up)
        return [encoder.read(number, states[number]) for number in self.layers], counts

    def _masked(self, hidden: Tensor) -> Tensor:
        """In training, spans of frames and an utterance's channels are zeroed."""
        options, (count, size, width) = self.options, hidden.shape
        if self.training and options.time_mask_share:
            kept = kept_places(count, size, options.time_mask_share, options.time_mask_frames)
            hidden = hidden * to_device(kept[:, :, None], hidden.device)
        if self.training and options.channel_mask_share:
            kept = functional.dropout(torch.ones(count, 1, width), options.channel_mask_share)
            hidden = hidden * to_device(kept, hidden.device)
        return hidden
