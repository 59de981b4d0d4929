#!/usr/bin/env bash
# Run the whole suite in $VENV, and then k2's tests in the second environment, if k2 is there.
# The arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${VENV:-.venv}/bin/python
unset PYTHONDONTWRITEBYTECODE
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

local/venv.sh
has_k2='import importlib.util as u; raise SystemExit(not u.find_spec("k2"))'
building=
if [ "${K2:-}" = no ]; then
  echo "K2=no, so no environment is built for k2's tests"
elif ! "$python" -c "$has_k2"; then
  local/k2_python.sh test pretrained >"$work/k2-python" &
  building=$!
fi
local/venv.sh test export pretrained
local/venv.sh kenlm || echo "kenlm does not compile here, so the tests against it are skipped"

# Both runs share one demo, which the first test that needs it writes.
export SNOWFALL_LIKE_TEST_DEMO=${SNOWFALL_LIKE_TEST_DEMO:-$work/demo}
pytest=(-m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile --no-loadscope-reorder "$@")
status=0
"$python" "${pytest[@]}" || status=$?
[ -n "$building" ] || exit $status

if wait "$building"; then
  echo "k2's tests, with $(cat "$work/k2-python")"
  # pytest's status is 5 if the arguments chose none of these tests.
  "$(cat "$work/k2-python")" "${pytest[@]}" --old-stack || [ $? = 5 ] || status=1
elif [ $? = 3 ]; then
  echo "k2's tests are skipped: no Python here can hold k2 (see docs/install.md)"
else
  echo "error: the environment for k2's tests was not built; K2=no leaves them out" >&2
  status=1
fi
exit $status
