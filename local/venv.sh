#!/usr/bin/env bash
# Make sure that $VENV (default: .venv) exists, with the extras named as arguments.
# A new one gets the versions in constraints/$PINS.txt (default: main), and k2 unless K2=no.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}
python=$venv/bin/python
constraints=$venv/.constraints.txt
exec >&2
# Most installed modules are never imported, so each is compiled on its first use instead.
export PIP_COMPILE=0 PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONDONTWRITEBYTECODE

install() { "$python" -m pip install --quiet --constraint "$constraints" "$@"; }

# The pins, less torch and the packages whose versions follow from torch's.
pins_beside_torch() { grep -vE '^((torch|triton|sympy|setuptools)==|nvidia-|cuda-)' "$pins"; }

# The marker tells an interrupted build from a finished one, and from the user's own environment.
if [ ! -x "$python" ] || [ -e "$venv/.building" ]; then
  base=$("$root/local/find_python.sh")
  echo "building $venv with $base; torch is a download of 2 to 3 GB"
  mkdir -p "$venv"
  touch "$venv/.building"
  "$base" -m venv "$venv"
  echo "${PINS:-main}" >"$venv/.pins"
  pins=$root/constraints/${PINS:-main}.txt
  cp "$pins" "$constraints"
  install packaging setuptools
  fix=(--fix --no-k2)
  if [ "${K2:-}" != no ]; then
    fix=(--fix)
    older=$(PYTHONPATH=$root "$python" -m local.torch_for_k2 "$pins")
    [ -z "$older" ] || { pins_beside_torch; echo "torch==$older"; } >"$constraints"
  fi
  install --no-build-isolation --editable "$root"
  # Status 1 may only be about the GPU, and the environment then still serves on the CPU.
  "$python" -m snowfall_like doctor "${fix[@]}" ||
    { [ $? = 1 ] && "$python" -c 'import numba, torch' 2>/dev/null; } || exit 2
  mv "$venv/.building" "$venv/.has-base"
fi

# An environment that was not built here has no pins: its packages stay as they are.
pins=
[ ! -e "$venv/.pins" ] || pins=$root/constraints/$(cat "$venv/.pins").txt
is_stale() { [ "$root/pyproject.toml" -nt "$venv/.has-$1" ] || [ "$pins" -nt "$venv/.has-$1" ]; }
wanted=()
if [ -e "$venv/.has-base" ] && is_stale base; then wanted+=(base); fi
for extra in "$@"; do
  if is_stale "$extra"; then wanted+=("$extra"); fi
done
[ ${#wanted[@]} -gt 0 ] || exit 0

# Nothing may move torch or numpy from under k2.
"$python" -m pip list --format=freeze | { grep -E '^(torch|numpy)==' || true; } >"$constraints"
if [ -n "$pins" ]; then
  pins_beside_torch | grep -v '^numpy==' >>"$constraints"
elif grep -q '^torch==1\.' "$constraints"; then
  grep -E '^(pyarrow|transformers)' "$root/constraints/k2.in" >>"$constraints"
fi
# The pinned setuptools builds the package. kenlm brings build tools of its own.
build=--use-pep517
[ -z "$pins" ] || [ "$*" = kenlm ] || build=--no-build-isolation
extras=$(IFS=,; echo "$*")
echo "installing into $venv: ${wanted[*]}"
install $build --editable "$root${extras:+[$extras]}"
for name in "${wanted[@]}"; do touch "$venv/.has-$name"; done
