format_version: 1
encoder:
  input_dim: 24
  downsample_rate: 1
  hidden_size: 8
  num_hidden_layers: 1
  num_attention_heads: 2
  intermediate_size: 8
  hidden_act: gelu
  hidden_dropout_prob: 0.1
  attention_probs_dropout_prob: 0.1
  initializer_range: 0.02
  layer_norm_eps: 1.0e-12
  share_layer: false
  pre_layer_norm: false
  local_start: false
  max_input_length: 0
  front_end:
    name: fbank
    options:
      dim: 24
alteration:
  time_proportion: 0.15
  span_frames: 7
  zero_probability: 0.8
  replace_probability: 0.1
  max_band: 16
  noise_probability: 0.15
  noise_deviation: 0.2
data:
  batch_seconds: 200.0
  buckets: 60
  pad_multiple: 1
  max_hours: null
  pad_to_bucket: null
  workers: null
  frequency_masks: 0
  frequency_mask_bins: 15
  time_masks_per_second: 0.0
  time_mask_frames: 20
  time_warp_frames: 0
  gain_db: 0.0
  equalizer_db: 0.0
  frequency_warp: 0.0
  time_stretch: 0.0
optimizer:
  name: AdamW
  lr: 0.01
  eps: 1.0e-08
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.999
  momentum: 0.95
  muon_iterations: 5
  schedule: linear
  warmup_steps: 4000
  warmup_share: 0.07
  decay_share: 0.5
  final_lr_scale: 0.0
  teacher_forcing_start: 1.0
  teacher_forcing_end: 1.0
  teacher_forcing_steps: 1
training:
  steps: 30
  epochs: null
  minutes: null
  seed: 0
  device: cpu
  precision: float32
  clip_value: 5.0
  clip_norm: null
  accumulation: 1
  log_steps: 50
  valid_steps: 1000
  checkpoint_steps: 500
  keep_checkpoints: 3
  average_checkpoints: 1
  ema_decay: null
  max_skipped_steps: 25
  loss_scale_steps: 2000
target: input
spectrogram_bins: 1025
init: null
init_parts:
- encoder
- head
save: all
attention_maps: false
picture_frames: 600
