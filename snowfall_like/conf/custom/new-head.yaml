# For --pretrained with a new head: a small TDNN on the frozen encoder. See docs/pretrained.md.
format_version: 1
recipe:
  decode:
    lm_scales: [0.6, 0.8, 1.0, 1.25, 1.5]
    word_penalties: [-1, 0, 0.5, 1, 2]
    options: {search_beam: 18, max_active: 2000, level_jump_db: 0}
model:
  name: tdnn
  options: {width: 192, layers: 3, kernel: 7}
  encoder: {frozen: all, layers: alternate, time_mask_share: 0.1, channel_mask_share: 0.2}
data:
  batch_seconds: 30
  buckets: 30
loss:
  mbr_weight: 0
objective:
  ctc_warmup: 0.03
  ctc_weight: 0
optimizer:
  name: muon
  lr: 0.004
  weight_decay: 0.1
  muon_iterations: 3
  momentum: 0.9
  warmup_share: 0.02
  decay_share: 0.9
training:
  epochs: 5
  valid_steps: 2000
