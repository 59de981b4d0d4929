# Mini LibriSpeech (5.3 hours) on two CPU cores, in about an hour. See egs/librispeech/RESULTS.md.
format_version: 1
include: librispeech/common/mini
model:
  options: {statistics_every: 3, layers: 9}
data:
  batch_seconds: 120
  frequency_mask_bins: 22
  time_masks_per_second: 1.5
  time_mask_frames: 13
loss: {boost: 0.2}
training:
  minutes: 35
  average_checkpoints: 3
recipe:
  neural_lm:  # only with --lm-text
    training: {minutes: 9, epochs: 2}
  decode:
    options: {neural_nbest: 40, neural_batch_tokens: 2048}
  fine_tune:
    loss: {boost: 0}
    training: {steps: 400, average_checkpoints: 1}
  comparison:
    jobs: 2
    shared: {objective: {lm_ngrams: 0}}
    controls: [mmi, mmi-slow, mmi-words]
    arms:
      mmi: {loss: {mbr_weight: 0}}
      mmi-slow: {loss: {mbr_weight: 0}, optimizer: {lr: 0.0004}}
      mmi-words: {loss: {mbr_weight: 0, denominator: decoding, search_beam: 16}}
      mmi-mbr: {loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}}
      mmi-mbr-lm:
        loss: {mbr_weight: 25, acoustic_scale: 0.6, lm_scale: 0.8, search_beam: 12}
        objective: {lm_ngrams: 300000}
