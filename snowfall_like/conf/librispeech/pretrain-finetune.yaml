# One hour of transcripts on top of the encoder of pretrain-small.yaml, which is fine-tuned too.
# Give that encoder's folder as model.extractor.ckpt_file. See docs/pretraining.md.
model:
  name: tdnn
  options: {width: 128, layers: 3, kernel: 5, dropout: 0.05}
  extractor: {no_grad: false}
data:
  max_hours: 1
  batch_seconds: 40
  pad_multiple: 128
  frequency_warp: 0.08
  frequency_mask_bins: 8
  time_mask_frames: 8
loss:
  mbr_weight: 0  # its search would take more of so short a run than it gives back
objective:
  ctc_warmup: 0.4
optimizer:
  name: muon
  lr: 0.004
  muon_iterations: 4
  weight_decay: 0.05
training:
  steps: 600
  log_steps: 50
  valid_steps: 100000
