#!/usr/bin/env bash
# Install as a user would, from a wheel and from git, each in a new environment outside the
# checkout, then run `doctor`, the demo and a recipe. Arguments choose the routes: wheel, git.
# Both take the last commit. PYTHON chooses the Python; TORCH=torch==VERSION, the torch.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
base=$("$root/local/find_python.sh" 3.13)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
[ $# -gt 0 ] || set -- wheel git

for route in "$@"; do
  echo "== install from $route"
  "$base" -m venv venv
  case $route in
    wheel)
      git clone --quiet "$root" source
      venv/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
      rm -rf source
      package=$(echo dist/*.whl)
      ;;
    git) package=git+file://$root ;;
    *) echo "error: unknown route '$route'; choose wheel or git" >&2; exit 2 ;;
  esac
  venv/bin/pip install --quiet ${TORCH:+"$TORCH"} "$package"
  venv/bin/snowfall-like doctor
  venv/bin/snowfall-like demo --out demo
  venv/bin/python -c 'import json; assert json.load(open("demo/decode/wer.json"))["wer"] < 10'
  venv/bin/snowfall-like recipe custom --train demo/corpus/valid --valid demo/corpus/test \
    --stop-stage 2
  rm -rf venv demo dist out
done
echo "install-check passed: $*"
