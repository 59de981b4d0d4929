by_hours:
  0:
    training:
      epochs: 3
  1.5:
    training:
      steps: 650
  12:
    training:
      epochs: 0.5
data:
  batch_seconds: 32
  buckets: 30
  max_valid_hours: 0.1
loss:
  acoustic_scale: 0.6
  lm_scale: 0.8
  mbr_weight: 3
  search_beam: 12
model:
  encoder:
    channel_mask_share: 0.2
    dropout: 0
    frozen: none
    rank: 2
    time_mask_share: 0.1
objective:
  ctc_warmup: 0
  ctc_weight: 1
  lm_folds: 4
  mbr_ramp: 0
  mbr_start: 0
optimizer:
  decay_share: 0.8
  encoder_lr: 0.0007
  lr: 0.0001
training:
  device: cpu
  precision: float32
  steps: 3
