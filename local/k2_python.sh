#!/usr/bin/env bash
# Print a Python that has k2, and the extras named as arguments: that of $VENV if it holds k2, else
# that of $K2_VENV (default: $VENV-k2), which is built with torch 1.13.1.
# The status is 3 if this machine can have neither.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}
has_k2='import importlib.util as u; raise SystemExit(not u.find_spec("k2"))'

if ! "$venv/bin/python" -c "$has_k2" 2>/dev/null; then
  venv=${K2_VENV:-${venv%/}-k2}
  if ! base=$("$root/local/find_python.sh" --k2); then
    echo "no k2: its index gave no wheel for this machine, and k2 1.23.4 needs Linux x86_64" \
      "and Python 3.10 or 3.11 with its shared library" >&2
    exit 3
  fi
  # A build that could not fetch k2 is taken up again.
  if [ -e "$venv/.pins" ] && ! "$venv/bin/python" -c "$has_k2"; then touch "$venv/.building"; fi
  # With the GPUs hidden, `doctor --fix` keeps this torch even if it is too old for them.
  export PYTHON=$base PINS=k2 K2=yes SNOWFALL_LIKE_K2_INDEX= CUDA_VISIBLE_DEVICES=
fi
VENV=$venv "$root/local/venv.sh" "$@"
"$venv/bin/python" -c "$has_k2" || { echo "error: k2 could not be installed in $venv" >&2; exit 2; }
echo "$venv/bin/python"
