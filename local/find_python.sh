#!/usr/bin/env bash
# Print the path of a Python to build an environment with, or say what to install.
# Arguments name versions to prefer, such as 3.13. PYTHON names the only one to try.
set -u

check='
import ensurepip, sys, venv
assert sys.version_info >= (3, 10)
print(sys.executable)'

if [ -n "${PYTHON:-}" ]; then
  candidates=("$PYTHON")
else
  # A pyenv shim is on PATH even when it cannot run, so every candidate is tried, not just found.
  candidates=()
  for version in "$@" 3 3.13 3.12 3.11 3.10; do
    candidates+=("python$version")
    [ "$version" = 3 ] ||
      candidates+=("${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python "/usr/bin/python$version")
  done
fi
for candidate in "${candidates[@]}"; do
  "$candidate" -c "$check" 2>/dev/null && exit 0
done

cat >&2 <<MESSAGE
error: ${PYTHON:+$PYTHON does not fit: }Python 3.10 or later is needed, with its venv module.
Install one, then run this again (PYTHON=/path/to/python names it):
  apt install python3-venv
  pyenv install 3.13
MESSAGE
exit 2
