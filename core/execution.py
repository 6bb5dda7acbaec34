"""Decides how much of a chunk runs before the policy plans again."""

import numpy as np

from .actions import ActionLayout
from .policy_spec import PolicySpec

MIN_APPROACH_FRACTION = 0.5  # of the operator's precision


def compute_execution_length(chunk: np.ndarray, policy_spec: PolicySpec) -> int:
    """Return the number of actions to run of a (horizon, action_dim) canonical chunk.

    It is at least `chunking.execute`, and otherwise enough to move the end effector by more than the noise in the
    demonstrations. After a smaller move, the policy could not distinguish the new observation from the last. It would
    then resample among the operator's strategies, or postpone a grasp again, and never complete one.
    """
    chunking = policy_spec.chunking
    spec = policy_spec.canonical_action
    layout = ActionLayout.from_spec(spec)
    if not (
        policy_spec.resampling
        and policy_spec.operator_precision
        and layout.is_base_frame_delta
        and spec.metres_per_unit
    ):
        return chunking.execute
    displacements = [chunk[:, arm.translation].cumsum(axis=0) * spec.metres_per_unit for arm in layout.arms]
    distances = np.linalg.norm(displacements, axis=-1).max(axis=0)
    should_replan = distances >= policy_spec.resampling.commitment * policy_spec.operator_precision
    if policy_spec.gripper:
        # A grasp or release is replanned from the measured end of the approach, if there was an approach.
        is_closed = policy_spec.gripper.get_closure_command(chunk) > 0.5
        for last_index in np.flatnonzero(np.diff(is_closed))[:1]:
            should_replan[last_index] |= distances[last_index] >= MIN_APPROACH_FRACTION * policy_spec.operator_precision
    # The end of the chunk is reserved to cover inference latency.
    max_length = max(chunking.execute, chunking.horizon - chunking.execute)
    return int(np.clip(np.append(should_replan, True).argmax() + 1, chunking.execute, max_length))
