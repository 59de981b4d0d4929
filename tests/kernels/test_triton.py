"""The Triton kernels against the CPU kernels: in Triton's interpreter, compiled, and on a GPU.

Triton chooses between interpreting and compiling at import, so each check is its own process.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from snowfall_like import GraphCompiler, Lexicon, LossConfig, MmiMbrLoss

needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")
CASES = [
    ("standard", 2.0, dict()),
    ("modified", 2.0, dict(competitors="bigram", tolerance=1)),
    ("standard", 1e4, dict(risk="smbr", boost=0.3)),
    ("standard", 2.0, dict(competitors="bigram", labels="tokens", pruned_bigram=True)),
]


def compare(device, engine, topology, spread, settings, tolerance=1e-8):
    # Over 64 nodes and over 16 tokens, so that both loops of the kernels take several blocks.
    letters = "abcdefghijklmnopqr"
    entries = [("A", "a"), ("AB", "ab"), ("AB", "b"), ("BB", "bb"), ("ALL", letters)]
    entries += [("MANY", letters[k : k + 2]) for k in range(17)]
    lexicon = Lexicon.from_entries((word, list(tokens)) for word, tokens in entries)
    texts, lengths = ["AB BB", "MANY A MANY", "ALL", ""], torch.tensor([6, 7, 4, 2])
    compiler = GraphCompiler(lexicon, texts, topology)
    torch.manual_seed(0)
    x = spread * torch.randn(4, 7, len(lexicon.tokens), dtype=torch.float64)
    config = LossConfig(lattice_beam=1e3, search_beam=1e3, output_beam=1e3, **settings)
    results = []
    for where, name in (("cpu", "fused"), (device, engine)):
        criterion = (
            MmiMbrLoss(compiler, config, "fused" if name == "interpreter" else name)
            .double()
            .to(where)
        )
        if name == "interpreter":
            from snowfall_like.objectives.triton_engine import TritonEngine

            criterion._engine = lambda scores: TritonEngine(compiler._graphs, config)
        scores = x.to(where).clone().requires_grad_()
        out = criterion(scores, lengths.to(where), texts)
        out.total.backward()
        assert out.dropped_indices == (2,)
        assert out.total.device == scores.grad.device == scores.device
        results.append(
            [t.cpu() for t in (out.mmi, out.mbr, scores.grad, criterion.bigram.logits.grad)]
        )
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def compile_for(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from snowfall_like.kernels import triton_kernels, triton_sweep

    kinds = dict.fromkeys(["tokens", "sources", "targets", "planes"], "*i32") | {"lengths": "*i64"}
    kinds |= dict.fromkeys(
        ["frames", "size", "nodes", "width", "graph_stride", "stay_label"], "i32"
    )
    for kernel in (triton_kernels.forward_kernel, triton_kernels.backward_kernel):
        for flag, arcs in (
            (False, triton_sweep.WIDE_ARC_BLOCK),
            (True, triton_sweep.NARROW_ARC_BLOCK),
        ):
            options = dict(WITH_COST=flag, WITH_ARCS=flag, NODES=triton_sweep.NODE_BLOCK, ARCS=arcs)
            constants = {name: options[name] for name in kernel.arg_names if name in options}
            signature = {
                name: "constexpr" if name in options else kinds.get(name, "*fp64")
                for name in kernel.arg_names
            }
            source = triton.compiler.ASTSource(kernel, signature, constants)
            compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
            assert f"sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]


def in_own_process(call, **environment):
    code = f"from tests.kernels.test_triton import *; {call}"
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=root,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@needs_triton
def test_interpreted_kernels_equal_the_cpu_kernels():
    in_own_process("[compare('cpu', 'interpreter', *case) for case in CASES]", TRITON_INTERPRET="1")


@needs_triton
def test_kernels_compile_for_sm_80_and_sm_90(tmp_path):
    in_own_process(
        "compile_for(80); compile_for(90)", TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path)
    )


@pytest.mark.gpu
@needs_triton
@pytest.mark.parametrize("case", CASES)
def test_kernels_on_a_gpu_equal_the_cpu_kernels(case):
    compare("cuda", "fused", *case)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case in CASES if case[1] < 10])
def test_k2_engine_on_a_gpu_equals_the_cpu_kernels(case, k2):
    compare("cuda", "k2", *case, tolerance=1e-4)
