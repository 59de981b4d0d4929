#!/usr/bin/env bash
# Every stage on generated speech. The stages are in snowfall_like/recipes/demo.py.
exec "$(dirname "$(readlink -f "$0")")/../../local/python.sh" -m snowfall_like demo "$@"
