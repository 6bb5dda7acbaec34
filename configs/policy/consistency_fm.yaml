# Consistency flow matching (arXiv 2407.02398) with FlowPolicy's constants (arXiv 2412.04987): one Euler step.
defaults:
  - simple_dp3
  - _self_

objective: flow
flow:
  weights:
    rectified: 0.0
    consistency: 1.0
    multistep: 0.0
    smooth: 0.0
    action: 0.0
  predicts: velocity
  solver: euler
  steps: 1
  solve_until: 1.0
  consistency_gap: 0.01
  consistency_alpha: 1.0e-5
  trajectory_batch: 4096
  trajectory_every: 1
