import subprocess
import sys

from snowfall_like.cli import COMMANDS

SCRIPT = """
import shlex, sys
from snowfall_like.cli import main
for line in sys.argv[1:]:
    main(shlex.split(line), standalone_mode=False)
    heavy = {"torch", "k2", "lhotse", "numba"} & set(sys.modules)
    assert not heavy, f"`{line}` imports {heavy}"
"""


def run_without_torch(*lines):
    result = subprocess.run([sys.executable, "-c", SCRIPT, *lines], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_help_imports_no_torch():
    output = run_without_torch("--help", *(f"{name} --help" for name in COMMANDS))
    assert output.count("Usage:") == len(COMMANDS) + 1


def test_score_imports_no_torch(tmp_path):
    (tmp_path / "ref").write_text("one A B\n")
    (tmp_path / "hyp").write_text("one A C\n")
    assert "%WER 50.00" in run_without_torch(f"score '{tmp_path}/ref' '{tmp_path}/hyp'")
