# Mini LibriSpeech with a causal TDNN that looks 160 ms ahead.
format_version: 1
include: librispeech/common/mini
model:
  options: {dropout: 0.05, causal: true, right_context: 4}
data: {frequency_mask_bins: 12}
recipe:
  decode:
    lm_scales: [0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.1]
    options: {search_beam: 18, max_active: 3000}
  fine_tune:
    training: {steps: 200}
