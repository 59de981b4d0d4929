# For --init: a short run at a low rate, from a model that `train` wrote. See docs/own-data.md.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
  decode:
    lm_scales: [0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.1]
    word_penalties: [-1, 0, 1, 2, 3]
data:
  batch_seconds: 60
  buckets: 20
  pad_multiple: 24
loss:
  mbr_weight: 0
objective:
  ctc_warmup: 0
  ctc_weight: 0
  mbr_start: 0.3
  mbr_ramp: 0.1
optimizer:
  name: muon
  lr: 0.004
  muon_iterations: 3
  momentum: 0.9
  decay_share: 0.9
training:
  epochs: 2
  valid_steps: 2000
  checkpoint_steps: 250
