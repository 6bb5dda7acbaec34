"""Record demonstrations on a robot by teleoperation, with raw depth, calibration and measured timestamps.

example: tcfm record robot=franka teleop=spacemouse episodes=30 out=data/pour.zarr
"""

from ...workflows.recording import RecordConfig, record_demonstrations

Config = RecordConfig


def run(config: RecordConfig) -> None:
    record_demonstrations(**vars(config))
