# One change per variant, on eight hard MetaWorld tasks, with the same short training budget.
name: ablation
tasks: [reach, pick-place, push, shelf-place, hand-insert, assembly, stick-pull, soccer]
episodes: 25
overrides: [policy.training.steps=600]
routes: [default, rectified loss alone, the paper's loss constants, Euler at equal calls, diffusion, consistency alone]
variants:
  default: {}
  no rectified loss:
    overrides: [policy.flow.weights.rectified=0, policy.flow.trajectory_every=1]
  no consistency loss:
    overrides: [policy.flow.weights.consistency=0]
  no multistep loss:
    overrides: [policy.flow.weights.multistep=0]
  no smoothness loss:
    overrides: [policy.flow.weights.smooth=0]
  no action loss:
    overrides: [policy.flow.weights.action=0]
  rectified loss alone:
    overrides:
      - policy.flow.weights.consistency=0
      - policy.flow.weights.multistep=0
      - policy.flow.weights.smooth=0
      - policy.flow.weights.action=0
  the paper's loss constants:
    overrides:
      - policy.flow.weights.multistep=0.5
      - policy.flow.weights.action=0.1
      - policy.flow.consistency_gap=0.7
      - policy.flow.consistency_alpha=0.8
      - policy.flow.predicts=velocity
      - policy.flow.trajectory_every=1
  Euler at equal calls:
    overrides: [policy.flow.solver=euler, policy.flow.steps=8]
  diffusion:
    overrides: [policy.objective=diffusion]
  consistency alone:
    overrides:
      - policy.flow.weights.rectified=0
      - policy.flow.weights.multistep=0
      - policy.flow.weights.smooth=0
      - policy.flow.weights.action=0
      - policy.flow.predicts=velocity
      - policy.flow.consistency_gap=0.01
      - policy.flow.solver=euler
      - policy.flow.steps=1
      - policy.flow.solve_until=1
      - policy.flow.trajectory_batch=4096
      - policy.flow.trajectory_every=1
  one view:
    overrides: [sensors.wrist_size=0]
  one shared PointNet:
    overrides: [policy.encoder.shared=true]
  base-frame points, no augmentation:
    overrides: [policy.encoder.tool_relative=false]
  no yaw:
    overrides: [policy.augment.yaw=0]
  no object shifts:
    overrides: [policy.augment.target_shift=0, policy.augment.other_shift=0]
  no tool shift:
    overrides: [policy.augment.tool_shift=0]
  no view mixing:
    overrides: [policy.augment.view_mixing=0]
  no mirror images:
    overrides: [policy.augment.mirror=0]
  no background flag:
    overrides: [policy.clouds.background=false]
  plain AdamW:
    overrides: [policy.training.soap_size=0]
  execute 4 actions:
    overrides: [policy.chunking.execute=4]
