import shutil
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "local" / "find_python.sh"


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def find(*versions, **environment):
    command = [shutil.which("bash"), SCRIPT, *versions]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_shim_that_fails_is_passed_over(tmp_path):
    program(tmp_path / "shims/python3.13", "echo 'pyenv: command not found' >&2; exit 127")
    real = program(tmp_path / ".pyenv/versions/3.13.0/bin/python", 'echo "$0"')
    result = find(PATH=str(tmp_path / "shims"), HOME=str(tmp_path))
    assert (result.stdout, result.stderr) == (real + "\n", "")


def test_without_a_python_that_fits_it_says_what_to_install(tmp_path):
    result = find(PYTHON=program(tmp_path / "python3.9", "exit 1"))
    assert result.returncode == 2 and not result.stdout
    assert "python3.9 does not fit" in result.stderr and "pyenv install 3.13" in result.stderr


def test_a_preferred_version_comes_before_the_usual_python(tmp_path):
    usual = program(tmp_path / "bin/python3", 'echo "$0"')
    wanted = program(tmp_path / ".pyenv/versions/3.12.1/bin/python", 'echo "$0"')
    places = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
    assert (find(**places).stdout, find("3.12", **places).stdout) == (usual + "\n", wanted + "\n")
