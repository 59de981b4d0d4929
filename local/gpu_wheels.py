"""Gather in .wheels what `make gpu-check` needs on a machine that has torch and no network.

An argument names that machine's Python; it is taken to run Linux on x86-64.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GIVEN = {"torch", "triton", "numba", "numpy", "safetensors", "click", "sentencepiece"}
# The check draws nothing and writes no OpenFst.
UNUSED = {"graphviz", "kaldifst", "matplotlib"}
MOST_BYTES = 60e6
_PLATFORMS = "manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014", "manylinux2010"


def gather(wanted: list[str], folder: Path, python: str) -> None:
    """pip would fetch torch for lhotse, so requirements are followed here, a level at a time."""
    seen = GIVEN | UNUSED
    target = ["--python-version", python, *(f"--platform={name}_x86_64" for name in _PLATFORMS)]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    while wanted := [line for line in wanted if _name(line) not in seen and "extra ==" not in line]:
        subprocess.run([*pip, *target, "--dest", str(folder), *wanted], check=True)
        new = [path for path in folder.glob("*.whl") if _name(path.name.split("-")[0]) not in seen]
        seen |= {_name(path.name.split("-")[0]) for path in new}
        wanted = [line for path in new for line in _requirements(path)]


def _name(requirement: str) -> str:
    return re.sub(r"[-.]", "_", re.split(r"[^\w.-]", requirement)[0]).lower()


def _requirements(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        name = min((n for n in archive.namelist() if n.endswith(".dist-info/METADATA")), key=len)
        return re.findall(r"^Requires-Dist: ([^\r\n]+)", archive.read(name).decode(), re.MULTILINE)


def main(python: str = "3.12") -> None:
    listed = (ROOT / "pyproject.toml").read_text().split("\ndependencies = [")[1].split("\n]")[0]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "wheels")
        gather(re.findall(r'^ +"(.+?)",', listed, re.MULTILINE), folder, python)
        sizes = [path.stat().st_size for path in folder.iterdir()]
        if sum(sizes) > MOST_BYTES:
            sys.exit(f"error: the wheels take {sum(sizes) / 1e6:.0f} MB; leave more of them out")
        shutil.rmtree(ROOT / ".wheels", ignore_errors=True)
        shutil.move(folder, ROOT / ".wheels")
    print(f".wheels: {len(sizes)} wheels for Python {python}, {sum(sizes) / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
