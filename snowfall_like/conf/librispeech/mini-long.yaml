# The mini recipe with a long second run: MMI again at a fresh rate, then MMI + MBR.
# With the --out of a finished mini run, only that run and decoding are repeated.
format_version: 1
include: librispeech/common/mini
data: {time_masks_per_second: 1.0}
recipe:
  fine_tune:
    objective: {mbr_start: 0.65, mbr_ramp: 0.05}
    optimizer: {lr: 0.004, warmup_share: 0.02}
    training: {minutes: 20, seed: 1}  # another seed, so as not to repeat the first run's batches
