# A small encoder, for about five minutes on one CPU core. So short a run learns time spans alone.
encoder:
  downsample_rate: 2
  hidden_size: 160
  num_hidden_layers: 2
  num_attention_heads: 4
  intermediate_size: 256
  initializer_range: 0.04  # BERT's 0.02 is made for a width of 768
  # So short a run cannot overfit, and dropout is slow on a CPU.
  hidden_dropout_prob: 0.0
  attention_probs_dropout_prob: 0.0
  local_start: true
  max_input_length: 128  # keeps attention cheap
alteration:
  time_proportion: 0.25  # more to learn from in each batch than TERA's 0.15
  zero_probability: 1.0
  replace_probability: 0.0
  max_band: 0
  noise_probability: 0.0
data:
  batch_seconds: 20
  pad_multiple: 128
optimizer:
  name: muon
  lr: 0.003
  betas: [0.9, 0.98]
  momentum: 0.9
  muon_iterations: 3
  schedule: hold
  warmup_share: 0.01
  decay_share: 0.9
training:
  steps: 2800
  log_steps: 200
  valid_steps: 100000
