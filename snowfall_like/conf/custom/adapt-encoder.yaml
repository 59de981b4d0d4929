# For --pretrained with a CTC model, and --init with an imported one. See docs/pretrained.md.
format_version: 1
recipe:
  prepare: {front_end: waveform, speed_perturb: true}
  decode:
    lm_scales: [0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.8]
    word_penalties: [-3, -2, -1, 0, 0.5, 1, 2, 3]
    options: {search_beam: 18, max_active: 2000, level_jump_db: 0}
  comparison:
    controls: [ctc, ctc-fast]
    prior_scales: [0, 0.25, 0.5]
    arms:
      ctc: {objective: {ctc_warmup: 1}}
      ctc-fast: {objective: {ctc_warmup: 1}, optimizer: &fast {encoder_lr: 0.0014}}
      mmi: {loss: {mbr_weight: 0}}
      mmi-mbr: {loss: &risk {mbr_weight: 3, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      mmi-mbr-fast: {loss: *risk, optimizer: *fast}
      mmi-mbr-seen: {loss: *risk, objective: {lm_folds: 0}}
model:
  encoder: {frozen: none, rank: 16, dropout: 0, time_mask_share: 0.1, channel_mask_share: 0.2}
data:
  batch_seconds: 32
  buckets: 30
  max_valid_hours: 0.1
loss: *risk
objective:
  ctc_warmup: 0
  ctc_weight: 1  # so that the model still decodes greedily, as transformers does
  mbr_start: 0
  mbr_ramp: 0
  lm_folds: 4
optimizer:
  lr: 0.0001  # the head's, which must not forget the tokens that a small corpus lacks
  encoder_lr: 0.001
  decay_share: 0.8
training:
  clip_norm: 0.5  # one rare batch with a huge gradient would mislead Adam for many steps
  log_steps: 25
  valid_steps: 250
  checkpoint_steps: 100
by_hours:  # of the training set with its copies at other speeds: three times the speech
  0: {training: {epochs: 3}}
  1.5: {training: {steps: 900}}  # with Parakeet on two cores, the recipe then fits an hour
  16: {training: {epochs: 0.5}}
