"""Environment settings, in their own module so that commands can read them without importing a simulator."""

from dataclasses import dataclass

from ..core.errors import require, require_range


@dataclass
class Sensors:
    """The simulated cameras of a MetaWorld task.

    Attributes:
        fixed_size: The side of the fixed camera's square image, in pixels. 0 removes the camera.
        wrist_size: The side of the wrist camera's square image, in pixels. 0 removes the camera.
        color: Whether each view also has a colour image, with one flat colour per object.
        noise: The standard deviation of depth at a range of 1 m, in metres. It grows with the square of the range.
        holes: The fraction of depth pixels that have no reading.
        calibration_offset: The fixed camera's position error, in metres. Each episode samples its direction.
        calibration_angle: The fixed camera's orientation error, in radians. Each episode samples its axis.
        distractor: Whether to add a box at a random free position on the table. It is visible, but has no collisions.
    """

    fixed_size: int = 224
    wrist_size: int = 64
    color: bool = False
    noise: float = 0.0
    holes: float = 0.0
    calibration_offset: float = 0.0
    calibration_angle: float = 0.0
    distractor: bool = False

    def __post_init__(self) -> None:
        require_range("sensors.fixed_size", self.fixed_size, 0, 2048)
        require_range("sensors.wrist_size", self.wrist_size, 0, 2048)
        require_range("sensors.holes", self.holes, 0, 0.99)
        for name in ("noise", "calibration_offset", "calibration_angle"):
            require_range(f"sensors.{name}", getattr(self, name), 0, 0.1)
        require(self.fixed_size or self.wrist_size, "sensors.fixed_size and sensors.wrist_size cannot both be 0.")
