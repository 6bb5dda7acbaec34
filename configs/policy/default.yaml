# A compact MLP head, trained with the trajectory-consistency losses and sampled with RK4.
# The docstrings in policy/config.py and core/policy_spec.py describe each key.
clouds:
  points: 256
  color: false
  wrist_radius: 0.22
  table_margin: 0.004
  background: true
  crop: null
  despeckle: true
  persistent_background: false
chunking:
  history: 1
  horizon: 8
  execute: 2
  max_prefix: 4
encoder:
  widths: [32, 64, 96]
  features: 64
  layer_norm: false
  shared: false
  tool_relative: true
  tool_axes: false
  fine_steps: 0.0
head:
  kind: mlp
  channels: [128, 128, 128]
  time_features: 16
  kernel: 5
  blocks: 2
objective: flow
flow:
  weights:
    rectified: 1.0
    consistency: 1.0
    multistep: 0.2
    smooth: 0.1
    action: 0.02
  predicts: sample
  min_remaining: 0.2
  time_power: 2.0
  solver: rk4
  steps: 2
  solve_until: 0.8
  consistency_gap: 0.05
  consistency_alpha: 1.0e-5
  segments: 2
  multistep_draws: 1
  trajectory_batch: 32
  trajectory_every: 16
diffusion:
  levels: 100
  steps: 10
augment:
  points: 128
  jitter: 0.001
  yaw: 1.0
  target_shift: 0.35
  other_shift: 0.06
  tool_shift: 0.012
  view_mixing: 0.5
  mirror: 0.5
  tool_turn: 0.0
  state_noise: 0.0
  prefix_share: 0.25
  prefix_error: 0.0
  nudge: 0.0
  lighting: 0.0
training:
  steps: 3000
  batch: 64
  noise_draws: 4
  start_emphasis: 3.0
  learning_rate: 4.0e-3
  weight_decay: 0.01
  ema: 0.995
  soap_size: 20000
  precision: auto
  checkpoint_every: 500
