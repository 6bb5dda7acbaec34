"""Tool poses, pose deltas and timed paths.

A pose is (..., 7): x, y, z in metres, followed by a unit quaternion in the order x, y, z, w. The tool's z axis points
out between the fingers, which close along its y axis. A delta is (..., 6): a translation in metres, followed by a
rotation vector in radians, both along the base frame's axes.

These functions broadcast, and need only NumPy. The safety filter's compiled kernels cannot call them, and use
`kinematics.integrate_steps` and `stopping_path.limit_step`, which the tests compare with them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from .geometry import quaternions
from .geometry.rotations import to_rotation
from .geometry.transforms import make_transform

QUATERNION_TOLERANCE = 1e-3
MIN_SEGMENT_SECONDS = 1e-3


def is_pose(poses: np.ndarray) -> bool:
    """Return whether `poses` is (..., 7), finite, and has unit quaternions."""
    if poses.shape[-1] != 7 or not np.isfinite(poses).all():
        return False
    quaternion_norms = np.linalg.norm(poses[..., 3:], axis=-1)
    return bool((np.abs(quaternion_norms - 1) < QUATERNION_TOLERANCE).all())


def get_rotation(poses: np.ndarray) -> Rotation:
    """Return the orientations of (..., 7) poses."""
    return Rotation.from_quat(poses[..., 3:])


def get_rotation_matrix(poses: np.ndarray) -> np.ndarray:
    """Return the (..., 3, 3) orientations of (..., 7) poses. The columns are the tool's axes."""
    return quaternions.to_rotation_matrix(poses[..., 3:])


def to_matrix(pose: np.ndarray) -> np.ndarray:
    """Convert a (7,) pose to a (4, 4) transform."""
    return make_transform(get_rotation_matrix(pose), pose[:3])


def from_matrix(matrix: np.ndarray) -> np.ndarray:
    """Convert a (4, 4) transform to a (7,) pose."""
    return np.append(matrix[:3, 3], Rotation.from_matrix(matrix[:3, :3]).as_quat())


def poses_from_states(states: np.ndarray) -> np.ndarray:
    """Return the (N, 7) poses in a cell's (N, state_dim) states, which begin with a position and a 6D rotation."""
    return np.hstack([states[:, :3], to_rotation(states[:, 3:9], "6d").as_quat()])


def apply_pose_delta(poses: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """Return (..., 7) poses moved by (..., 6) deltas. The rotation is about the tool's own position."""
    positions = poses[..., :3] + deltas[..., :3]
    orientations = quaternions.multiply(quaternions.from_rotation_vector(deltas[..., 3:]), poses[..., 3:])
    return np.concatenate([positions, orientations], axis=-1)


def compute_pose_delta(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the (..., 6) deltas that move the (..., 7) poses `start` to `end`."""
    translation = end[..., :3] - start[..., :3]
    rotation = quaternions.multiply(end[..., 3:], quaternions.CONJUGATE_SIGNS * start[..., 3:])
    return np.concatenate([translation, quaternions.to_rotation_vector(rotation)], axis=-1)


def compute_delta_norms(deltas: np.ndarray) -> np.ndarray:
    """Return the (..., 2) distance in metres and angle in radians of (..., 6) deltas."""
    return np.sqrt(np.square(deltas).reshape(*deltas.shape[:-1], 2, 3).sum(axis=-1))


def clip_delta_norms(delta: np.ndarray, max_norms: np.ndarray) -> np.ndarray:
    """Scale a (6,) delta's translation and rotation down to at most (2,) `max_norms`, in metres and radians."""
    scales = max_norms / np.maximum(compute_delta_norms(delta), max_norms)
    return delta * np.repeat(scales, 3)


@dataclass(frozen=True)
class TimedPath:
    """A command to a robot: interpolate linearly between timed poses, and then hold the last.

    Attributes:
        times: (n,) increasing seconds of `time.monotonic`. The first is close to the current time.
        poses: (n, 7) in the base frame.
        closed: Whether the gripper should be closed. None leaves it unchanged.
    """

    times: np.ndarray
    poses: np.ndarray
    closed: bool | None = None

    def at(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (7,) pose and the (6,) twist, in m/s and rad/s, at `time`."""
        end_index = int(np.searchsorted(self.times, time, side="right"))
        if not 0 < end_index < len(self.times):
            return self.poses[max(0, end_index - 1)], np.zeros(6)
        start_index = end_index - 1
        start_pose = self.poses[start_index]
        start_time = self.times[start_index]
        twist = compute_pose_delta(start_pose, self.poses[end_index]) / (self.times[end_index] - start_time)
        return apply_pose_delta(start_pose, twist * (time - start_time)), twist

    def prepend_current_pose(self, previous_path: TimedPath | None, now: float) -> TimedPath:
        """Prepend the pose of `previous_path` at `now`, so that the target is continuous when this path replaces it."""
        if previous_path is None or now > self.times[0] - MIN_SEGMENT_SECONDS:
            return self
        current_pose, _ = previous_path.at(now)
        return TimedPath(np.append(now, self.times), np.vstack([current_pose, self.poses]), self.closed)
