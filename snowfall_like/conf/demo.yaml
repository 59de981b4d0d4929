# A small model and a fixed number of steps, so that every machine gets about the same result.
format_version: 1
recipe:
  lm: {order: 2}
  decode:
    # One pair: there is little to tune, and a sweep would have to compile the lattice kernels.
    lm_scales: [1.0]
    word_penalties: [0.0]
model:
  name: tdnn
  options: {width: 128, layers: 4, kernel: 5, subsampling: 3, front_channels: 0, dropout: 0.05}
data:
  batch_seconds: 30
  buckets: 8
  pad_multiple: 24
  frequency_mask_bins: 6
  time_mask_frames: 5
loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}  # the mini recipe's
objective:
  lm_ngrams: 0
  ctc_warmup: 0.1
  mbr_start: 0.7
optimizer:
  lr: 0.005
training:
  steps: 300
  log_steps: 20
  valid_steps: 100
  checkpoint_steps: 100
