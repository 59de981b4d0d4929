"""An optimiser chosen by name, together with its schedule."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.training.config import OptimizerConfig
from snowfall_like.training.muon import Muon, hidden_matrices
from snowfall_like.training.schedules import Schedule

_UNUSABLE = {
    "lbfgs": "it needs the same batch many times a step",
    "sparseadam": "it needs sparse gradients",
}
# Some optimisers keep Python numbers in their state. Stored, those have this after their name.
_NUMBER = "#"
_ENCODER_LR = 1e-4  # the rates that suit random weights would undo the pre-training


class Optimizer:
    def __init__(
        self,
        named_parameters: Iterable[tuple[str, nn.Parameter]],
        config: OptimizerConfig,
        undecayed: Iterable[nn.Parameter] = (),
        pretrained: Iterable[nn.Parameter] = (),
    ) -> None:
        """`pretrained` parameters follow the schedule at `encoder_lr`, and never get Muon."""
        self.config = config
        self.schedule = Schedule(config)
        self._names = {weight: name for name, weight in named_parameters if weight.requires_grad}
        self.parameters = list(self._names)
        if not self.parameters:
            raise InputError("every parameter is frozen, so there is nothing to train")
        exempt, slow = set(undecayed), set(pretrained)
        decayed = [w for w in self.parameters if w not in exempt and w not in slow]
        self._parts: list[torch.optim.Optimizer] = []
        name = config.name
        if name.lower() == "muon":
            name, hidden = "AdamW", hidden_matrices(decayed)
            if hidden:
                rates = config.lr, config.momentum, config.weight_decay
                self._parts.append(Muon(hidden, *rates, config.muon_iterations))
                taken = set(hidden)
                decayed = [weight for weight in decayed if weight not in taken]
        rest = [w for w in self.parameters if w in exempt and w not in slow]
        if decayed or rest:
            self._parts.append(_torch_optimizer(name, decayed, rest, config))
        self._shares = [1.0] * len(self._parts)  # of the schedule's rate
        if encoder := [weight for weight in self.parameters if weight in slow]:
            groups = [w for w in encoder if w not in exempt], [w for w in encoder if w in exempt]
            self._parts.append(_torch_optimizer(name, *groups, config))
            self._shares.append((config.encoder_lr or min(config.lr, _ENCODER_LR)) / config.lr)

    @property
    def lr(self) -> float:
        return self.schedule.rate

    def pre_step(self, step: int, progress: float = 0.0) -> float:
        """Set the learning rate, clear the gradients and return the teacher-forcing rate."""
        _, rate = self.schedule(step, progress)
        for part, share in zip(self._parts, self._shares, strict=True):
            for group in part.param_groups:
                group["lr"] = rate * share
        for weight in self.parameters:
            weight.grad = None
        start, end = self.config.teacher_forcing_start, self.config.teacher_forcing_end
        return max(end, start - (start - end) * step / self.config.teacher_forcing_steps)

    def step(self) -> None:
        for part in self._parts:
            part.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Moments and counters by parameter name. Settings are left out: the config gives them."""
        stored = {}
        for part in self._parts:
            for weight, state in part.state.items():
                for key, value in state.items():
                    name = f"{self._names[weight]}/{key}"  # type: ignore[index]
                    if isinstance(value, Tensor):
                        stored[name] = value
                    elif value is not None:
                        dtype = torch.float64 if isinstance(value, float) else torch.int64
                        stored[name + _NUMBER] = torch.tensor(value, dtype=dtype)
        return stored

    def load_state_dict(self, stored: Mapping[str, Tensor]) -> None:
        states: dict[str, dict[str, Any]] = {}
        for name, tensor in stored.items():
            owner, _, key = name.rpartition("/")
            value = tensor.item() if key.endswith(_NUMBER) else tensor.clone()
            states.setdefault(owner, {})[key.removesuffix(_NUMBER)] = value
        for part in self._parts:
            names = [self._names[p] for group in part.param_groups for p in group["params"]]
            state = {index: states[name] for index, name in enumerate(names) if name in states}
            if len(self._parts) > 1:
                # A tensor that has moved between Muon and AdamW since then starts afresh.
                is_muon = isinstance(part, Muon)
                state = {n: own for n, own in state.items() if ("momentum" in own) == is_muon}
            part.load_state_dict({**part.state_dict(), "state": state})

    def __str__(self) -> str:
        config, names = self.config, " + ".join(type(part).__name__ for part in self._parts)
        return (
            f"{names}, lr {config.lr:g}, eps {config.eps:g}, "
            f"weight decay {config.weight_decay:g}, schedule {config.schedule}"
        )


def _torch_optimizer(
    name: str, decayed: list[nn.Parameter], undecayed: list[nn.Parameter], config: OptimizerConfig
) -> torch.optim.Optimizer:
    if name.lower() in _UNUSABLE:
        raise InputError(
            f"optimizer.name cannot be {name}, as {_UNUSABLE[name.lower()]}; try AdamW"
        )
    base = torch.optim.Optimizer
    classes: dict[str, Any] = {
        key.lower(): kind
        for key, kind in vars(torch.optim).items()
        if isinstance(kind, type) and issubclass(kind, base) and kind is not base
    }
    if name.lower() not in classes:
        hint = suggest(name.lower(), {*classes, "muon"} - set(_UNUSABLE))
        raise InputError(f"optimizer.name cannot be {name!r}; {hint}")
    kind = classes[name.lower()]
    offered = {
        "lr": config.lr,
        "eps": config.eps,
        "betas": config.betas,
        "momentum": config.momentum,
        "weight_decay": config.weight_decay,
        # On a CPU, finishing one tensor while it is in cache beats sweeping all for each operation.
        "foreach": (decayed + undecayed)[0].is_cuda,
    }
    accepted = inspect.signature(kind).parameters
    if "fused" in accepted and torch.__version__ >= "2.4" and name.lower() in ("adam", "adamw"):
        offered |= {"fused": True, "foreach": False}
    options = {key: value for key, value in offered.items() if key in accepted}
    if "eps" in options and isinstance(accepted["eps"].default, tuple):  # Adafactor has two
        options["eps"] = (config.eps, *accepted["eps"].default[1:])
    groups: list[dict[str, Any]] = [{"params": decayed}, {"params": undecayed, "weight_decay": 0.0}]
    return kind([group for group in groups if group["params"]], **options)
