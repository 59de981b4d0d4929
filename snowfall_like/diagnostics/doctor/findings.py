"""What works in this environment, and the way out for what does not."""

import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from snowfall_like.diagnostics.doctor.probe import CHECKS
from snowfall_like.recipes.process import child_environment

FIX = "run `snowfall-like doctor --fix`"
NO_K2 = "only engine=k2, --search k2 and the functions that return k2 objects are left out"
# The oldest Linux driver for each major release of CUDA.
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
_ESSENTIAL = ("torch", "numpy", "numba")
_SMI_SECONDS = 60


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, ...] | None  # such as (9, 0); old drivers do not tell
    driver: int | None = None


class GpuFault(NamedTuple):
    cause: str
    way_out: str


@dataclass
class Findings:
    python: str  # such as "3.11"
    system: str  # such as "Linux x86_64"
    working: dict[str, str] = field(default_factory=dict)  # part -> version
    broken: dict[str, str] = field(default_factory=dict)  # part -> the error it gave
    gpus: list[Gpu] = field(default_factory=list)  # also those that torch cannot use
    hidden: bool = False  # CUDA_VISIBLE_DEVICES hides them all
    cuda_build: str | None = None  # the CUDA that torch was built with
    architectures: list[str] = field(default_factory=list)  # that it has code for, as "sm_86"

    @property
    def runs_on_cpu(self) -> bool:
        return all(part in self.working for part in _ESSENTIAL)

    def lacks(self, part: str) -> bool:
        return self.broken.get(part) == f"No module named '{part}'"

    @property
    def gpu_fault(self) -> GpuFault | None:
        """Why a GPU that is present cannot be trained on."""
        if not self.gpus or self.hidden or "torch" not in self.working:
            return None
        if "cuda" in self.working:  # without the Triton kernels, the loss runs on the CPU
            return None
        gpu, torch = self.gpus[0], f"torch {self.working['torch']}"
        if self.cuda_build is None:
            return GpuFault(f"{torch} is built for the CPU alone", FIX)
        other = "install a torch built with an older CUDA (see pytorch.org)"
        needed = OLDEST_DRIVER.get(int(self.cuda_build.split(".")[0]), 0)
        if gpu.driver and gpu.driver < needed:
            cause = f"driver {gpu.driver} is too old for {torch}, built with CUDA {self.cuda_build}"
            return GpuFault(cause, f"update the driver to {needed} or later, or {other}")
        built = [divmod(int(re.sub(r"\D", "", name)), 10) for name in self.architectures]
        # Code for one architecture also runs on the later ones of the same major number.
        own = gpu.capability
        if own and built and not any(code[0] == own[0] and code <= own for code in built):
            cause = f"{torch} has no code for its architecture, sm_{own[0]}{own[1]}"
            return GpuFault(cause, FIX if own > max(built) else other)
        cause = f"{torch} fails on it ({self.broken.get('cuda')})"
        return GpuFault(cause, "check the driver, the device's memory and CUDA_VISIBLE_DEVICES")


def examine() -> Findings:
    python = ".".join(platform.python_version_tuple()[:2])
    findings = Findings(python, f"{platform.system()} {platform.machine()}", gpus=_listed_gpus())
    findings.hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    # After a crash, a new process takes up the parts that were not reached.
    while parts := [p for p in CHECKS if p not in findings.working | findings.broken]:
        command = [sys.executable, "-m", "snowfall_like.diagnostics.doctor.probe", *parts]
        probe = subprocess.run(
            command, capture_output=True, errors="replace", env=child_environment()
        )
        results = re.findall(r"^probe (.*)", probe.stdout, re.MULTILINE)
        for result in results:
            _note(findings, *json.loads(result))
        if len(results) < len(parts):
            findings.broken[parts[len(results)]] = "it crashed"
    return findings


def _note(findings: Findings, part: str, works: bool, detail: Any) -> None:
    if works and part == "torch":
        findings.cuda_build, findings.architectures = detail["cuda"], detail["architectures"]
        # Those that torch sees come first, as it would train on the first of them.
        driver = findings.gpus[0].driver if findings.gpus else None
        findings.gpus[:0] = [Gpu(name, tuple(own), driver) for name, own in detail["gpus"]]
        detail = detail["version"]
    (findings.working if works else findings.broken)[part] = detail


def _listed_gpus() -> list[Gpu]:
    """As the driver lists them, so that a torch without CUDA hides none."""
    for columns in "name,driver_version,compute_cap", "name,driver_version":
        command = ["nvidia-smi", f"--query-gpu={columns}", "--format=csv,noheader"]
        try:
            listing = subprocess.run(command, capture_output=True, text=True, timeout=_SMI_SECONDS)
        except (OSError, subprocess.TimeoutExpired):
            break
        rows = re.findall(r"^(.+?), (\d+)\.[\d.]+(?:, (\d+)\.(\d+))?", listing.stdout, re.MULTILINE)
        if rows:
            return [
                Gpu(name, (int(major), int(minor)) if major else None, int(driver))
                for name, driver, major, minor in rows
            ]
    return []


def report(findings: Findings) -> list[str]:
    states = {part: _state(part, findings) for part in (*_ESSENTIAL, "k2", "cuda")}
    if findings.lacks("k2"):
        states["k2"] += f"; {NO_K2}"
    if "cuda" in findings.working:
        states["kernels"] = findings.working.get("kernels") or (
            f"{findings.broken['kernels']}; the loss runs on the CPU"
        )
        if "k2" in findings.working and "k2 on cuda" not in findings.working:
            states["k2"] += ", on the CPU only"
    elif not findings.gpus or findings.hidden:
        states["cuda"] = "no device; the CPU is used"
    elif findings.gpu_fault:
        states["cuda"] = f"{findings.gpus[0].name} cannot be used"
    lines = [f"{part:7} {state}" for part, state in states.items()]
    return [f"python  {findings.python} on {findings.system}", *lines]


def _state(part: str, findings: Findings) -> str:
    if part in findings.working:
        return findings.working[part]
    if findings.lacks(part):
        return "not installed"
    if part in ("torch", "numba"):
        return "does not load"
    return "does not fit this torch or Python" if "torch" in findings.working else "not checked"


def advice(findings: Findings, repaired: bool = False) -> str | None:
    """What is wrong and what to do, or None if all is well. Having no k2 is no fault."""
    if not findings.runs_on_cpu:
        part = next(part for part in _ESSENTIAL if part not in findings.working)
        again = "start again in a new virtual environment"
        return f"{part} still fails ({findings.broken[part]}); {again}" if repaired else FIX
    if fault := findings.gpu_fault:
        tried = repaired and FIX in fault.way_out
        way_out = (
            "install a torch and a Triton for it (see pytorch.org)" if tried else fault.way_out
        )
        return (
            f"the {findings.gpus[0].name} cannot be used: {fault.cause}; {way_out}. "
            "To work on the CPU, give training.device=cpu or --device cpu"
        )
    if "cuda" in findings.working and findings.cuda_build and "kernels" in findings.broken:
        return (
            f"the Triton kernels fail their check ({findings.broken['kernels']}). Until that is "
            "mended, the network runs on the GPU and the loss on the CPU"
        )
    if "k2" in findings.working or findings.lacks("k2"):
        return None
    if "libpython" in findings.broken["k2"]:
        return (
            f"k2 needs Python's shared library; install it (on Debian and Ubuntu, `apt install "
            f"libpython{findings.python}`) or use a Python built with --enable-shared"
        )
    remove = f"`pip uninstall k2`: {NO_K2}"
    return f"no k2 that fits was found; {remove}" if repaired else f"{FIX}, or {remove}"
