"""What training, decoding and export ask of an acoustic model, and how any module comes to have it.

A model maps `(inputs, lengths)` to `(log_probs, lengths)`. The inputs are (N, T, dim) frames of its
`front_end`, on the model's device. The lengths may stay on the host, and then come back there, so
that nothing waits for the device. An output frame stands for `frame_seconds`, which is
`subsampling` input frames.
"""

import math
from typing import Any

from torch import Tensor, nn

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Fbank, FrontEnd

# A user's class may have its own way to store and load itself: extra state, hooks or overrides.
_SHARED = (
    *("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "training"),
    *("state_dict", "load_state_dict", "_load_from_state_dict", "_load_state_dict_post_hooks"),
)


class Model(nn.Module):
    """A `causal` one also has `right_context`, `zero_state` and `stream_step`."""

    front_end: FrontEnd = Fbank()
    subsampling: int
    rounds_up = False  # whether the input frames that are left over may get an output frame

    @property
    def frame_seconds(self) -> float:
        return self.subsampling * self.front_end.hop_seconds

    def most_frames(self, inputs: int) -> int:
        """The output frames that decoding takes for so many input frames."""
        whole, rest = divmod(inputs, self.subsampling)
        return whole + bool(self.rounds_up and whole and rest)


def as_model(module: nn.Module, front_end: FrontEnd | None = None) -> Model:
    """`module` as a `Model`. It reads `front_end` if it does not declare its own."""
    if isinstance(module, Model):
        return module
    return _UsersModel(module, declared_front_end(module) or front_end or Fbank())


def declared_front_end(model: object) -> FrontEnd | None:
    """Of a model or its class. Many a model has a layer of that name, which declares nothing."""
    declared = getattr(model, "front_end", None)
    return declared if isinstance(declared, FrontEnd) else None


class _UsersModel(Model):
    """Shares the module's tensors under their own names, and leaves its attributes alone."""

    def __init__(self, module: nn.Module, front_end: FrontEnd) -> None:
        super().__init__()
        vars(self).update({name: getattr(module, name) for name in _SHARED}, _module=module)
        vars(self).update(front_end=front_end, subsampling=_subsampling(module, front_end))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)

    def train(self, mode: bool = True) -> "_UsersModel":
        self._module.train(mode)
        self.training = mode
        return self

    def _apply(self, *arguments: Any, **options: Any) -> "_UsersModel":
        self._module._apply(*arguments, **options)
        return self

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if getattr(self._module, "host_lengths", False):
            return self._module(inputs, lengths.cpu())
        log_probs, out_lengths = self._module(inputs, to_device(lengths, inputs.device))
        return log_probs, out_lengths.to(lengths.device)


def _subsampling(module: nn.Module, front_end: FrontEnd) -> int:
    factor, seconds = getattr(module, "subsampling", None), getattr(module, "frame_seconds", None)
    if isinstance(factor, int) and factor >= 1:
        return factor
    hops = seconds / front_end.hop_seconds if isinstance(seconds, int | float) else math.nan
    if 0.5 < hops < math.inf and math.isclose(hops, round(hops)):
        return round(hops)
    raise InputError(
        f"{type(module).__name__} needs the attribute `frame_seconds`, a multiple of its front "
        f"end's hop of {front_end.hop_seconds:g} s, or `subsampling`, the input frames to an "
        f"output frame; they are {seconds!r} and {factor!r}"
    )
