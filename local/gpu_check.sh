#!/usr/bin/env bash
# Run `snowfall-like gpu-check` from this checkout. If `make gpu-wheels` has filled .wheels, and
# PYTHON (default: python3) has torch, nothing is installed or fetched. Else it runs in $VENV.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
shopt -s nullglob
wheels=("$root"/.wheels/*.whl)
has_torch='import importlib.util as u; raise SystemExit(not u.find_spec("torch"))'
if [ ${#wheels[@]} = 0 ] || ! "$python" -c "$has_torch"; then
  echo "using ${VENV:-.venv}; without a network, bring the .wheels of \`make gpu-wheels\`" >&2
  exec "$root/local/python.sh" -m snowfall_like gpu-check "$@"
fi

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
"$python" -c 'import sys, zipfile
for wheel in sys.argv[2:]:
    zipfile.ZipFile(wheel).extractall(sys.argv[1])' "$site" "${wheels[@]}"
PYTHONPATH=$root:$site${PYTHONPATH:+:$PYTHONPATH} "$python" -m snowfall_like gpu-check "$@"
