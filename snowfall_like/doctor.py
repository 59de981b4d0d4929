"""Check Python, torch, numpy, k2 and CUDA against each other, and install a set that fits."""

import importlib.metadata
import importlib.util
import json
import logging
import platform
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from snowfall_like.base.errors import InputError

logger = logging.getLogger(__name__)

K2_VERSION = "1.23.4"
TORCH_VERSION = "1.13.1"
# The wheels' tags do not tell the Python versions apart, so pip has to be given the hash.
K2_WHEELS = {
    "3.10": "1404589732fdb7f6f5bf62297a20dd73318b7b4f2e10dd52dc3d5b6669688a4c",
    "3.11": "5b5f709b12b9cd092b583984d0b7d940c9f898101259c998d68d1f4adefa48d4",
}
_FIX = "run `snowfall-like doctor --fix`"
_OWN_K2 = "install a k2 built for your torch (see docs/install.md)"

# A mismatched k2 can abort the interpreter, so another one tries it, and reports after each check.
_PROBE = """
import importlib.metadata, json

def torch():
    import torch
    return torch.__version__

def numpy():
    import numpy, torch
    torch.from_numpy(numpy.ones(1)).numpy()
    return numpy.__version__

def k2(device="cpu"):
    import torch, k2
    graph = k2.create_fsa_vec([k2.ctc_topo(1)]).to(device)
    segments = torch.tensor([[0, 0, 2]], dtype=torch.int32)
    scores = k2.DenseFsaVec(torch.zeros(1, 2, 2, device=device), segments)
    paths = k2.intersect_dense(graph, scores, 10.0).get_tot_scores(True, True).exp()
    assert round(float(paths)) == 4, "a test intersection gave the wrong total"
    return getattr(k2, "__version__", None) or importlib.metadata.version("k2")

def cuda():
    import torch
    if not torch.cuda.is_available():
        return "no device; the CPU is used"
    float(torch.ones(2, 2, device="cuda").matmul(torch.ones(2, device="cuda")).sum())
    k2("cuda")
    return f"{torch.version.cuda}, {torch.cuda.get_device_name()}"

for check in torch, numpy, k2, cuda:
    try:
        result = [check.__name__, True, check()]
    except Exception as error:
        result = [check.__name__, False, str(error) or repr(error)]
    print("\\nprobe", json.dumps(result), flush=True)
"""


@dataclass(frozen=True)
class Findings:
    python: str  # such as "3.11"
    system: str  # such as "Linux x86_64"
    working: dict[str, str] = field(default_factory=dict)  # part -> version
    broken: dict[str, str] = field(default_factory=dict)  # part -> the error it gave

    @property
    def healthy(self) -> bool:
        """Whether the main job can run. It needs no GPU."""
        return {"torch", "numpy", "k2"} <= self.working.keys()

    @property
    def has_wheel(self) -> bool:
        return self.python in K2_WHEELS and self.system == "Linux x86_64"


def examine() -> Findings:
    python = ".".join(platform.python_version_tuple()[:2])
    findings = Findings(python, f"{platform.system()} {platform.machine()}")
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, errors="replace")
    for line in probe.stdout.splitlines():
        if line.startswith("probe "):
            part, works, detail = json.loads(line.removeprefix("probe "))
            (findings.working if works else findings.broken)[part] = detail
    for part in ("torch", "numpy", "k2", "cuda"):
        if part not in findings.working:
            findings.broken.setdefault(part, "it crashed")
    return findings


def report(findings: Findings) -> list[str]:
    lines = [f"python  {findings.python} on {findings.system}"]
    for part in ("torch", "numpy", "k2", "cuda"):
        lines.append(f"{part:7} {findings.working.get(part) or _fault(part, findings)}")
    return lines


def advice(findings: Findings, repaired: bool = False) -> str:
    """What to do about findings that are not healthy."""
    if "libpython" in findings.broken.get("k2", "") and findings.has_wheel:
        return (
            f"k2 needs Python's shared library; install it (on Debian and Ubuntu, `apt install "
            f"libpython{findings.python}`) or use a Python built with --enable-shared"
        )
    if repaired:
        part, error = next(iter(findings.broken.items()))
        return f"{part} still fails ({error}); start again in a new virtual environment"
    if findings.has_wheel or "k2" in findings.working:
        return _FIX
    return (
        f"PyPI has no k2 for Python {findings.python} on {findings.system}; use Python "
        f"{' or '.join(K2_WHEELS)} on Linux x86_64, or {_OWN_K2}"
    )


def repair(findings: Findings) -> None:
    """Install what is missing. A k2 that works stays, and so does the torch it was built for."""
    if "k2" in findings.working:
        torch = findings.working["torch"].split("+")[0]
        # Releases before 2.3 were compiled against numpy 1.
        old = tuple(int(part) for part in torch.split(".")[:2]) < (2, 3)
        _pip(f"torch=={torch}", "numpy<2" if old else "numpy", *_requirements())
        return
    if not findings.has_wheel:
        raise InputError(advice(findings))
    # Later releases of transformers refuse this torch.
    optional = ["transformers<4.40"] if importlib.util.find_spec("transformers") else []
    # The other requirements are named too, so that pip keeps them in step with the older numpy.
    _pip(f"torch=={TORCH_VERSION}", "numpy<2", *optional, *_requirements())
    with tempfile.TemporaryDirectory() as folder:
        pin = Path(folder, "k2.txt")
        pin.write_text(f"k2=={K2_VERSION} --hash=sha256:{K2_WHEELS[findings.python]}\n")
        _pip("--no-deps", "--force-reinstall", "-r", str(pin))


def _fault(part: str, findings: Findings) -> str:
    if part == "cuda":
        if not findings.healthy:
            return "not checked"
        return f"this torch or k2 cannot use the GPU; train with training.device=cpu, or {_OWN_K2}"
    if findings.broken[part] == f"No module named '{part}'":
        return "not installed"
    if part == "torch":
        return "does not load"
    return "does not fit this torch or Python" if "torch" in findings.working else "not checked"


def _requirements() -> list[str]:
    try:
        declared = importlib.metadata.requires("snowfall-like") or []
    except importlib.metadata.PackageNotFoundError:
        return ["graphviz"]  # k2 imports it
    return [requirement for requirement in declared if "extra ==" not in requirement]


def _pip(*arguments: str) -> None:
    if importlib.util.find_spec("pip") is None:
        raise InputError("this environment has no pip; add it with `python -m ensurepip`")
    logger.info(shlex.join(["pip", "install", *arguments]))
    command = [sys.executable, "-m", "pip", "install", *arguments]
    if subprocess.run(command, stdout=sys.__stderr__).returncode != 0:
        raise InputError("pip failed; mend the cause it gives above, then run this again")
