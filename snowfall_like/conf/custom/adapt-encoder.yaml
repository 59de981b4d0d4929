# For --pretrained with a CTC model, and --init with an imported one. See docs/pretrained.md.
format_version: 1
recipe:
  prepare: {front_end: waveform}
  decode:
    lm_scales: [0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.8]
    word_penalties: [-3, -2, -1, 0, 0.5, 1, 2, 3]
    options: {search_beam: 18, max_active: 2000, level_jump_db: 0}
  comparison:
    shared: {objective: {lm_ngrams: 0}}
    controls: [ctc, ctc-slow, ctc-fast]
    seeds: [1]
    arms:
      mmi: {loss: {mbr_weight: 0}}
      ctc: {objective: {ctc_warmup: 1}}
      mmi-mbr: {loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      ctc-slow: {objective: {ctc_warmup: 1}, optimizer: {encoder_lr: 0.0001}}
      ctc-fast: {objective: {ctc_warmup: 1}, optimizer: {encoder_lr: 0.0007}}
      mmi-mbr-light: {loss: {mbr_weight: 3, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
model:
  encoder: {frozen: -2, dropout: 0}
data:
  batch_seconds: 15
  buckets: 30
loss:
  mbr_weight: 0
objective:
  ctc_warmup: 0
  ctc_weight: 0
  mbr_start: 0
  mbr_ramp: 0
optimizer:
  lr: 0.001
  encoder_lr: 0.0003
  decay_share: 0.8
training:
  epochs: 1
  log_steps: 100
  valid_steps: 2000
