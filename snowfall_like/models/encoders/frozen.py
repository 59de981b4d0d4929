"""The states of an encoder's frozen part, computed once for each utterance and kept on disk.

Every frozen state is rounded to half precision before the next layer reads it, and an utterance is
run alone. So a state depends only on the audio and on the weights below it, which is what its file
is named by. Results are the same with a full cache, a partial one and none.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.models.encoders.layered import LayeredEncoder

FORMAT_VERSION = 1
_LARGEST = torch.finfo(torch.float16).max


class StateCache:
    """`folder`/STATE-WEIGHTS/AU/DIO.safetensors. The frozen weights must not change meanwhile."""

    def __init__(self, folder: Path, names: list[str], writes: bool) -> None:
        self.folder, self._names, self._writes = folder, names, writes

    def read(self, number: int, key: str) -> Tensor | None:
        with suppress(InputError, KeyError):  # a damaged file is made again
            return torch.from_numpy(read_arrays(self._path(number, key), FORMAT_VERSION)["state"])
        return None

    def write(self, number: int, key: str, state: Tensor) -> None:
        if not self._writes:
            return
        try:
            write_arrays(self._path(number, key), {"state": state.cpu().numpy()}, FORMAT_VERSION)
        except OSError as error:
            message = f"cannot hold the frozen layers' output ({error})"
            remedy = "make room, or set data.cache_encoder=false (cache_encoder=false to decode)"
            raise InputError(f"{message}; {remedy}", self.folder) from None

    def _path(self, number: int, key: str) -> Path:
        return self.folder / self._names[number] / key[:2] / f"{key[2:]}.safetensors"


def state_names(encoder: LayeredEncoder, last: int, architecture: str) -> list[str]:
    """For each state up to `last`, its number and a digest of all that leads to it."""
    digest, names = hashlib.sha1(architecture.encode(), usedforsecurity=False), []
    for number in range(last + 1):
        for module in encoder.part(number):
            for tensor in module.state_dict().values():
                digest.update(tensor.cpu().contiguous().numpy().data)
        names.append(f"{number}-{digest.hexdigest()[:16]}")
    return names


@torch.no_grad()
def frozen_states(
    encoder: LayeredEncoder, frames: Tensor, wanted: Collection[int], cache: StateCache | None
) -> dict[int, Tensor]:
    """The `wanted` states of one utterance's (T, dim), each (S, width) in half precision."""
    device, key, states = next(encoder.parameters()).device, "", {}
    if cache:
        content = frames.cpu().contiguous().numpy().data
        key = hashlib.sha1(content, usedforsecurity=False).hexdigest()
    reached, hidden = -1, frames
    for goal in sorted(wanted):
        # Go on from the highest state at hand, which another run may have left.
        for number in range(goal, reached, -1):
            if cache and (found := cache.read(number, key)) is not None:
                reached, hidden = number, found
                break
        hidden = to_device(hidden, device)
        for number in range(reached + 1, goal + 1):
            hidden = _next_state(encoder, number, hidden)
        if cache and reached < goal:
            cache.write(goal, key, hidden)
        reached, states[goal] = goal, hidden
    return states


def _next_state(encoder: LayeredEncoder, number: int, below: Tensor) -> Tensor:
    with torch.autocast(below.device.type, enabled=False):
        if number == 0:
            with _without_onednn():
                hidden = encoder.stem(below)
        else:
            pieces = below.float().split(encoder.piece or len(below))
            hidden = torch.cat([encoder.layer(number, each[None], None)[0] for each in pieces])
    return hidden.clamp(-_LARGEST, _LARGEST).half()


@contextmanager
def _without_onednn() -> Iterator[None]:
    """oneDNN keeps a convolution's code for each length that it meets.

    Those small blocks pin the stem's large, freed ones in the heap, which then grows by tens of
    megabytes an utterance. torch's own convolutions are as fast here.
    """
    settings: Any = torch.backends.mkldnn
    enabled, settings.enabled = settings.enabled, False
    try:
        yield
    finally:
        settings.enabled = enabled
