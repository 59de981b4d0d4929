import shutil
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "local" / "find_python.sh"


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def find(**environment):
    command = [shutil.which("bash"), SCRIPT]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_shim_that_fails_is_passed_over(tmp_path):
    program(tmp_path / "shims/python3.11", "echo 'pyenv: command not found' >&2; exit 127")
    real = program(tmp_path / ".pyenv/versions/3.11.7/bin/python", 'echo "$0"')
    result = find(PATH=str(tmp_path / "shims"), HOME=str(tmp_path))
    assert (result.stdout, result.stderr) == (real + "\n", "")


def test_without_a_python_that_fits_it_says_what_to_install(tmp_path):
    result = find(PYTHON=program(tmp_path / "python3.13", "exit 1"))
    assert result.returncode == 2 and not result.stdout
    assert "python3.13 does not fit" in result.stderr and "pyenv install 3.11" in result.stderr
