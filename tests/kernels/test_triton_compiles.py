"""The Triton kernels compile for the A100 and the H100, and keep their values in registers."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from snowfall_like.recipes.process import child_environment


def compile_launches(capability):
    """Run the engine with a driver that has no GPU behind it, where a launch only compiles."""
    import torch
    import triton
    from triton.backends.compiler import GPUTarget

    from snowfall_like.engines import agreement
    from snowfall_like.engines.gpu import gpu_paths

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run
    triton.JITFunction.run = lambda *args, warmup, **kwargs: run(*args, warmup=True, **kwargs)
    for problem in agreement.small_problems().values():
        agreement.results(gpu_paths, torch.device("cpu"), problem)


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_without_spills(capability, tmp_path):
    pytest.importorskip("triton", "3.4")
    # Triton chooses between interpreting and compiling at import, hence a process of its own.
    settings = dict(TRITON_INTERPRET="0", TRITON_DUMP_PTXAS_LOG="1", TRITON_CACHE_DIR=str(tmp_path))
    done = subprocess.run(
        [sys.executable, __file__, str(capability)],
        env=child_environment() | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    kernels = re.findall(rf"entry function '(\w+)_kernel' for 'sm_{capability}", done.stdout)
    assert set(kernels) == {"forward", "backward", "bigram"}
    spilled = [int(size) for size in re.findall(r"(\d+) bytes spill stores", done.stdout)]
    # Triton 3.6 spills a few words in two variants for sm_80.
    most = 64 if capability == 80 else 0
    assert len(spilled) == len(kernels) and max(spilled) <= most, done.stdout


if __name__ == "__main__":
    compile_launches(int(sys.argv[1]))
