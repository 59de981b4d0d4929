"""The Triton kernels against the CPU's: on the emulator, and on a GPU if there is one."""

import inspect
import re
import shutil
import subprocess
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from snowfall_like import GraphCompiler, Lexicon, LossConfig, MmiLoss, MmiMbrLoss
from snowfall_like.engines import agreement
from snowfall_like.engines import intersect as engine
from snowfall_like.engines.agreement import TOLERANCE, graph_problem, sparse_bigram_problem
from snowfall_like.engines.cpu import cpu_paths
from snowfall_like.engines.gpu import gpu_paths, self_check
from snowfall_like.engines.gpu_mmi import fused_mmi
from snowfall_like.engines.paths import Beams
from snowfall_like.graphs.graph import Graph
from snowfall_like.objectives import bigram as token_bigram
from tests.pretend_device import PretendDevice

pytest.importorskip("triton", "3.4")
from triton import knobs

from snowfall_like.kernels.gpu import bigram, chain, general, layout, sweep, two_way
from tests.emulator.launching import Emulator, compiling_for

CPU = torch.device("cpu")
CLOSE = dict(atol=TOLERANCE, rtol=TOLERANCE)
SMALL, HARD = agreement.small_problems(), agreement.hard_problems(frames=300)
# The general kernels are compiled for one utterance and for four at once.
VARIANTS = sorted(
    name
    for module in (bigram, chain, general, general)
    for name in vars(module)
    if name.endswith("_kernel")
)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("the emulator needs g++")
    return Emulator(tmp_path_factory.mktemp("emulator"))


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """On the emulator, a test also fails on a race, or if it needs a variant of its own."""
    if request.param == "cuda":
        yield torch.device("cuda")
        return
    emulator = request.getfixturevalue("emulator")
    with emulator.running() as faults:
        yield CPU
    assert not faults
    names = [kernel.name for kernel in emulator.kernels.values()]
    assert all(names.count(name) <= VARIANTS.count(name) for name in names)


def error(problem, device):
    inputs = torch.tensor(problem.scores), problem.lengths, problem.graphs
    assert cpu_paths(*inputs, torch.tensor(problem.weights)).totals.isfinite().any()
    return agreement.largest_error(gpu_paths, device, problem)


def test_the_self_check_passes(device):
    assert self_check.__wrapped__(device) is None


@pytest.mark.parametrize("name", HARD)
def test_hard_problems(name, device):
    assert error(HARD[name], device) < TOLERANCE


@pytest.mark.parametrize("capability", [80, 90])
def test_the_self_check_compiles_every_variant_and_none_spills(capability, tmp_path):
    kernels = {}
    with compiling_for(capability, lambda kernel, *_: kernels.update({kernel.hash: kernel})):
        for problem in SMALL.values():
            agreement.results(gpu_paths, CPU, problem)
    assert sorted(kernel.name for kernel in kernels.values()) == VARIANTS
    for kernel in kernels.values():
        (tmp_path / "code").write_bytes(kernel.asm["cubin"])
        command = knobs.nvidia.cuobjdump.path, "--dump-resource-usage", tmp_path / "code"
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert re.findall(r"STACK:(\d+)", usage) == ["0"], usage


@pytest.mark.parametrize(
    ("kernel", "number", "problem"),
    [
        (chain.chain_kernel, 0, agreement.sequence_problem([40], [20])),
        (bigram.bigram_kernel, 1, SMALL["a sparse bigram"]),
        (general.backward_kernel, 1, graph_problem([3], 20, 700)),
    ],
    ids=["chain", "bigram", "general"],
)
def test_the_emulator_catches_a_removed_barrier(emulator, kernel, number, problem):
    source, start = inspect.getsourcelines(kernel.fn)
    barriers = [line for line, text in enumerate(source, start) if "debug_barrier" in text]
    with emulator.running([(kernel.__name__, barriers[number])]) as faults:
        agreement.results(gpu_paths, CPU, problem)
    assert {(fault.kernel, fault.kind) for fault in faults} == {
        (kernel.__name__, "race of threads")
    }


def test_the_emulator_catches_a_read_past_the_end(emulator):
    problem = agreement.sequence_problem([3], [1])._replace(lengths=[4])
    with emulator.running() as faults:
        agreement.results(gpu_paths, CPU, problem)
    assert "out of bounds" in {fault.kind for fault in faults}


def test_the_small_graphs_have_states_of_every_degree():
    degrees = np.bincount(SMALL["a graph for each utterance"].graphs[0].destinations)
    assert degrees.max() > 256 and ((degrees > 8) & (degrees < 256)).any() and degrees.min() <= 8


def test_a_shared_graph_spread_over_programs_and_swept_in_stretches(device, monkeypatch):
    monkeypatch.setattr(layout, "_ROUNDS_A_LAUNCH", 0)
    monkeypatch.setattr(sweep, "how_many_fit", lambda *_: 1)
    assert error(graph_problem([4, 1, 3, 4, 2], 10, 40, shared=True), device) < TOLERANCE


@pytest.mark.parametrize("problem", [SMALL["transcripts"], sparse_bigram_problem([3, 1, 4], 9)])
def test_a_batch_that_does_not_fit_the_memory_is_swept_in_groups(problem, device, monkeypatch):
    monkeypatch.setattr(two_way, "how_many_fit", lambda *_: 2)
    assert error(problem, device) < TOLERANCE


def test_working_memory_is_half_of_what_the_card_has_free(monkeypatch):
    answers = {"mem_get_info": (7 * 2**30, 0), "memory_reserved": 2**32, "memory_allocated": 2**30}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, answer=answer: answer)
    wanted = (3, 2**30), (21, 2**30), (21, 2**40)
    assert [two_way.how_many_fit(*each, torch.device("cuda")) for each in wanted] == [3, 5, 1]


def test_mmi_takes_raw_scores_in_any_layout(device):
    """A masked column, NaN in the padding, and an utterance with a NaN, which gets no gradient."""
    numerators = agreement.sequence_problem([5, 3, 4], [2, 1, 1])
    denominator, lengths = sparse_bigram_problem([1], 6), numerators.lengths
    unused = min({0, 1, 2} - set(numerators.graphs.tokens.ravel() - 1))
    clean = torch.tensor(numerators.scores, dtype=torch.float32).transpose(0, 1).contiguous()
    clean[..., unused] = -1e9
    raw = clean.masked_fill(clean == -1e9, -torch.inf).to(device)
    raw[3:, 1] = raw[2, 2, 0] = torch.nan

    def mmi(paths, scores, count, combine):
        weights = torch.tensor(denominator.weights, device=scores.device)
        by_utterance = scores.requires_grad_().transpose(0, 1)
        both = (paths(by_utterance, lengths, p.graphs, weights) for p in (denominator, numerators))
        terms = combine(*both)
        return terms.detach().cpu(), torch.autograd.grad(terms[:count].sum(), scores)[0].cpu()

    terms, gradient = mmi(gpu_paths, raw, 3, lambda a, b: fused_mmi(a, 0.7, b))
    expected = mmi(cpu_paths, clean, 2, lambda a, b: 0.7 * a.totals - b.totals)
    torch.testing.assert_close((terms[:2], gradient), (expected[0][:2], expected[1]), **CLOSE)
    assert terms[:2].isfinite().all() and terms[2].isnan()


def two_ways(frames, device):
    """A path that reads column 0 and cannot end, and one that reads column 1 and can."""
    arcs = np.array([(0, 1, 0), (1, 1, 0), (0, 2, 1), (2, 2, 1)]).T
    graph = Graph.from_arcs(*arcs, np.zeros(4), np.array([-np.inf, -np.inf, 0.0]))
    return torch.tensor([[0.0, -200.0]] * frames, device=device)[None], [frames], graph


def test_a_state_far_under_float32s_range_can_still_win(device):
    paths = gpu_paths(*two_ways(3, device))
    assert paths.totals.item() == pytest.approx(-600)
    assert paths.occupancy()[0, :, 1].tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(("beam", "total"), [(20.0, -np.inf), (2000.0, -1400)])
def test_a_beam_drops_what_falls_behind(beam, total, device):
    paths = gpu_paths(*two_ways(7, device), None, Beams(beam, beam, 0, 100))
    assert paths.totals.item() == pytest.approx(total)


def test_the_self_check_names_wrong_results_and_failures(device, monkeypatch):
    monkeypatch.setattr(agreement, "small_problems", lambda: {"it": graph_problem([1], 3, 9)})
    check, widen = self_check.__wrapped__, sweep._widen
    monkeypatch.setattr(sweep, "_widen", lambda logs: widen(1.01 * logs))
    assert "differ from the CPU's" in check(device)
    monkeypatch.setattr(sweep, "_widen", None)
    assert "failed on it, with TypeError" in check(device)


def as_on_a_gpu(device, monkeypatch, run):
    """The results of `run(device)()` there and on the CPU, and the pretend device that it used."""
    expected, gpu = run("cpu")(), PretendDevice()
    with gpu if device == CPU else nullcontext():
        monkeypatch.setattr(engine, "_on_gpu", lambda d: "cpu" if d.type == "cpu" else "triton")
        call = run("cuda")
        gpu.reads.clear(), gpu.waits.clear()
        found = call()
        gpu.pauses = gpu.reads + gpu.waits
        found = tuple(tensor.cpu() for tensor in found)
    assert device != CPU or gpu.launches
    return found, expected, gpu


def hostile_scores(tokens):
    """For the lengths 4, 2, 1, 4, 0: NaN in the padding and in the fourth, and a masked cell."""
    scores = torch.randn(5, 4, tokens, generator=torch.Generator().manual_seed(0))
    scores[1, 2:] = scores[3, 1, 0] = torch.nan
    scores[0, 0, 0] = -torch.inf
    return scores, torch.tensor([4, 2, 1, 4, 0])


def loss_with_texts(config, device):
    lexicon = Lexicon.from_entries([("A", ["a"]), ("AB", ["a", "b"]), ("AB", ["b"]), ("C", ["c"])])
    criterion = MmiMbrLoss(GraphCompiler(lexicon, ["AB A", "A C"]), config).to(device)
    (scores, lengths), texts = hostile_scores(len(lexicon.tokens)), ["C AB", "A A A", "A", "C", "A"]
    scores = scores.to(device).requires_grad_()

    def call():
        criterion.prepare(texts, scores.device)
        out, ctc = criterion(scores, lengths, texts), criterion.ctc(scores, lengths, texts)
        (out.total + ctc.total).backward()
        return out.kept, out.mbr, out.mmi, ctc.total, scores.grad, criterion.bigram.logits.grad

    return call


@pytest.mark.parametrize(
    ("settings", "dense_tokens"),
    [
        (dict(mbr_weight=0), 128),
        (dict(mbr_weight=0, den_scale=0.5), 0),
        (dict(risk="smbr", boost=0.3, pruned_bigram=True), 128),
        (dict(risk="mpe"), 128),
        (dict(mbr_weight=0, boost=0.3, transcript_errors=0.1), 128),
    ],
    ids=["mmi", "sparse P", "smbr", "mpe", "faulty"],
)
def test_the_whole_loss_never_waits_for_the_device(settings, dense_tokens, device, monkeypatch):
    monkeypatch.setattr(token_bigram, "DENSE_TOKENS", dense_tokens)
    run = partial(loss_with_texts, LossConfig(**settings))
    found, expected, gpu = as_on_a_gpu(device, monkeypatch, run)
    assert expected[0][[0, 2, 3, 4]].tolist() == [True, True, False, False] and not gpu.pauses
    torch.testing.assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("risk", ["mpe", "mwer"])
def test_risks_that_use_the_host_beside_a_sparse_p(risk, device, monkeypatch):
    monkeypatch.setattr(token_bigram, "DENSE_TOKENS", 0)
    run = partial(loss_with_texts, LossConfig(risk=risk))
    torch.testing.assert_close(*as_on_a_gpu(device, monkeypatch, run)[:2], **CLOSE)


def test_the_risk_has_the_cpus_beams_and_value(device, monkeypatch):
    narrow = LossConfig(output_beam=1.0, min_active=1, max_active=3)
    found, expected, _ = as_on_a_gpu(device, monkeypatch, partial(loss_with_texts, narrow))
    torch.testing.assert_close(found, expected, **CLOSE)
    assert abs(found[1] - expected[1]) < 1e-6 < abs(found[1] - loss_with_texts(None, "cpu")()[1])


def test_mmi_loss_takes_five_launches_and_one_wait_for_its_targets(device, monkeypatch):
    def run(device):
        criterion = MmiLoss(5, [[0, 1, 3], [4, 1]], blank=2, reduction="none")
        scores, lengths = hostile_scores(5)
        scores = scores.transpose(0, 1).contiguous().to(device).requires_grad_()
        labels = torch.tensor([3, 1, 0, 0, 4, 1, 3]), lengths, torch.tensor([2, 2, 1, 1, 1])
        labels = [tensor.to(device) for tensor in labels]

        def call():
            terms = criterion(scores, *labels)
            terms.sum().backward()
            return terms, scores.grad

        return call

    found, expected, gpu = as_on_a_gpu(device, monkeypatch, run)
    torch.testing.assert_close(found, expected, equal_nan=True, **CLOSE)
    assert device != CPU or (gpu.launches, len(gpu.pauses)) == (5, 1)
