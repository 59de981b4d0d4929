"""The states of an encoder's frozen part, computed once for each utterance and kept on disk.

Every frozen state is rounded to half precision before the next layer reads it, and an utterance is
run alone. So a state depends only on the audio and on the weights below it, which is what its file
is named by. Results are the same with a full cache, a partial one and none.
"""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.base.user_cache import count_that_fit, newest_first, size_in_bytes
from snowfall_like.models.encoders.layered import LayeredEncoder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_STATE_NAME = re.compile(r"\d+-[0-9a-f]{16}")
_MOST_FREE_SHARE = 0.5  # of the disk's room, for the states of the model in use
_LARGEST = torch.finfo(torch.float16).max


class StateCache:
    """`folder`/STATE-WEIGHTS/AU/DIO.safetensors. The frozen weights must not change meanwhile."""

    def __init__(self, folder: Path, names: list[str], used: list[int], writes: bool) -> None:
        """`names` are those of `state_names`, and `used` numbers the states that are kept."""
        self.folder, self._names, self._writes = folder, names, writes
        self.filling_seconds = 0.0  # spent on the states that it has taken in
        self._states = tuple(folder / names[number] for number in used)
        for state in self._states:
            with suppress(OSError):
                os.utime(state)  # the least recently used states are the first to go

    def read(self, number: int, key: str) -> Tensor | None:
        with suppress(InputError, KeyError):  # a damaged file is made again
            return torch.from_numpy(read_arrays(self._path(number, key), FORMAT_VERSION)["state"])
        return None

    def write(self, number: int, key: str, state: Tensor, since: float) -> None:
        """`since` is when its computing began, by `time.monotonic`."""
        if not self._writes:
            return
        room, array = _room(self._states), state.cpu().numpy()
        try:
            if room.take(array.nbytes):
                write_arrays(self._path(number, key), {"state": array}, FORMAT_VERSION)
                self.filling_seconds += time.monotonic() - since
        except OSError as error:
            room.close(str(error))

    def _path(self, number: int, key: str) -> Path:
        return self.folder / self._names[number] / key[:2] / f"{key[2:]}.safetensors"


class _Room:
    """The bytes that one model's `states` may still take: up to half of the disk's room.

    Other models' states in their folder are first cut down to the limit of any cache.
    """

    def __init__(self, states: tuple[Path, ...]) -> None:
        self._states, self._is_open = states, True
        self._left: float | None = None

    def take(self, size: int) -> bool:
        if self._is_open:
            self._left = (self._clear() if self._left is None else self._left) - size
            if self._left < 0:
                self.close("it has half of the disk's room")
        return self._is_open

    def close(self, reason: str) -> None:
        self._is_open = False
        message = "%s takes no more (%s), so the frozen layers run again for the other utterances"
        logger.warning(message, self._states[0].parent, reason)

    def _clear(self) -> float:
        folder = self._states[0].parent
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another rank is doing the same
            found = (path for path in folder.iterdir() if _STATE_NAME.fullmatch(path.name))
            others = newest_first(path for path in found if path not in self._states)
            for path in others[count_that_fit(others) :]:
                shutil.rmtree(path, ignore_errors=True)
        own = sum(map(size_in_bytes, self._states))
        room = _MOST_FREE_SHARE * (own + shutil.disk_usage(folder).free) - own
        return room / int(os.environ.get("WORLD_SIZE", "1"))


# Once a process, or two runs on one set would keep deleting each other's states.
_room = lru_cache(maxsize=None)(_Room)


def key_of(frames: Tensor) -> str:
    return hashlib.sha1(frames.cpu().contiguous().numpy().data, usedforsecurity=False).hexdigest()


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
    device, key, states = next(encoder.parameters()).device, key_of(frames) if cache else "", {}
    reached, hidden = -1, frames
    for goal in sorted(wanted):
        # Go on from the highest state at hand, which another run may have left.
        for number in range(goal, reached, -1):
            if cache and (found := cache.read(number, key)) is not None:
                reached, hidden = number, found
                break
        hidden, since = to_device(hidden, device), time.monotonic()
        for number in range(reached + 1, goal + 1):
            hidden = _next_state(encoder, number, hidden)
        if cache and reached < goal:
            cache.write(goal, key, hidden, since)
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
