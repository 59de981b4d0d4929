# The mini recipe with a neural LM for rescoring, which needs --lm-text.
# With the --out of a finished mini run, only that LM and decoding are added.
format_version: 1
include: librispeech/mini
recipe:
  neural_lm:
    training: {minutes: 45}
  decode:
    options: {neural_nbest: 20, neural_batch_tokens: 2048}
