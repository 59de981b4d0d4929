"""What `doctor --fix` installs. A torch that works is never replaced by an older one.

k2 is taken for the installed torch: from k2's own wheel index, or from PyPI for torch 1.13.1.
"""

import importlib.metadata
import importlib.util
import logging
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from snowfall_like.base.errors import InputError
from snowfall_like.diagnostics.doctor.findings import FIX, Findings, examine
from snowfall_like.diagnostics.doctor.k2_index import Wheel, index_wheels, newest_torch_with_k2

logger = logging.getLogger(__name__)

PINNED_K2, PINNED_TORCH = "1.23.4", "1.13.1"
# The wheels' tags do not tell the Python versions apart, so pip has to be given the hash.
PINNED_WHEELS = {
    "3.10": "1404589732fdb7f6f5bf62297a20dd73318b7b4f2e10dd52dc3d5b6669688a4c",
    "3.11": "5b5f709b12b9cd092b583984d0b7d940c9f898101259c998d68d1f4adefa48d4",
}
# Their names end in `py3.11-none-any.whl`, which today's pip refuses and this one takes.
OLD_PIP = "23.2.1"


def repair(findings: Findings, with_k2: bool = True) -> Findings:
    """Install what is missing. A k2 that works stays, unless its torch cannot use the GPU."""
    fault = findings.gpu_fault
    needs_new_torch = fault is not None and fault.way_out == FIX
    if findings.runs_on_cpu and not fault and ("k2" in findings.working or not with_k2):
        return findings
    if needs_new_torch or "torch" not in findings.working:
        findings = _install_torch(findings, with_k2)
    elif not findings.runs_on_cpu:
        _install_beside(findings.working["torch"])
        findings = examine()
    if not with_k2 or ("k2" in findings.working and not findings.gpu_fault):
        return findings
    with tempfile.TemporaryDirectory() as folder:
        wheel = _wheel_for(findings, index_wheels())
        source = wheel.url if wheel else _fetch_pinned_k2(findings, Path(folder))
        if not source or not _pip("install", "--no-deps", "--force-reinstall", source, check=False):
            return findings
    findings = examine()
    # Where only Python's shared library is missing, k2 stays and `advice` names the cure.
    if "k2" in findings.working or "libpython" in findings.broken["k2"]:
        return findings
    logger.warning(f"that k2 does not work here ({findings.broken['k2']})")
    return _remove_k2()


def _wheel_for(findings: Findings, wheels: list[Wheel]) -> Wheel | None:
    """The newest for exactly this torch. Its CUDA must match too; without a GPU, `cpu` will do."""
    if "torch" not in findings.working:
        return None
    torch = Version(findings.working["torch"].partition("+")[0])
    builds = [f"cuda{findings.cuda_build}"] if findings.cuda_build else []
    for build in builds if builds and findings.gpus else [*builds, "cpu"]:
        if fitting := [wheel for wheel in wheels if (wheel.torch, wheel.build) == (torch, build)]:
            return max(fitting)
    return None


def _install_torch(before: Findings, with_k2: bool) -> Findings:
    """Another torch: the newest that k2 has a wheel for, or else the newest of all."""
    newest = newest_torch_with_k2() if with_k2 else None
    bounds = []
    if "torch" in before.working:
        present = Version(before.working["torch"])
        release = Version(present.public)
        bounds += [f">={release}", f"!={present}"]
        # A build such as +cpu can give way to another build of the same release.
        if newest and (newest < release or newest == present):
            newest = None
    elif not before.lacks("torch"):
        bounds.append(f"!={_installed('torch') or 0}")
    bounds += [f"<={newest}"] if newest else []
    _pip("install", "--upgrade", "torch" + ",".join(bounds), *_requirements())
    after = examine()
    return _remove_k2() if "k2" in before.working and "k2" not in after.working else after


def _fetch_pinned_k2(findings: Findings, folder: Path) -> str | None:
    """PyPI's wheel, if it fits, under a name that any pip takes. The environment keeps its pip."""
    torch = findings.working.get("torch", "").partition("+")[0]
    if (torch, findings.system) != (PINNED_TORCH, "Linux x86_64"):
        return None
    if findings.python not in PINNED_WHEELS:
        return None
    pip = None
    if Version(_installed("pip") or "0") > Version(OLD_PIP):
        if not _pip("install", "--target", str(folder / "old"), f"pip=={OLD_PIP}", check=False):
            return None
        pip = folder / "old" / "pip"
    pin = folder / "k2.txt"
    pin.write_text(f"k2=={PINNED_K2} --hash=sha256:{PINNED_WHEELS[findings.python]}\n")
    _pip("download", "--no-deps", "--dest", str(folder), "-r", str(pin), check=False, program=pip)
    wheel = next(folder.glob("k2-*.whl"), None)
    return str(wheel.rename(folder / f"k2-{PINNED_K2}-py3-none-any.whl")) if wheel else None


def _install_beside(torch: str) -> None:
    """This torch, and our other requirements at versions that work with it."""
    version = Version(torch.partition("+")[0])
    bounds = ["numpy<2"] if version < Version("2.3") else []
    if version < Version("2") and _installed("transformers"):
        bounds.append("transformers<4.40")
    if version < Version("2") and _installed("peft"):
        bounds.append("peft<0.12")
    _pip("install", f"torch=={version}", *bounds, *_requirements())


def _remove_k2() -> Findings:
    _pip("uninstall", "--yes", "k2")
    return examine()


def _installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _requirements() -> list[str]:
    declared = _installed("snowfall-like") and importlib.metadata.requires("snowfall-like")
    return [line for line in declared or ["numba", "graphviz"] if "extra ==" not in line]


def _pip(*arguments: str, check: bool = True, program: Path | None = None) -> bool:
    if importlib.util.find_spec("pip") is None:
        raise InputError("this environment has no pip; add it with `python -m ensurepip`")
    logger.info(shlex.join(["pip", *arguments]))
    command = [sys.executable, *([str(program)] if program else ["-m", "pip"]), *arguments]
    succeeded = subprocess.run(command, stdout=sys.__stderr__).returncode == 0
    if check and not succeeded:
        raise InputError("pip failed; mend the cause it gives above, then run this again")
    return succeeded
