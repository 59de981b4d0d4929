# A Conformer on all 960 hours of LibriSpeech, for a GPU. It has never been run in full: the
# settings are customary ones, not tuned ones, and the tests take only a few steps with them.
format_version: 1
include: librispeech/100h
recipe:
  corpus:
    train: [train-clean-100, train-clean-360, train-other-500]
    test: [dev-other, test-clean, test-other]
model:
  options: {width: 512, heads: 8}
data: {batch_seconds: 200}
objective: {ctc_warmup: 0.05}
training: {epochs: 10, accumulation: 4}
