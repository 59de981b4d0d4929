"""Read a file that `torch.save` wrote, without running anything that it names.

A pickle calls whatever it names, so here every name is looked up in a short table of our own
stand-ins, and tensors come out as numpy arrays. Both of torch's formats are read:

- zip (torch 1.6 and later): NAME/data.pkl, and each storage as NAME/data/KEY;
- legacy: five pickles in a row (magic number, protocol, system, the object, the storages' keys),
  then each storage as an 8-byte count and its elements.
"""

import argparse
import io
import math
import pickle
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# s3prl's optimisers keep their schedule, an object, among their settings.
_SCHEDULES = re.compile(r"(\w+\.)*(optimizers|optimization)\.(Warmup\w+Schedule|ConstantLR)")
_ELEMENTS = {
    "Double": "<f8",
    "Float": "<f4",
    "Half": "<f2",
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
}


@dataclass
class _Storage:
    element: str
    data: bytes = b""


@dataclass(frozen=True)
class StoredTensor:
    """A view of a storage, whose bytes are read after the object that uses them."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> np.ndarray:
        """Raises ValueError or TypeError if the view does not lie inside its storage."""
        element = np.dtype(self.storage.element)
        size = element.itemsize
        # Strides of 0 would let a few bytes claim terabytes.
        if math.prod(self.shape) * size > len(self.storage.data):
            raise ValueError("a tensor is larger than its storage")
        strides = [stride * size for stride in self.strides]
        return np.ndarray(
            self.shape, element, self.storage.data, self.offset * size, strides
        ).copy()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: StrPath, storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="utf-8")
        self._path, self._storages = path, storages

    def find_class(self, module: str, name: str) -> Any:
        # Made afresh each time, so that a pickle that sets attributes on one changes nothing.
        admitted: dict[str, Any] = {
            "collections.OrderedDict": OrderedDict,
            "builtins.set": set,
            "__builtin__.set": set,
            "argparse.Namespace": type("Namespace", (argparse.Namespace,), {}),
            "torch._utils._rebuild_tensor": lambda *view: StoredTensor(*view[:4]),
            "torch._utils._rebuild_tensor_v2": lambda *view: StoredTensor(*view[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            **{
                f"{home}.{kind}Storage": element
                for kind, element in _ELEMENTS.items()
                for home in ("torch", "torch.cuda")
            },
        }
        if _SCHEDULES.fullmatch(f"{module}.{name}"):
            return type(name, (), {})  # it takes the stored attributes, and does nothing
        if f"{module}.{name}" not in admitted:
            raise InputError(
                f"holds {module}.{name}, which is not a tensor, a container or argparse.Namespace. "
                "Nothing was run; ask for a checkpoint of weights and settings only",
                self._path,
            )
        return admitted[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> _Storage:
        kind, element, key, _device, _count, *view = pid
        if kind != "storage" or element not in _ELEMENTS.values() or any(view):
            raise InputError(
                f"holds a stored {kind!r} that is not a plain tensor's data. Nothing was run; "
                "ask for a checkpoint of weights and settings only",
                self._path,
            )
        return self._storages.setdefault(key, _Storage(element))


def read_torch_file(path: StrPath) -> Any:
    """The stored object, with a StoredTensor in place of each tensor."""
    try:
        with open(path, "rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
            file.seek(0)
            return _read_zip(file, path) if is_zip else _read_legacy(file, path)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError("no such file; check the path", path) from None
    except Exception as error:  # a damaged pickle can raise nearly any type
        message = f"is not a whole torch checkpoint ({error}); copy or download it again"
        raise InputError(message, path) from None


def _read_zip(file: IO[bytes], path: StrPath) -> Any:
    storages: dict[str, _Storage] = {}
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_DECOMPRESSED_BYTES:
            message = f"unpacks to over the limit of {limits.MAX_DECOMPRESSED_BYTES:,} bytes"
            raise InputError(f"{message}; ask for a checkpoint without the optimiser", path)
        top = archive.namelist()[0].partition("/")[0]
        content = _Unpickler(io.BytesIO(archive.read(f"{top}/data.pkl")), path, storages).load()
        for key, storage in storages.items():
            storage.data = archive.read(f"{top}/data/{key}")
    return content


def _read_legacy(file: IO[bytes], path: StrPath) -> Any:
    storages: dict[str, _Storage] = {}
    if _Unpickler(file, path, storages).load() != _LEGACY_MAGIC:
        raise ValueError("it does not begin as one")
    _protocol, _system, content, keys = (_Unpickler(file, path, storages).load() for _ in range(4))
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * np.dtype(storages[key].element).itemsize
        storages[key].data = file.read(size)
        if len(storages[key].data) < size:
            raise ValueError("it is cut short")
    return content
