#!/usr/bin/env bash
# Install as a user would, from a wheel and from git, each in a new environment outside the
# checkout, then run `doctor --fix` and the demo. Arguments choose the routes: wheel, git.
# Both take the last commit. TORCH=torch==VERSION is installed first, to choose the torch that
# `doctor --fix` has to replace; without it, pip takes the newest.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
base=$("$root/local/find_python.sh")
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
  if venv/bin/snowfall-like doctor; then
    echo "error: doctor found nothing wrong before k2 was installed" >&2
    exit 1
  fi
  venv/bin/snowfall-like doctor --fix
  venv/bin/snowfall-like demo --out demo
  venv/bin/python -c 'import json; assert json.load(open("demo/decode/wer.json"))["wer"] < 10'
  rm -rf venv demo dist
done
echo "install-check passed: $*"
