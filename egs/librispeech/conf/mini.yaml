# Mini LibriSpeech (5.3 hours) on two CPU cores, in under an hour. See ../RESULTS.md.
format_version: 1
recipe:
  prepare: {speed_perturb: true}
  lang: {g2p: true}
  lm: {order: 3, max_ngrams: 2000000}
  rescore_lm: {order: 4, max_ngrams: 15000000}
  decode:
    lm_scales: [0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.1]
    word_penalties: [-1, 0, 0.5, 1, 1.5, 2, 3]
    options: {search_beam: 18, output_beam: 9, max_active: 3000}
  fine_tune:
    loss: {mbr_weight: 5, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
    objective: {ctc_warmup: 0, mbr_start: 0, mbr_ramp: 0}
    optimizer: {lr: 0.0006, warmup_share: 0.05, decay_share: 0.9}
    training: {steps: 200}
  comparison:
    jobs: 2
    controls: [mmi, mmi-fast, mmi-slow, mmi-ctc]
    arms:
      mmi: {loss: {mbr_weight: 0}}
      mmi-fast: {loss: {mbr_weight: 0}, optimizer: {lr: 0.002}}
      mmi-slow: {loss: {mbr_weight: 0}, optimizer: {lr: 0.00015}}
      mmi-ctc: {loss: {mbr_weight: 0}, objective: {ctc_weight: 0.3}}
      boosted: {loss: {mbr_weight: 0, boost: 0.7}}
      reference: {loss: {}}
      posterior: {loss: {mbr_weight: 5, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      posterior-fast:
        loss: {mbr_weight: 5, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
        optimizer: {lr: 0.002}
      posterior-soft: {loss: {mbr_weight: 5, acoustic_scale: 0.35, lm_scale: 0.6, search_beam: 9}}
      smbr: {loss: {risk: smbr, mbr_weight: 3, acoustic_scale: 0.5, lm_scale: 0.5}}
      mpe: {loss: {risk: mpe, competitors: decoding, mbr_weight: 4, tolerance: 2, search_beam: 12}}
      mwer: {loss: {risk: mwer, mbr_weight: 10, nbest: 8, search_beam: 12}}
    others:
      ctc: {objective: {ctc_warmup: 1}}
model:
  name: tdnn
  options: {width: 192, layers: 10, kernel: 5, front_channels: 16, dropout: 0.05}
data:
  batch_seconds: 110
  pad_multiple: 32
  equalizer_db: 6
  frequency_warp: 0.1
  time_stretch: 0.1
  frequency_mask_bins: 12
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
