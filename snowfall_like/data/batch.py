"""The batch that the training loop and the decoders consume, and its supervisions' frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from snowfall_like.base.device import to_device


class Supervision(NamedTuple):
    """A transcribed stretch of a cut. `start` and `length` count feature frames."""

    id: str
    speaker: str
    text: str
    start: int
    length: int


class Batch:
    """Examples collated field by field.

    Arrays become tensors; tensors of one shape are stacked, and anything else stays a list. The
    loaders' fields are `features` (N, T, dim), `lengths` (N,), `cut_ids` and `supervisions`.
    """

    def __init__(
        self, examples: Sequence[Mapping[str, Any]], device_prep_keys: Iterable[str] | None = None
    ) -> None:
        keys = list(examples[0]) if examples else []
        if any(example.keys() != examples[0].keys() for example in examples):
            raise ValueError(f"every example must have the first one's keys, {keys}")
        fields = {key: _collate([example[key] for example in examples]) for key in keys}
        self._adopt(fields, device_prep_keys)

    @classmethod
    def from_fields(cls, **fields: Any) -> "Batch":
        """A batch of fields that are collated already. Nothing is copied."""
        batch = cls.__new__(cls)
        batch._adopt(fields, None)
        return batch

    def _adopt(self, fields: dict[str, Any], device_prep_keys: Iterable[str] | None) -> None:
        self._fields = fields
        if device_prep_keys is None:
            device_prep_keys = (key for key, value in fields.items() if _holds_tensors(value))
        self.device_prep_keys = list(device_prep_keys)

    @property
    def batchsize(self) -> int:
        return len(next(iter(self._fields.values()), ()))

    def __len__(self) -> int:
        return self.batchsize

    def __getitem__(self, key: str) -> Any:
        if key not in self._fields:
            raise KeyError(f"the batch has no field {key!r}, only {list(self._fields)}")
        return self._fields[key]

    def __getattr__(self, key: str) -> Any:
        # Through __dict__, because copy and pickle ask for attributes before _fields exists.
        fields = self.__dict__.get("_fields", {})
        if key not in fields:
            raise AttributeError(f"the batch has no field {key!r}, only {list(fields)}")
        return fields[key]

    def __setattr__(self, key: str, value: Any) -> None:
        fields = self.__dict__.get("_fields", {})
        (fields if key in fields else self.__dict__)[key] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields.values())

    def at_position(self, position: int) -> Any:
        return list(self._fields.values())[position]

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """`Tensor.to` on the fields in `device_prep_keys`, in place."""
        return self._apply(lambda tensor: tensor.to(*args, **kwargs))

    def pin_memory(self) -> "Batch":
        return self._apply(lambda tensor: tensor.pin_memory())

    def _apply(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        for key in self.device_prep_keys:
            value = self[key]
            if isinstance(value, torch.Tensor):
                self._fields[key] = change(value)
            else:
                self._fields[key] = [
                    change(item) if isinstance(item, torch.Tensor) else item for item in value
                ]
        return self


def _collate(values: list[Any]) -> Any:
    values = [_as_tensor(value) for value in values]
    if _holds_tensors(values) and len({value.shape for value in values}) == 1:
        return torch.stack(values)
    return values


def _as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        return torch.from_numpy(np.array(value, order="C"))
    return value


def _holds_tensors(field: Any) -> bool:
    return isinstance(field, torch.Tensor) or all(isinstance(item, torch.Tensor) for item in field)


def select_segments(
    log_probs: torch.Tensor,
    out_lengths: torch.Tensor,
    supervisions: Sequence[Sequence[Supervision]],
    subsampling: int,
) -> tuple[torch.Tensor, torch.Tensor, list[Supervision]]:
    """(N, T, V) and (N,) for cuts to (M, T', V), (M,) and the M supervisions, in the cuts' order.

    Starts and lengths are floor-divided by `subsampling` and kept within the cut's output. Frames
    past a segment's length are padding of no particular value.
    """
    rows, starts, lengths = [], [], []
    for row, (cut, available) in enumerate(zip(supervisions, out_lengths.tolist(), strict=True)):
        for supervision in cut:
            start = min(supervision.start // subsampling, available)
            rows.append(row)
            starts.append(start)
            lengths.append(min(supervision.length // subsampling, available - start))
    flat = [supervision for cut in supervisions for supervision in cut]
    if rows != list(range(len(supervisions))) or any(starts):
        device = log_probs.device
        cuts, frames = to_device(torch.tensor([rows, starts], dtype=torch.long), device)[..., None]
        frames = frames + torch.arange(max(lengths, default=0), device=device)
        log_probs = log_probs[cuts, frames.clamp(max=log_probs.shape[1] - 1)]
    return log_probs, out_lengths.new_tensor(lengths), flat
