"""The Triton kernels against the CPU's: on a GPU if there is one, else in Triton's interpreter."""

import os

import numpy as np
import pytest
import torch

from snowfall_like import GraphCompiler, Lexicon, LossConfig, MmiMbrLoss
from snowfall_like.engines import agreement
from snowfall_like.engines import gpu as triton_engine
from snowfall_like.engines import intersect as engine
from snowfall_like.engines.agreement import TOLERANCE, bigram_problem, graph_problem
from snowfall_like.engines.gpu import gpu_paths
from snowfall_like.engines.paths import Beams
from snowfall_like.graphs.graph import Graph
from tests.pretend_device import PretendDevice

pytest.importorskip("triton", "3.4")
from snowfall_like.kernels.gpu import bigram, layout, sweep

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # tests/conftest.py sets it
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
pytestmark = [] if INTERPRETED else [pytest.mark.gpu]
# The interpreter is slow. More frames make the long utterances long.
FRAMES = int(os.environ.get("SNOWFALL_LIKE_TEST_FRAMES", 8))
CLOSE = dict(atol=TOLERANCE, rtol=TOLERANCE)
HARD = agreement.hard_problems(FRAMES, tokens=12)


@pytest.fixture(autouse=True)
def quicker_interpreter(monkeypatch):
    """It patches the whole language again at each call of a helper, which is most of its time."""
    from triton.runtime.interpreter import InterpretedFunction

    call, patched = InterpretedFunction.__call__, set()

    def call_once_patched(self, *args, **kwargs):
        if self.fn.__module__ in patched:
            return self.rewrite()(*args, **kwargs)
        patched.add(self.fn.__module__)
        return call(self, *args, **kwargs)

    monkeypatch.setattr(InterpretedFunction, "__call__", call_once_patched)


def error(problem):
    inputs = torch.tensor(problem.scores), *problem[1:3], torch.tensor(problem.weights)
    assert agreement.CpuPaths(*inputs).totals.isfinite().any()
    return agreement.largest_error(gpu_paths, DEVICE, problem)


@pytest.mark.parametrize("name", HARD)
def test_where_float32_could_fail(name):
    assert error(HARD[name]) < TOLERANCE


def test_states_of_every_degree():
    problem = graph_problem([2, 1], 20, 700)
    degrees = np.bincount(problem.graphs[0].destinations)
    assert degrees.max() > 256 and ((degrees > 8) & (degrees < 256)).any() and degrees.min() <= 8
    assert error(problem) < TOLERANCE


def test_a_shared_graph_spread_over_programs_and_swept_in_stretches(monkeypatch):
    monkeypatch.setattr(layout, "_ROUNDS_A_LAUNCH", 0)
    monkeypatch.setattr(sweep, "_TRELLIS_BYTES", 0)
    assert error(graph_problem([4, 1, 3, 4, 2], 10, 40, shared=True)) < TOLERANCE


def test_a_bigram_spread_over_programs(monkeypatch):
    monkeypatch.setattr(bigram, "_TOKENS_A_PROGRAM", 0)
    scores, lengths, graph, weights, *_ = bigram_problem([3, 1], 70)
    found = [
        each(torch.tensor(scores, device=device), lengths, graph, torch.tensor(weights).to(device))
        for each, device in ((gpu_paths, DEVICE), (agreement.CpuPaths, "cpu"))
    ]
    torch.testing.assert_close(*((p.totals.cpu(), p.occupancy().cpu()) for p in found), **CLOSE)


def two_ways(frames):
    """A path that reads column 0 and cannot end, and one that reads column 1 and can."""
    arcs = np.array([(0, 1, 0), (1, 1, 0), (0, 2, 1), (2, 2, 1)]).T
    graph = Graph.from_arcs(*arcs, np.zeros(4), np.array([-np.inf, -np.inf, 0.0]))
    return torch.tensor([[0.0, -200.0]] * frames, device=DEVICE)[None], [frames], graph


def test_a_state_far_under_float32s_range_can_still_win():
    paths = gpu_paths(*two_ways(3))
    assert paths.totals.item() == pytest.approx(-600)
    assert paths.occupancy()[0, :, 1].tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(("beam", "total"), [(20.0, -np.inf), (2000.0, -1400)])
def test_a_beam_drops_what_falls_behind(beam, total):
    paths = gpu_paths(*two_ways(7), None, Beams(beam, beam, 0, 100))
    assert paths.totals.item() == pytest.approx(total)


def test_the_self_check_names_wrong_results_and_failures(monkeypatch):
    monkeypatch.setattr(agreement, "small_problems", lambda: {"it": graph_problem([1], 3, 9)})
    check, widen = triton_engine.self_check.__wrapped__, sweep._widen
    assert check(DEVICE) is None
    monkeypatch.setattr(sweep, "_widen", lambda logs: widen(1.01 * logs))
    assert "differ from the CPU's" in check(DEVICE)
    monkeypatch.setattr(sweep, "_widen", None)
    assert "failed on it, with TypeError" in check(DEVICE)


@pytest.mark.parametrize(
    "settings",
    [{}, dict(risk="smbr", boost=0.3, pruned_bigram=True)],
    ids=["posterior", "pruned bigram"],
)
def test_the_whole_loss_on_the_device_reads_nothing_back(settings, monkeypatch):
    lexicon = Lexicon.from_entries([("A", ["a"]), ("AB", ["a", "b"]), ("AB", ["b"]), ("C", ["c"])])
    compiler, texts = GraphCompiler(lexicon, ["AB A", "A"]), ["C AB", "A A A", "A"]
    config = LossConfig(search_beam=1e3, output_beam=1e3, **settings)
    noise = torch.randn(3, 4, len(lexicon.tokens), generator=torch.Generator().manual_seed(0))

    def results(scores, criterion):
        out = criterion(scores.requires_grad_(), torch.tensor([4, 2, 1]), texts)
        out.total.backward()
        return out.mmi, out.mbr, out.kept, scores.grad, criterion.bigram.logits.grad

    expected = results(noise.clone(), MmiMbrLoss(compiler, config))
    assert expected[2].tolist() == [True, False, True]
    if not INTERPRETED:
        found = [t.cpu() for t in results(noise.cuda(), MmiMbrLoss(compiler, config).cuda())]
    else:
        monkeypatch.setattr(engine, "_on_gpu", lambda *_: "triton")
        with PretendDevice() as gpu:
            inputs = noise.to("cuda"), MmiMbrLoss(compiler, config).to("cuda")
            gpu.waits.clear()
            found = results(*inputs)
            assert gpu.launches > 0 and (gpu.reads, gpu.waits) == ([], [])
            found = [tensor.cpu() for tensor in found]
    torch.testing.assert_close(tuple(found), expected, **CLOSE)
