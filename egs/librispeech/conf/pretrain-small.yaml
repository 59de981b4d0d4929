# A small TERA encoder, for about three minutes on one CPU core.
encoder:
  downsample_rate: 4
  hidden_size: 128
  num_hidden_layers: 2
  num_attention_heads: 4
  intermediate_size: 256
  initializer_range: 0.05  # BERT's 0.02 is made for a width of 768
  # So short a run cannot overfit, and dropout is slow on a CPU.
  hidden_dropout_prob: 0.0
  attention_probs_dropout_prob: 0.0
  max_input_length: 192  # attention is cheap, and learns sooner which frames are neighbours
alteration:
  time_proportion: 0.25  # more to learn from in each batch than TERA's 0.15
data:
  batch_seconds: 40
  pad_multiple: 192
optimizer:
  name: muon
  lr: 0.006
  betas: [0.9, 0.98]
  muon_iterations: 4
  schedule: hold
  warmup_share: 0.03
training:
  steps: 1600
  log_steps: 100
  valid_steps: 100000
