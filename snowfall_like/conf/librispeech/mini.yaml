# Mini LibriSpeech (5.3 hours) on two CPU cores, in under an hour. See egs/librispeech/RESULTS.md.
format_version: 1
include: librispeech/common/mini
model:
  options: {front_channels: 32, front_blocks: 1, statistics_every: 3, layers: 9}
data:
  batch_seconds: 120
  frequency_mask_bins: 22
  time_masks_per_second: 1.5
  time_mask_frames: 13
training:
  minutes: 43
recipe:
  fine_tune:
    training: {steps: 400}
  comparison:
    jobs: 2
    controls: [mmi, mmi-slow, mmi-words]
    arms:
      mmi: {loss: {mbr_weight: 0}}
      mmi-slow: {loss: {mbr_weight: 0}, optimizer: {lr: 0.0004}}
      mmi-words: {loss: {mbr_weight: 0, denominator: decoding, search_beam: 16}}
      boosted: {loss: {mbr_weight: 0, boost: 0.7}}
      reference: {loss: {}}
      posterior: {loss: {mbr_weight: 5, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      posterior-heavy:
        loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
      posterior-tolerant:
        loss: {mbr_weight: 15, acoustic_scale: 0.4, lm_scale: 0.6, search_beam: 9, tolerance: 1}
      posterior-tokens:
        loss: {mbr_weight: 10, acoustic_scale: 0.6, lm_scale: 1, search_beam: 12, labels: tokens}
      posterior-words:
        loss:
          denominator: decoding
          mbr_weight: 8
          acoustic_scale: 0.6
          lm_scale: 0.8
          search_beam: 14
      smbr: {loss: {risk: smbr, mbr_weight: 3, acoustic_scale: 0.7, lm_scale: 0.7}}
      mpe: {loss: {risk: mpe, competitors: decoding, mbr_weight: 4, tolerance: 2, search_beam: 14}}
      mwer: {loss: {risk: mwer, mbr_weight: 10, nbest: 8, search_beam: 12}}
    others:
      ctc: {objective: {ctc_warmup: 1}}
