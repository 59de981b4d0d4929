#!/usr/bin/env bash
# Write constraints/*.txt from pyproject.toml. A version that is pinned and still fits stays.
# Arguments go to `uv pip compile`: --upgrade moves every pin, and --upgrade-package NAME one.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ -z "${UV:-}" ] && ! UV=$(command -v uv); then
  UV=.venv-uv/bin/uv
  [ -x $UV ] || { "$(local/find_python.sh)" -m venv .venv-uv && .venv-uv/bin/pip install -q uv; }
fi
compile=("$UV" pip compile --quiet --universal --python-version 3.10 --no-annotate
  --custom-compile-command "make pins" "$@" pyproject.toml - --extra=test --extra=pretrained)

# setuptools builds the package itself.
echo setuptools | "${compile[@]}" --extra={export,neural-lm,kenlm,bench,lint} -o constraints/main.txt
# Both environments keep their compiled kernels in one place, so they need the same numba.
{ echo setuptools; grep '^numba==' constraints/main.txt; cat constraints/k2.in; } |
  "${compile[@]}" -o constraints/k2.txt
