# A Conformer on 100 hours of LibriSpeech, for a GPU. It has never been run in full: the
# settings are customary ones, not tuned ones, and the tests take only a few steps with them.
format_version: 1
recipe:
  corpus:
    train: [train-clean-100]
    dev: dev-clean
    test: [test-clean, test-other]
  prepare: {speed_perturb: true}
  # These two are for --lm-text. Without it the official pruned trigrams take their places.
  lm: {order: 3, max_ngrams: 3000000}
  rescore_lm: {order: 4, max_ngrams: 30000000}
  pronunciation_probabilities: true
  decode:
    lm_scales: [0.6, 0.8, 1.0, 1.25, 1.5, 1.8, 2.1]
model:
  name: conformer
  options: {width: 256, layers: 12, heads: 4, kernel: 31}
data:
  batch_seconds: 300
  frequency_mask_bins: 27
  time_mask_frames: 40
  time_warp_frames: 40
# The MBR term is the one that wins in the mini recipe, with competitors from the decoder's LM.
loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
objective:
  lm_ngrams: 300000
  ctc_warmup: 0.1
  mbr_start: 0.9
  mbr_ramp: 0.03
optimizer:
  lr: 0.001
  schedule: cosine
training:
  epochs: 15
  accumulation: 1
  valid_steps: 2000
  checkpoint_steps: 1000
  average_checkpoints: 5
