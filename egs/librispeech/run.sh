#!/usr/bin/env bash
# From LibriSpeech to a WER. See --help and docs/recipes.md; the stages are in local/librispeech.py.
exec "$(dirname "$(readlink -f "$0")")/../../local/python.sh" -m local.librispeech "$@"
