# What mini and mini-streaming share: the graph, the TDNN, a run with MMI and one with MBR too.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
  lang: {g2p: true}
  lm: {order: 3, max_ngrams: 2000000, add_words: cmudict}
  rescore_lm: {order: 4, max_ngrams: 15000000, add_words: cmudict}
  pronunciation_probabilities: true
  decode:
    lm_scales: [1.0, 1.2, 1.4, 1.6, 1.8, 2.1, 2.5]
    word_penalties: [-1, 0, 0.5, 1, 1.5, 2, 3]
    options: {search_beam: 24, output_beam: 9, max_active: 7000}
  fine_tune:
    loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
    objective: {ctc_warmup: 0, mbr_start: 0, mbr_ramp: 0, lm_ngrams: 300000}
    optimizer: {lr: 0.0015, warmup_share: 0.05, decay_share: 0.9}
model:
  name: tdnn
  options: {width: 192, layers: 10, kernel: 5, front_blocks: 3, dropout: 0.1}
data:
  batch_seconds: 110
  pad_multiple: 32
  equalizer_db: 6
  frequency_warp: 0.1
  time_stretch: 0.1
  margin_seconds: 0.3
  frequency_mask_bins: 18
  time_mask_frames: 10
loss:
  mbr_weight: 0
objective:
  ctc_warmup: 0.02
  ctc_weight: 0
optimizer:
  name: muon
  lr: 0.008
  weight_decay: 0.1
  muon_iterations: 3
  momentum: 0.9
  warmup_share: 0.01
  decay_share: 0.9
training:
  minutes: 30
  log_steps: 100
  valid_steps: 2000
