#!/usr/bin/env bash
# Print the path of a Python to build an environment with, or say what to install.
# Arguments name versions to prefer, such as 3.13. PYTHON names the only one to try.
# With --k2 it finds one that fits k2 1.23.4, tries PYTHON only first, and fails in silence.
set -u

check='
import ensurepip, sys, venv
assert sys.version_info >= (3, 10)
print(sys.executable)'

candidates=(${PYTHON:+"$PYTHON"})
for_k2=
if [ "${1:-}" = --k2 ]; then
  shift
  for_k2=yes
  check='
import ctypes, platform, sys
assert sys.version_info < (3, 12) and (sys.platform, platform.machine()) == ("linux", "x86_64")
ctypes.CDLL("libpython%d.%d.so.1.0" % sys.version_info[:2])'$check
fi
if [ -z "${PYTHON:-}" ] || [ -n "$for_k2" ]; then
  # A pyenv shim is on PATH even when it cannot run, so every candidate is tried, not just found.
  for version in "$@" 3 3.13 3.12 3.11 3.10; do
    candidates+=("python$version")
    [ "$version" = 3 ] ||
      candidates+=("${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python "/usr/bin/python$version")
  done
fi
for candidate in "${candidates[@]}"; do
  "$candidate" -c "$check" 2>/dev/null && exit 0
done
[ -z "$for_k2" ] || exit 2

cat >&2 <<MESSAGE
error: ${PYTHON:+$PYTHON does not fit: }Python 3.10 or later is needed, with its venv module.
Install one, then run this again (PYTHON=/path/to/python names it):
  apt install python3-venv
  pyenv install 3.13
MESSAGE
exit 2
