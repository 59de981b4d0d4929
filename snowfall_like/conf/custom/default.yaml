# A start for a few hours of speech on a CPU. docs/own-data.md says what to change for more.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
model:
  name: tdnn
  options:
    width: 256
    layers: 12
    front_blocks: 3
    statistics_every: 4
    subsampling: 3  # each letter and each space needs a frame; at 4, fast speech would be dropped
data:
  batch_seconds: 60
  buckets: 20
  pad_multiple: 24
  equalizer_db: 6
  frequency_warp: 0.1
  time_stretch: 0.1
loss:
  search_beam: 14
  mbr_weight: 0
objective:
  ctc_warmup: 0.15
  mbr_start: 0.85
  mbr_ramp: 0.05
optimizer:
  name: muon
  lr: 0.006
  muon_iterations: 3
  momentum: 0.9
training:
  epochs: 10
  valid_steps: 500
  checkpoint_steps: 250
