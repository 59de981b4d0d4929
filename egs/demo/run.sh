#!/usr/bin/env bash
# Every stage on generated speech. The stages and the config are snowfall_like/recipes/demo.*.
exec "$(dirname "$(readlink -f "$0")")/../../local/python.sh" -m snowfall_like demo "$@"
