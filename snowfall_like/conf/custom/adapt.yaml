# For --init: a short run at a low rate, from a model that `train` wrote. See docs/own-data.md.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
  decode:
    lm_scales: [0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.1, 2.5]
    word_penalties: [-1, 0, 1, 2, 3]
  comparison:
    shared: {objective: {lm_ngrams: 0}}
    controls: [mmi, mmi-slow]
    arms:
      mmi: {loss: {mbr_weight: 0}}
      mmi-slow: {loss: {mbr_weight: 0}, optimizer: {lr: 0.002}}
      mmi-mbr: {loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      mmi-mbr-light: {loss: {mbr_weight: 3, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      mmi-mbr-lm:
        loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
        objective: {lm_ngrams: 300000}
data:
  batch_seconds: 60
  buckets: 20
  pad_multiple: 24
  equalizer_db: 6
  frequency_warp: 0.1
  time_stretch: 0.1
  frequency_mask_bins: 22
  time_masks_per_second: 1.5
  time_mask_frames: 13
loss:
  mbr_weight: 0
objective:
  ctc_warmup: 0
  ctc_weight: 0
  mbr_start: 0.3
  mbr_ramp: 0.1
optimizer:
  name: muon
  lr: 0.004
  muon_iterations: 3
  momentum: 0.9
  decay_share: 0.9
training:
  epochs: 2
  valid_steps: 2000
  checkpoint_steps: 250
