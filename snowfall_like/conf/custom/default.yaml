# A start for a few hours of speech on a CPU. docs/own-data.md says what to change for more.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
model:
  name: tdnn
  # Each letter and each space needs an output frame; at 4, fast speech would be dropped.
  options: {width: 256, layers: 12, subsampling: 3, front_channels: 16}
data:
  batch_seconds: 60
  buckets: 20
  pad_multiple: 24
loss:
  search_beam: 14
  mbr_weight: 0
objective:
  ctc_warmup: 0.15
  mbr_start: 0.85
  mbr_ramp: 0.05
optimizer:
  lr: 0.003
training:
  epochs: 10
  valid_steps: 500
  checkpoint_steps: 250
