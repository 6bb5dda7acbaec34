"""Play a recorded episode's actions on a robot, open loop, and report how closely the tool followed its path.

example: tcfm replay data=data/pour.zarr episode=0 robot=franka
"""

from ...workflows.replay import ReplayConfig, replay_episode

Config = ReplayConfig


def run(config: ReplayConfig) -> None:
    replay_episode(**vars(config))
