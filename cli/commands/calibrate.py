"""Find a camera's pose from images of a ChArUco board and the robot's pose at each.

example: tcfm calibrate print=board.png
         tcfm calibrate robot=franka camera=fixed teleop=spacemouse views=views
         tcfm calibrate poses=views/poses.csv intrinsics=views/intrinsics.txt mount=fixed out=fixed.yaml
"""

from ...workflows.calibration import CalibrateConfig, calibrate_camera

Config = CalibrateConfig


def run(config: CalibrateConfig) -> None:
    calibrate_camera(**vars(config))
