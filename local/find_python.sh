#!/usr/bin/env bash
# Print the path of a Python that k2 has a wheel for, or say what to install.
# PYTHON names the only one to try.
set -u

check='
import ctypes, ensurepip, platform, sys, venv
assert sys.version_info[:2] in [(3, 10), (3, 11)]
assert (platform.system(), platform.machine()) == ("Linux", "x86_64")
ctypes.CDLL("libpython3.%d.so.1.0" % sys.version_info[1])  # the wheel links against it
print(sys.executable)'

if [ -n "${PYTHON:-}" ]; then
  candidates=("$PYTHON")
else
  # A pyenv shim is on PATH even when it cannot run, so every candidate is tried, not just found.
  versions=${PYENV_ROOT:-$HOME/.pyenv}/versions
  candidates=(python3.11 python3 python "$versions"/3.11*/bin/python
    python3.10 "$versions"/3.10*/bin/python /usr/bin/python3.11 /usr/bin/python3.10)
fi
for candidate in "${candidates[@]}"; do
  "$candidate" -c "$check" 2>/dev/null && exit 0
done

cat >&2 <<MESSAGE
error: ${PYTHON:+$PYTHON does not fit: }k2's wheels need Python 3.11 or 3.10 on Linux x86_64, with venv and the shared library.
Install one, then run this again (PYTHON=/path/to/python names it):
  apt install python3.11-venv libpython3.11
  pyenv install 3.11
To use a k2 of your own, set VENV to its environment; see docs/install.md.
MESSAGE
exit 2
