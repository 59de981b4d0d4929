#!/usr/bin/env bash
# Make sure that $VENV (default: .venv) exists, with the extras named as arguments.
# `doctor --fix` chooses its torch and k2; K2=no leaves k2 out.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}
python=$venv/bin/python
exec >&2

# The marker tells an interrupted build from a finished one, and from the user's own environment.
if [ ! -x "$python" ] || [ -e "$venv/.building" ]; then
  base=$("$root/local/find_python.sh")
  echo "building $venv with $base; torch is a download of 2 to 3 GB"
  mkdir -p "$venv"
  touch "$venv/.building"
  "$base" -m venv "$venv"
  # `doctor --fix` installs the rest, so that pip fetches only the torch that will stay.
  "$python" -m pip install --quiet --no-deps --editable "$root" click packaging
  fix=(--fix)
  [ "${K2:-}" != no ] || fix+=(--no-k2)
  # Status 1 may only be about the GPU, and the environment then still serves on the CPU.
  "$python" -m snowfall_like doctor "${fix[@]}" ||
    { [ $? = 1 ] && "$python" -c 'import numba, torch' 2>/dev/null; } || exit 2
  mv "$venv/.building" "$venv/.has-base"
fi

wanted=()
if [ -e "$venv/.has-base" ] && [ "$root/pyproject.toml" -nt "$venv/.has-base" ]; then
  wanted+=(base)
fi
for extra in "$@"; do
  if [ "$root/pyproject.toml" -nt "$venv/.has-$extra" ]; then wanted+=("$extra"); fi
done
[ ${#wanted[@]} -gt 0 ] || exit 0

# No extra may move torch or numpy from under k2.
pins=$venv/.constraints.txt
"$python" -m pip list --format=freeze | { grep -E '^(torch|numpy)==' || true; } >"$pins"
if grep -q '^torch==1\.' "$pins"; then echo 'transformers<4.40' >>"$pins"; fi
extras=$(IFS=,; echo "$*")
echo "installing into $venv: ${wanted[*]}"
"$python" -m pip install --quiet --constraint "$pins" --editable "$root${extras:+[$extras]}"
for name in "${wanted[@]}"; do touch "$venv/.has-$name"; done
