"""`Emulator`: Triton compiles for an H100, and the code is run here, on CPU tensors.

Triton's interpreter runs a program's threads as one, so it cannot show a race. This runs every
thread of the compiled PTX, and reports races, accesses out of bounds or misaligned, and barriers
that not all threads reach. It shows nothing about speed, ptxas or the driver.
"""

import ctypes
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.emulator.translation import translate

HERE = Path(__file__).parent
KINDS = "race of programs", "race of threads", "out of bounds", "misaligned", "divergence"
REPORT = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, ctypes.c_int)


class Fault(NamedTuple):
    kernel: str
    kind: str
    line: int  # of the kernel's source
    other_line: int


@contextmanager
def compiling_for(capability, on_launch):
    """A launch compiles its kernel with no GPU, and calls `on_launch(kernel, grid, arguments)`."""
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps its kernels by device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    compile_only = triton.JITFunction.run

    def run(function, *arguments, grid, warmup, **options):
        kernel = compile_only(function, *arguments, grid=grid, warmup=True, **options)
        types = zip(arguments, kernel.src.signature.values(), strict=False)
        on_launch(kernel, grid, [argument for argument, type in types if type != "constexpr"])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(triton.runtime.driver), "active", driver, raising=False)
        patch.setattr(triton.JITFunction, "run", run)
        yield


class Emulator:
    """`kernels` has each compiled variant that was launched, by its hash."""

    def __init__(self, folder):
        self._folder, self._built, self.kernels = folder, {}, {}
        self._machine = self._compile(HERE / "machine.cc", "-O2")

    @contextmanager
    def running(self, without_barriers_at=()):
        """Yields a count of the `Fault`s. Barriers may be left out, as (kernel's name, line)."""
        faults, new_empty = Counter(), torch.Tensor.new_empty

        def poisoned(*arguments, **options):
            tensor = new_empty(*arguments, **options)
            return tensor.fill_(torch.nan if tensor.is_floating_point() else 2**62)

        def on_launch(kernel, grid, arguments):
            lines = tuple(line for name, line in without_barriers_at if name == kernel.name)
            self._launch(kernel, lines, grid, arguments, faults)

        with compiling_for(90, on_launch), pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, "new_empty", poisoned)
            yield faults

    def _launch(self, kernel, without_barriers_at, grid, arguments, faults):
        def report(kind, *lines):
            faults[Fault(kernel.name, KINDS[kind], *lines)] += 1

        self.kernels[kernel.hash] = kernel
        library, registers = self._build(kernel, without_barriers_at)
        # Triton adds two pointers of its own, to scratch memory that these kernels do not use.
        parameters = np.array([*map(_bits, arguments), 0, 0], np.uint64)
        buffers = np.array(sorted(set(map(_buffer, filter(torch.is_tensor, arguments)))), np.uint64)
        self._machine.launch(
            library.kernel,
            registers,
            np.array([*grid, 1, 1], np.int32).ctypes,
            32 * kernel.metadata.num_warps,
            kernel.metadata.shared,
            parameters.ctypes,
            buffers.ctypes,
            len(buffers),
            len(self._built) + sum(grid),  # the schedule's seed
            REPORT(report),
        )

    def _build(self, kernel, without_barriers_at):
        if (key := (kernel.hash, without_barriers_at)) not in self._built:
            source, registers = translate(kernel.asm["ptx"], without_barriers_at)
            path = self._folder / f"{kernel.name}-{len(self._built)}.cc"
            path.write_text(source)
            self._built[key] = self._compile(path, "-O1", self._machine._name), registers
        return self._built[key]

    def _compile(self, source, *more):
        library = self._folder / f"{source.stem}.so"
        options = "-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", f"-I{HERE}"
        subprocess.run(["g++", *options, source, *more, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def _bits(argument):
    if torch.is_tensor(argument):
        return argument.data_ptr()
    if isinstance(argument, float):
        return int(np.float32(argument).view(np.uint32))
    return argument % 2**64


def _buffer(tensor):
    """Its first byte, how many it spans, and the size of an element."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (last + 1) * tensor.element_size(), tensor.element_size()
