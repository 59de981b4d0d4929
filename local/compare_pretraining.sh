#!/usr/bin/env bash
# Does pre-training help when transcripts are scarce? See docs/pretraining.md.
# Run it again to resume. PRETRAIN_STEPS and TRAIN_STEPS replace the configs' budgets.
set -euo pipefail
if [[ $# -ne 2 ]]; then
  echo "usage: $0 RECIPE OUT, where RECIPE holds data/train, data/dev and lang" >&2
  exit 2
fi
recipe=$1 out=$2
root=$(cd "$(dirname "$0")/.." && pwd)
conf=$root/egs/librispeech/conf
data=(--train "$recipe/data/train" --valid "$recipe/data/dev")
run() { "$root/local/python.sh" -m snowfall_like "$@"; }

run pretrain --config "$conf/pretrain-small.yaml" "${data[@]}" --out "$out/encoder" \
  ${PRETRAIN_STEPS:+"training.steps=$PRETRAIN_STEPS"}

# Both runs take the encoder's shape from its folder, and only the first takes its weights.
for start in pretrained:true random:false; do
  exp=$out/${start%:*}
  run train --config "$conf/pretrain-finetune.yaml" "${data[@]}" --lang "$recipe/lang" \
    --out "$exp" "model.extractor.ckpt_file=$out/encoder" \
    "model.extractor.load_pretrain=${start#*:}" ${TRAIN_STEPS:+"training.steps=$TRAIN_STEPS"} >&2
  # An unsure model keeps many paths alive, so the search is narrower than the default.
  wer=$(run decode "$exp" "$recipe/data/dev" --out "$exp/decode" search_beam=14 max_active=2000)
  echo "${start%:*} weights: $wer"
done
