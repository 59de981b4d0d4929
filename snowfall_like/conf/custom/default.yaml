# From random weights, on a CPU, for any amount of speech. See docs/own-data.md.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
model:
  options:
    subsampling: 3  # each letter and each space needs a frame; at 4, fast speech would be dropped
    normalisation: level
data:
  buckets: 20
  pad_multiple: 24
  equalizer_db: 6
  frequency_warp: 0.1
  time_stretch: 0.1
  margin_seconds: 0.3
  join_seconds: 12
loss:
  boost: 0.5
  search_beam: 14
  mbr_weight: 0
objective:
  ctc_warmup: 0
  ctc_weight: 0.1  # MMI alone leaves rare tokens scores that only P makes up for
  whole_words: 0.3
  mbr_start: 0.85
  mbr_ramp: 0.05
optimizer:
  name: muon
  lr: 0.008
  weight_decay: 0.1
  muon_iterations: 3
  momentum: 0.9
  warmup_share: 0.03
  decay_share: 0.8
training:
  checkpoint_steps: 250
by_hours:  # of the training set with its copies at other speeds: three times the speech
  0:
    model: &small {name: tdnn, options: {width: 128, layers: 6, kernel: 5, front_blocks: 1}}
    data: {batch_seconds: 30}
    training: {steps: 800}
  0.2:
    model: *small
    data: {batch_seconds: 30}
    training: {steps: 3500}
  3:
    model: {name: tdnn, options: {width: 192, layers: 9, kernel: 5, front_blocks: 2}}
    data: {batch_seconds: 45}
    training: {epochs: 16}
  15:
    model: {name: tdnn, options: {width: 192, layers: 9, kernel: 5, front_blocks: 3}}
    data: {batch_seconds: 90}
    training: {epochs: 10}
  45:
    model: {name: tdnn, options: {width: 256, layers: 12, front_blocks: 3}}
    data: {batch_seconds: 120}
    training: {epochs: 10}
