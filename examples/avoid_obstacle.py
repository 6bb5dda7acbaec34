"""Run the policy from train_and_evaluate.py without torch, and keep its end effector out of a sphere."""

import gymnasium
import numpy as np

from tcfm.core.constraints import Constraints, Sphere
from tcfm.deploy import load_onnx

SEED = 50_000
OBSTACLE = Sphere(centre=(0, 0.72, 0.1), radius=0.04)  # metres, in the robot's base frame

env = gymnasium.make("tcfm.envs:tcfm/MetaWorld-v0", task="pick-place")
policy = load_onnx("runs/pick-place", constraints=Constraints(keep_out=[OBSTACLE], tool_radius=0.01))

observation, info = env.reset(seed=SEED)
policy.reset(seed=SEED)
positions = []
truncated = False
while not (info["success"] or truncated):
    observation, _, _, truncated, info = env.step(policy.act(observation))
    positions.append(observation["state"][:3])

clearance = OBSTACLE.distance(np.array(positions)).min() - OBSTACLE.radius
print(f"Success: {info['success']}. Least clearance: {1000 * clearance:.0f} mm.")
