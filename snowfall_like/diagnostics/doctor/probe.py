"""Try the parts named as arguments, and report after each.

It is a program, because a mismatched k2 or a faulty kernel can abort the interpreter.
"""

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any


def _torch() -> dict[str, Any]:
    import torch

    cuda = torch.cuda
    devices = range(cuda.device_count() if cuda.is_available() else 0)
    return {
        "version": torch.__version__,
        "cuda": torch.version.cuda,
        "architectures": cuda.get_arch_list(),
        "gpus": [(cuda.get_device_name(n), cuda.get_device_capability(n)) for n in devices],
    }


def _numpy() -> str:
    import numpy
    import torch

    torch.from_numpy(numpy.ones(1)).numpy()
    return numpy.__version__


def _numba() -> str:
    import numba

    return numba.__version__


def _cuda() -> str:
    import torch

    float(torch.ones(2, 2, device="cuda").matmul(torch.ones(2, device="cuda")).sum())
    return f"{torch.version.cuda}, {torch.cuda.get_device_name()}"


def _kernels() -> str:
    import torch

    device = torch.device("cuda", torch.cuda.current_device())
    from snowfall_like.engines.gpu import self_check

    if reason := self_check(device):
        raise RuntimeError(reason)
    return "Triton's agree with the CPU's"


def _k2(device: str = "cpu") -> str:
    from snowfall_like.engines.k2.self_check import self_check

    return self_check(device)


CHECKS: dict[str, Callable[[], object]] = {
    "torch": _torch,
    "numpy": _numpy,
    "numba": _numba,
    "cuda": _cuda,
    "k2": _k2,
    "kernels": _kernels,
    "k2 on cuda": lambda: _k2("cuda"),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:]:
        try:
            result = [part, True, CHECKS[part]()]
        except Exception as error:
            result = [part, False, str(error).strip().partition("\n")[0] or repr(error)]
        print("\nprobe", json.dumps(result), flush=True)
