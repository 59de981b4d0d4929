#!/usr/bin/env bash
# From your own recordings to a WER. See --help and docs/own-data.md.
# The stages are in snowfall_like/recipes/custom.py.
here=$(dirname "$(readlink -f "$0")")
exec "$here/../../local/python.sh" -m snowfall_like recipe custom --egs "$here" "$@"
