"""Low-rank updates (LoRA) of an encoder's linear layers, by peft."""

import re
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from snowfall_like.base.errors import InputError
from snowfall_like.models.encoders.layered import LayeredEncoder

_ADAPTER, _SCALE = "default", 2
_OF_POSITIONS = re.compile(r"relative_|_pos|pos_")  # such layers never see the audio


class LowRankUpdates:
    """Gives updates to the parts above `frozen`. Their own weights leave the `state_dict`."""

    def __init__(self, encoder: LayeredEncoder, frozen: int, rank: int) -> None:
        try:
            from peft import LoraConfig, inject_adapter_in_model
        except ImportError:
            command = "pip install 'snowfall-like[pretrained]'"
            raise InputError(f"model.encoder.rank needs peft; run `{command}`") from None
        network, parts = encoder.get_submodule("network"), encoder.parts_above(frozen)
        # A stem before layers stays as it is, so that no gradient has to pass its convolutions.
        learning = encoder.parts_above(max(frozen, 0)) if encoder.depth else parts
        inside = {module for part in learning for module in part.modules()}
        # WavLM's attention reads the weights of its layers, and does not call them.
        inside -= {m for a in inside if type(a).__name__ == "WavLMAttention" for m in a.modules()}
        names = [
            name
            for name, module in network.named_modules()
            if isinstance(module, nn.Linear) and module in inside and not _OF_POSITIONS.search(name)
        ]
        if not names:
            raise InputError("model.encoder.rank has no layer to update; set frozen to none")
        self._base = network.state_dict()
        own = {module for part in parts for module in part.modules()}
        config = LoraConfig(r=rank, lora_alpha=_SCALE * rank, target_modules=names)
        inject_adapter_in_model(config, network, _ADAPTER)
        for module in own:
            _take_out_of_state(module)
        self._layers: dict[str, Any] = {name: network.get_submodule(name) for name in names}
        for layer in self._layers.values():
            layer.cast_input_dtype_enabled = False  # autocast would only cast it back
        # Batch norms keep their statistics. Dropout has no weights, and stays on.
        encoder.keep_evaluating(
            module
            for module in network.modules()
            if any(True for _ in module.buffers())
            and not any(weight.requires_grad for weight in module.parameters())
        )

    @cached_property
    @torch.no_grad()
    def merged(self) -> dict[str, Tensor]:
        """The `state_dict` of the network without peft's layers, once training is over."""
        weights = dict(self._base)
        for name, layer in self._layers.items():
            weight = weights[f"{name}.weight"]
            # In place if the layer has a copy of its own, as a large model has no room for a third.
            weight = weight.clone() if weight.data_ptr() == layer.weight.data_ptr() else weight
            weights[f"{name}.weight"] = weight.add_(layer.get_delta_weight(_ADAPTER).cpu())
        return weights


def _take_out_of_state(module: nn.Module) -> None:
    """As buffers that are not persistent, tensors still follow the module to its device."""
    own = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
    for name, tensor in own:
        if tensor.is_floating_point():  # a batch norm insists on loading its counter
            delattr(module, name)
            module.register_buffer(name, tensor.detach(), persistent=False)
