# 3D Diffusion Policy (arXiv 2403.03954): base-frame points, a large U-Net, and DDIM.
defaults:
  - default
  - _self_

clouds:
  points: 512
  background: false
  despeckle: false
chunking:
  history: 2
  horizon: 16
  execute: 8
  max_prefix: 0
encoder:
  widths: [64, 128, 256]
  layer_norm: true
  tool_relative: false
head:
  kind: unet
  channels: [512, 1024, 2048]
  time_features: 128
objective: diffusion
augment:
  points: 512
  jitter: 0.0
  mirror: 0.0
training:
  steps: 14000
  batch: 128
  noise_draws: 1
  learning_rate: 1.0e-4
  weight_decay: 1.0e-6
  ema: 0.9999
  soap_size: 0
  start_emphasis: 0.0
