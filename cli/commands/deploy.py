"""Run a policy on a robot. Writes result.json, and every episode to episodes.zarr.

example: tcfm deploy run=runs/cube-place robot=franka_sim episodes=20
"""

from ...workflows.deployment import DeployConfig, deploy_policy

Config = DeployConfig


def run(config: DeployConfig) -> None:
    deploy_policy(**vars(config))
