# For real or simulated arms that rotate their end effector. `tcfm train` selects it for their data.
defaults:
  - default
  - _self_

clouds:
  color: true
  persistent_background: true
chunking:
  horizon: 16
  max_prefix: 6
encoder:
  tool_axes: true
  fine_steps: 0.1
augment:
  other_shift: 0.08
  tool_turn: 0.45
  state_noise: 0.4
  prefix_share: 0.6
  prefix_error: 0.6
  nudge: 0.007
  lighting: 0.2
training:
  steps: 12000
