# Mini LibriSpeech on Whisper's frozen encoder, on two CPU cores. See egs/librispeech/RESULTS.md.
format_version: 1
recipe:
  prepare: {front_end: waveform}
  lang: {g2p: true}
  lm: {order: 3, max_ngrams: 2000000, add_words: cmudict}
  rescore_lm: {order: 4, max_ngrams: 15000000, add_words: cmudict}
  pronunciation_probabilities: true
  decode:
    lm_scales: [0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8]
    word_penalties: [-1, 0, 0.5, 1, 1.5, 2, 3]
    options: {search_beam: 24, output_beam: 9, max_active: 7000, level_jump_db: 0}
model:
  name: tdnn
  options: {width: 192, layers: 3, kernel: 5, subsampling: 2, dropout: 0.1}
  encoder:
    name: openai/whisper-small
    frozen: all
    layers: [8, 9, 10, 11, 12]
    time_mask_share: 0.1
    time_mask_frames: 3
    channel_mask_share: 0.2
data:
  batch_seconds: 60
loss:
  mbr_weight: 0
objective:
  ctc_warmup: 0.02
  ctc_weight: 0
optimizer:
  name: muon
  lr: 0.005
  weight_decay: 0.1
  muon_iterations: 3
  momentum: 0.9
  warmup_share: 0.01
  decay_share: 0.9
training:
  epochs: 8
  log_steps: 100
  valid_steps: 2000
  checkpoint_steps: 1000
