#!/usr/bin/env bash
# From LibriSpeech to a WER. See --help and docs/recipes.md.
# The stages are in snowfall_like/recipes/librispeech.py.
here=$(dirname "$(readlink -f "$0")")
exec "$here/../../local/python.sh" -m snowfall_like recipe librispeech --egs "$here" "$@"
