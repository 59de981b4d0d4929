# The mini recipe with a long second run and, given --lm-text, a better neural LM, in 135 minutes.
# With the --out of a finished mini run, it keeps that run's data, graph and first model.
format_version: 1
include: librispeech/mini
recipe:
  neural_lm:
    training: {minutes: 24, epochs: 3}
  decode:
    options: {neural_nbest: 100, neural_weight: 0.6}
  fine_tune:
    model:
      options: {dropout: 0.15}
    data:
      frequency_masks: 3
      frequency_mask_bins: 20
      time_masks_per_second: 1.8
      equalizer_db: 8
      frequency_warp: 0.15
      time_stretch: 0.15
    loss: {boost: 0.2}
    objective: {mbr_start: 0.88, mbr_ramp: 0.01}
    optimizer: {lr: 0.006, warmup_share: 0.01}
    training: {steps: null, minutes: 58, seed: 3}  # so as not to repeat the first run's masks
  comparison:
    shared:
      objective: {mbr_start: 0, mbr_ramp: 0}
      optimizer: {lr: 0.0015, warmup_share: 0.05}
      training: {steps: 400, minutes: null}
