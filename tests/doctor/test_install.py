"""The install rule, against an index in a folder and a machine that pip's calls change."""

import ensurepip
import hashlib
import os
import re
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest
from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.version import Version

from local.torch_for_k2 import older_torch
from snowfall_like.diagnostics.doctor import install, k2_index
from snowfall_like.diagnostics.doctor.findings import Findings, Gpu, advice

H100, A100 = Gpu("H100", (9, 0), 580), Gpu("A100", (8, 0), 580)
TAG = str(next(iter(sys_tags())))
NEWEST = "2.9.0"
RELEASES = "1.13.1", "2.1.0", "2.7.1", "2.8.0", NEWEST
# What a torch from PyPI is built with: its CUDA and its architectures.
BUILDS = {"1.13.1": ("11.7", ["sm_80"]), "2.8.0+cpu": (None, [])}


def write_wheel(folder, version, tag):
    path, info = folder / f"k2-{version}-{tag}.whl", f"k2-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("k2/__init__.py", f"__version__ = '{version}'  # for {tag}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: k2\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv(k2_index.INDEX_VARIABLE, tmp_path.as_uri())

    def publish(*versions, tag=TAG):
        for version in versions:
            name, page = f"k2-{version}-{tag}.whl", "cpu.html" if "cpu" in version else "cuda.html"
            write_wheel(tmp_path, version, tag)
            with open(tmp_path / page, "a") as html:
                html.write(f'<a href="{quote(name)}">{name}</a><br/>\n')

    return publish


class Machine:
    def __init__(self, python, torch, k2=None, gpus=(), bad_k2=(), numpy=True):
        self.python, self.torch, self.k2, self.gpus = python, torch, k2, list(gpus)
        self.bad_k2, self.numpy, self.calls = bad_k2, numpy, []

    def pip(self, *words, check=True, program=None):
        if "--target" in words:
            return True
        self.calls.append(" ".join(Path(w).read_text() if w.endswith(".txt") else w for w in words))
        call = self.calls[-1].replace("%2B", "+")
        if words[0] == "download":
            folder = Path(words[-1]).parent
            return bool(write_wheel(folder, "1.23.4", "py3.11-none-any"))
        if torch := re.search(r" (torch\S*)", call):
            self.torch, self.numpy = [*Requirement(torch[1]).specifier.filter(RELEASES)][-1], True
        elif k2 := re.search(r"k2(?:-|==)([^- ]+)", call.rpartition("/")[2]):
            self.k2 = k2[1]
        else:
            self.k2 = None
        return True

    def examine(self):
        cuda, built = BUILDS.get(self.torch, ("12.8", ["sm_80", "sm_90"]))
        built_for = self.k2 and (self.k2.partition("torch")[2] or "1.13.1")
        k2 = self.k2 and self.torch.startswith(built_for) and self.k2 not in self.bad_k2
        on_gpu = any("sm_{}{}".format(*gpu.capability or "80") in built for gpu in self.gpus)
        parts = {"torch": self.torch, "numpy": self.numpy, "numba": True, "k2": k2 and self.k2}
        parts |= {"cuda": on_gpu, "kernels": on_gpu}
        working = {part: state for part, state in parts.items() if state and self.torch}
        broken = {part: f"No module named '{part}'" for part in parts if part not in working}
        broken |= {"k2": "undefined symbol"} if self.k2 and not k2 else {}
        return Findings(self.python, "Linux x86_64", working, broken, self.gpus, False, cuda, built)


@pytest.fixture
def fix(index, monkeypatch):
    def run(*arguments, with_k2=True, **keywords):
        machine = Machine(*arguments, **keywords)
        monkeypatch.setattr(install, "_pip", machine.pip)
        monkeypatch.setattr(install, "examine", machine.examine)
        assert advice(install.repair(machine.examine(), with_k2), repaired=True) is None
        return machine

    return run


def test_pip_installs_the_newest_wheel_for_this_torch_cuda_and_python(index, tmp_path, monkeypatch):
    wanted = "1.24.4.dev20250807+cuda12.8.torch2.8.0"
    index(wanted, "1.24.4.dev20250715+cuda12.8.torch2.8.0", "1.24.5+cpu.torch2.8.0")
    index("1.24.5+cuda12.6.torch2.8.0", "1.24.5+cuda12.8.torch2.9.0")
    index("1.24.5+cuda12.8.torch2.8.0", tag="cp38-cp38-manylinux2014_x86_64")
    machine, site = Machine("3.11", "2.8.0", gpus=[A100]), tmp_path / "site"
    monkeypatch.setenv("PIP_TARGET", str(site))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr(install, "examine", Machine("3.11", "2.8.0", wanted, [A100]).examine)
    install.repair(machine.examine())
    assert wanted in (site / "k2/__init__.py").read_text()


def test_a_cpu_wheel_serves_only_where_there_is_no_gpu(index, fix):
    index("1.24.4+cpu.torch2.8.0")
    assert fix("3.11", "2.8.0").k2 == fix("3.13", "2.8.0+cpu").k2 == "1.24.4+cpu.torch2.8.0"
    assert fix("3.13", "2.8.0", gpus=[H100]).k2 is None


@pytest.mark.parametrize(("python", "digest"), [("3.10", "14045897"), ("3.11", "5b5f709b")])
def test_torch_1_13_gets_the_k2_of_pypi(fix, python, digest):
    machine = fix(python, "1.13.1")
    first, second = machine.calls
    assert first.startswith("download") and f"k2==1.23.4 --hash=sha256:{digest}" in first
    assert "--no-deps" in second and (machine.torch, machine.k2) == ("1.13.1", "1.23.4")


def test_the_pinned_wheel_comes_from_an_index_whatever_pip_thinks_of_its_name(
    index, tmp_path, monkeypatch
):
    """With the real pip. The one that came with this Python stands in for the old one."""
    bundled = list(Path(ensurepip.__file__).parent.glob("_bundled/pip-2[34].*.whl"))
    if not bundled:
        pytest.skip("this Python brings no old pip")
    wheels = [write_wheel(tmp_path, "1.23.4", f"py3.{minor}-none-any") for minor in (10, 11)]
    digests = {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in wheels + bundled}
    for path, digest in digests.items():
        page = tmp_path / "simple" / path.name.partition("-")[0] / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        with page.open("a") as html:
            html.write(f'<a href="{path.as_uri()}#sha256={digest}">{path.name}</a>\n')
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    settings = dict(CONFIG_FILE=os.devnull, INDEX_URL=(tmp_path / "simple").as_uri(), COMPILE="0")
    for name, value in {**settings, "TARGET": str(tmp_path / "site")}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setattr(install, "OLD_PIP", ensurepip.version())
    monkeypatch.setattr(install, "PINNED_WHEELS", {"3.10": digests[wheels[0]]})
    monkeypatch.setattr(install, "examine", Machine("3.10", "1.13.1", "1.23.4").examine)
    install.repair(Machine("3.10", "1.13.1").examine())
    assert "for py3.10" in (tmp_path / "site/k2/__init__.py").read_text()
    assert not (tmp_path / "site/pip").exists()


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("gpus", [[], [A100], [H100]])
def test_a_working_torch_is_not_lowered_for_k2(index, fix, python, gpus):
    index("1.24.4+cuda12.8.torch2.7.1", "1.24.4+cpu.torch2.7.1")
    assert fix(python, "2.8.0", gpus=gpus).calls == []


@pytest.mark.parametrize(("with_k2", "chosen"), [("2.7.1", NEWEST), ("2.8.0", "2.8.0")])
def test_a_cpu_build_gives_way_to_no_older_release(index, fix, with_k2, chosen):
    index(f"1.24.4+cuda12.8.torch{with_k2}")
    assert fix("3.11", "2.8.0+cpu", gpus=[A100]).torch == chosen


def test_make_takes_the_newest_torch_with_k2_up_to_its_pin(index):
    pins = "torch==2.7.0 ; python_version < '3'\ntorch==2.9.0 ; python_version >= '3'\ntqdm==4\n"
    index("1.24.4+cpu.torch1.13.1", "1.24.4+cpu.torch2.10.0")
    assert older_torch(pins) is None
    index("1.24.4+cpu.torch2.7.1", "1.24.4+cpu.torch2.8.0")
    assert older_torch(pins) == Version("2.8.0")
    index("1.24.4+cpu.torch2.9.0")
    assert older_torch(pins) is None


def test_a_k2_that_works_stays_and_none_comes_if_none_is_wanted(index, fix):
    index("1.24.5+cuda12.8.torch2.8.0")
    assert fix("3.11", "2.8.0", "1.24.4+cpu.torch2.8.0").calls == []
    assert fix("3.11", "2.8.0", with_k2=False).calls == []
    assert fix("3.11", None, with_k2=False).torch == NEWEST


def test_a_new_environment_gets_the_newest_torch_that_has_a_k2(index, fix):
    assert fix("3.11", None).torch == NEWEST
    index("1.24.4+cuda12.8.torch2.7.1", "1.24.4+cuda12.8.torch2.8.0")
    machine = fix("3.11", None, gpus=[H100])
    assert (machine.torch, machine.k2) == ("2.8.0", "1.24.4+cuda12.8.torch2.8.0")


@pytest.mark.parametrize(("torch", "k2"), [("1.13.1", "1.23.4"), ("2.8.0+cpu", None)])
def test_a_torch_that_cannot_use_the_gpu_is_replaced(fix, torch, k2):
    machine = fix("3.11", torch, k2, [H100])
    assert (machine.torch, machine.k2) == (NEWEST, None)


def test_what_turns_out_not_to_work_is_taken_back(index, fix):
    index(wheel := "1.24.4+cuda12.8.torch2.8.0")
    machine = fix("3.11", "2.8.0", gpus=[A100], bad_k2=[wheel])
    assert quote(wheel) in machine.calls[0]
    assert (machine.torch, machine.k2) == ("2.8.0", None)


def test_numpy_is_mended_under_a_users_own_k2(fix):
    (call,) = fix("3.12", "2.1.0+cu121", "1.24.4+cuda12.1.torch2.1.0", numpy=False).calls
    assert call.startswith("install torch==2.1.0 numpy<2")
