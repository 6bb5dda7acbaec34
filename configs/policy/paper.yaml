# The head, losses and sampler of arXiv 2605.08511.
defaults:
  - default
  - _self_

chunking:
  history: 2
  horizon: 16
  execute: 8
head:
  kind: unet
  channels: [256, 512, 1024]
  time_features: 128
flow:
  weights:
    rectified: 1.0
    consistency: 1.0
    multistep: 0.5
    smooth: 0.1
    action: 0.1
  predicts: velocity
  time_power: 1.0
  steps: 30
  solve_until: 1.0
  consistency_gap: 0.7
  consistency_alpha: 0.8
  multistep_draws: 3
  trajectory_batch: 8
  trajectory_every: 1
training:
  steps: 1000
  noise_draws: 1
  learning_rate: 1.0e-3
  ema: 0.9999
  soap_size: 0
  checkpoint_every: 200
