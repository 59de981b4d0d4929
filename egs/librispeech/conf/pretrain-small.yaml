# A small TERA encoder for about three minutes on two cores.
encoder:
  downsample_rate: 3
  hidden_size: 192
  num_hidden_layers: 2
  num_attention_heads: 4
  intermediate_size: 512
  # So short a run sees little of the data twice, and dropout is slow on a CPU.
  hidden_dropout_prob: 0.0
  attention_probs_dropout_prob: 0.0
  max_input_length: 300
alteration:
  time_proportion: 0.25  # more to learn from in each batch than TERA's 0.15
data:
  batch_seconds: 60
  pad_multiple: 300
optimizer:
  name: muon
  lr: 0.004
  betas: [0.9, 0.98]
  schedule: hold
training:
  minutes: 3
  log_steps: 200
  valid_steps: 100000
  checkpoint_steps: 1000
