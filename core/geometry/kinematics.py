"""Forward and differential inverse kinematics of a serial chain, compiled, since the safety filter calls them often."""

from typing import NamedTuple

import numba
import numpy as np

IK_DAMPING = 0.02  # keeps the joint steps bounded at a singularity
IK_ITERATIONS = 2
ROTATION_WEIGHT = 0.3  # metres per radian, in the inverse kinematics' error


class KinematicChain(NamedTuple):
    """Parts are the links from the root to the hand, followed by the jaws, which are children of the hand.

    Attributes:
        origins: (parts, 4, 4) each part's frame in its parent's, at zero motion.
        motions: (parts, 6) its translation and rotation vector per unit of its joint, or per metre of opening.
        joint_indices: (links,) the joint that moves each link, or -1.
        hand_from_tool: (4, 4).
    """

    origins: np.ndarray
    motions: np.ndarray
    joint_indices: np.ndarray
    hand_from_tool: np.ndarray


@numba.njit(cache=True, nogil=True)
def transform_from_step(step: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform of a (6,) translation and rotation vector."""
    transform = np.eye(4)
    angle = np.sqrt(step[3] ** 2 + step[4] ** 2 + step[5] ** 2)
    for row in range(3):
        transform[row, 3] = step[row]
        if angle:
            second = (row + 1) % 3
            third = (row + 2) % 3
            for column in range(3):
                transform[row, column] = step[3 + row] * step[3 + column] * (1 - np.cos(angle)) / angle**2
            transform[row, row] += np.cos(angle)
            transform[row, second] -= step[3 + third] * np.sin(angle) / angle
            transform[row, third] += step[3 + second] * np.sin(angle) / angle
    return transform


@numba.njit(cache=True, nogil=True)
def apply_step(transform: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return a (4, 4) pose after a (6,) step along and about the base's axes."""
    result = transform_from_step(step) @ transform
    for axis in range(3):
        result[axis, 3] = transform[axis, 3] + step[axis]
    return result


@numba.njit(cache=True, nogil=True)
def integrate_steps(pose: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the (n + 1, 7) poses from a (7,) one along (n, 6) consecutive steps."""
    poses = np.empty((len(steps) + 1, 7))
    for column in range(7):
        poses[0, column] = pose[column]
    for index in range(len(steps)):
        half_angle = max(np.sqrt(steps[index, 3] ** 2 + steps[index, 4] ** 2 + steps[index, 5] ** 2) / 2, 1e-30)
        vector = steps[index, 3:] * (np.sin(half_angle) / half_angle / 2)
        previous = poses[index, 3:]
        poses[index + 1, 6] = np.cos(half_angle) * previous[3]
        for axis in range(3):
            second = (axis + 1) % 3
            third = (axis + 2) % 3
            poses[index + 1, axis] = poses[index, axis] + steps[index, axis]
            cross = vector[second] * previous[third] - vector[third] * previous[second]
            poses[index + 1, 3 + axis] = np.cos(half_angle) * previous[axis] + previous[3] * vector[axis] + cross
            poses[index + 1, 6] -= vector[axis] * previous[axis]
    return poses


@numba.njit(cache=True, nogil=True)
def compute_frames(chain: KinematicChain, joints: np.ndarray, opening: float) -> np.ndarray:
    """Return the (parts, 4, 4) frames in the root's frame."""
    link_count = len(chain.joint_indices)
    frames = np.empty_like(chain.origins)
    for part in range(len(frames)):
        amount = opening
        if part < link_count:
            amount = joints[chain.joint_indices[part]] if chain.joint_indices[part] >= 0 else 0.0
        frame = chain.origins[part] @ transform_from_step(chain.motions[part] * amount)
        if part:
            frame = frames[min(part, link_count) - 1] @ frame
        for row in range(4):
            for column in range(4):
                frames[part, row, column] = frame[row, column]
    return frames


@numba.njit(cache=True, nogil=True)
def predict_joints(chain: KinematicChain, joints: np.ndarray, root_from_tool: np.ndarray) -> np.ndarray:
    """Return the joint positions nearest to `joints` that put the tool at a nearby (4, 4) pose."""
    link_count = len(chain.joint_indices)
    joints = joints.copy()
    jacobian = np.zeros((6, len(joints)))
    error = np.zeros(6)
    for _ in range(IK_ITERATIONS):
        frames = compute_frames(chain, joints, 0.0)
        tool = frames[link_count - 1] @ chain.hand_from_tool
        for row in range(3):
            second = (row + 1) % 3
            third = (row + 2) % 3
            error[row] = root_from_tool[row, 3] - tool[row, 3]
            error[3 + row] = 0
            for axis in range(3):
                sine = (
                    root_from_tool[third, axis] * tool[second, axis] - root_from_tool[second, axis] * tool[third, axis]
                )
                error[3 + row] += ROTATION_WEIGHT * sine / 2
            for link in range(link_count):
                joint = chain.joint_indices[link]
                if joint < 0:
                    continue
                frame = frames[link]
                jacobian[row, joint] = 0
                jacobian[3 + row, joint] = 0
                for axis in range(3):
                    spin = chain.motions[link, 3 + axis]
                    jacobian[row, joint] += frame[row, axis] * chain.motions[link, axis] + spin * (
                        frame[second, axis] * (tool[third, 3] - frame[third, 3])
                        - frame[third, axis] * (tool[second, 3] - frame[second, 3])
                    )
                    jacobian[3 + row, joint] += ROTATION_WEIGHT * frame[row, axis] * spin
        joints += jacobian.T @ _solve_damped(jacobian @ jacobian.T, error)
    return joints


@numba.njit(cache=True, nogil=True)
def _solve_damped(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve (matrix + damping² I) x = vector for a symmetric matrix. LAPACK's wrapper takes 10 s to compile."""
    solution = vector.copy()
    for pivot in range(6):
        matrix[pivot, pivot] += IK_DAMPING**2
    for pivot in range(6):
        for row in range(6):
            if row != pivot:
                factor = matrix[row, pivot] / matrix[pivot, pivot]
                solution[row] -= factor * solution[pivot]
                for column in range(6):
                    matrix[row, column] -= factor * matrix[pivot, column]
    for pivot in range(6):
        solution[pivot] /= matrix[pivot, pivot]
    return solution
