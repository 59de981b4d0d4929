#!/usr/bin/env bash
# Run the project's Python on this checkout, after building its environment if there is none.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${VENV:-$root/.venv}/bin/python
unset PYTHONDONTWRITEBYTECODE  # venv.sh leaves each module to be compiled on its first use
"$root/local/venv.sh"
if [[ " $* " =~ [\ =](--pretrained|mini-pretrained)[\ =] ]] &&
  ! "$python" -c 'import importlib.metadata as m; m.version("transformers")' 2>/dev/null; then
  "$root/local/venv.sh" pretrained
fi
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$python" "$@"
