import os
import re
import subprocess
import sys
from pathlib import Path

import packaging
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
MAIN = "test", "export", "neural-lm", "pretrained", "kenlm", "bench", "lint"
STACKS = [("main", f"3.{minor}", MAIN) for minor in range(10, 14)]
STACKS += [("k2", python, ("test", "pretrained")) for python in ("3.10", "3.11")]


def applying(lines, python):
    machine = {"python_version": python, "python_full_version": f"{python}.0"}
    found = map(Requirement, lines)
    return [each for each in found if each.marker is None or each.marker.evaluate(machine)]


@pytest.mark.parametrize(("name", "python", "extras"), STACKS, ids=range(len(STACKS)))
def test_all_that_make_asks_for_is_pinned_within_its_range(name, python, extras):
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    asked = [line for extra in extras for line in project["optional-dependencies"][extra]]
    lines = re.findall(r"^[^#\n].*", (ROOT / f"constraints/{name}.txt").read_text(), re.MULTILINE)
    pins = {pin.name: str(pin.specifier).removeprefix("==") for pin in applying(lines, python)}
    for wanted in applying(project["dependencies"] + asked, python):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin and pin in wanted.specifier, f"{wanted} is not pinned; run `make pins`"


def test_torch_is_chosen_with_nothing_installed_but_packaging(tmp_path):
    (tmp_path / "packaging").symlink_to(Path(packaging.__file__).parent)
    command = [sys.executable, "-S", "-m", "local.torch_for_k2", "constraints/main.txt"]
    settings = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, cwd=ROOT, env=settings, text=True) == "\n"
