#!/usr/bin/env bash
# Run the project's Python on this checkout, after building its environment if there is none.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/local/venv.sh"
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "${VENV:-$root/.venv}/bin/python" "$@"
