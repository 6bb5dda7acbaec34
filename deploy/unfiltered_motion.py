"""Motions that a robot's own controller plans when it is enabled or parked, which the safety filter cannot limit."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from ..core.constraints import Constraints
from ..core.hardware import Fault

Transition = Literal["enable", "park"]


@dataclass(frozen=True)
class UnfilteredMotion:
    """A predicted motion and the volume that it sweeps.

    Attributes:
        description: A clause for the operator, as in "Spot stows its arm and sits".
        swept_points: (N, 3) in the base frame. The robot stays within `radius` metres of them.
        warning: A further sentence for the operator.
        is_blocked_by_item: Whether the gripper has to release an item first.
    """

    description: str
    swept_points: np.ndarray
    radius: float
    warning: str = ""
    is_blocked_by_item: bool = False


@runtime_checkable
class HasUnfilteredMotions(Protocol):
    """A robot that moves in `enable` or in `close(park=True)`. Each method returns None if it would not move now."""

    def predict_enable_motion(self) -> UnfilteredMotion | None: ...

    def predict_park_motion(self) -> UnfilteredMotion | None: ...


@dataclass(frozen=True)
class MotionReview:
    """The result of checking an unfiltered motion against the keep-out zones.

    Attributes:
        notice: What the operator confirms, with the swept volume's extent. It is empty if nothing moves.
        refusal: Why the motion must not start, if a keep-out zone intersects the swept volume.
    """

    notice: str = ""
    refusal: str | None = None
    is_blocked_by_item: bool = False

    def require_allowed(self) -> None:
        if self.refusal:
            raise Fault(self.refusal)


def review_motion(robot: object, transition: Transition, constraints: Constraints | None) -> MotionReview:
    """Describe the motion that a transition would start now, and check it against the keep-out zones."""
    if not isinstance(robot, HasUnfilteredMotions):
        return MotionReview()
    motion = robot.predict_enable_motion() if transition == "enable" else robot.predict_park_motion()
    if motion is None:
        return MotionReview()
    lower_corner = motion.swept_points.min(axis=0) - motion.radius
    upper_corner = motion.swept_points.max(axis=0) + motion.radius
    extent = ", ".join(
        f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in zip("xyz", lower_corner, upper_corner, strict=True)
    )
    notice = f"{motion.description}, without the safety filter. That sweeps {extent} m in the base frame."
    refusal = None
    for zone_index, zone in enumerate(constraints.keep_out if constraints else ()):
        if zone.distance(motion.swept_points).min() < zone.radius + motion.radius:
            refusal = f"{notice} keep_out[{zone_index}] intersects the swept volume, so the motion is refused."
            break
    return MotionReview(f"{notice} {motion.warning}".strip(), refusal, motion.is_blocked_by_item)
