#!/usr/bin/env bash
# From your own recordings to a WER. See docs/own-data.md; the stages are in local/custom.py.
exec "$(dirname "$(readlink -f "$0")")/../../local/python.sh" -m local.custom "$@"
