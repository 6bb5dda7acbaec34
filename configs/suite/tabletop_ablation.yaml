# The paper's two baselines and four ablations, with the same network, data and short training budget.
name: tabletop_ablation
tasks: [pot-and-lid]
episodes: 30
overrides: [policy=tabletop, paper_demonstrations=true, policy.training.steps=3000]
variants:
  tabletop: {}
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
  no multistep loss:
    overrides: [policy.flow.weights.multistep=0]
  no smoothness loss:
    overrides: [policy.flow.weights.smooth=0]
  Euler at equal calls:
    overrides: [policy.flow.solver=euler, policy.flow.steps=8]
  one shared PointNet:
    overrides: [policy.encoder.shared=true]
