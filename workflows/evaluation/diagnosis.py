"""Explains a failed episode from its proprioception and commands. No object pose is read."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ...core.gripper import GripperSignals
from ...core.policy_spec import PolicySpec
from ...datasets.analysis.trajectory import Trajectory, count_frames, find_runs, get_control_period

# The policy has stalled if the end effector stays within a box of this size for the last part of the episode.
STALL_EXTENT = 0.015  # metres
STALL_EPISODE_FRACTION = 0.25
MIN_STALL_SECONDS = 0.5
# Openings are fractions of the widest one.
EMPTY_OPENING = 0.12
STEADY_OPENING_CHANGE = 0.03
SLIP_OPENING_CHANGE = 0.15
MIN_HOLD_SECONDS = 0.2
MIN_CARRY_DISTANCE = 0.02  # metres


class FailureCause(StrEnum):
    STALLED = "stalled"
    NEVER_CLOSED = "never_closed"
    MISSED_GRASP = "missed_grasp"
    DROPPED = "dropped"
    RELEASED = "released"
    TIMED_OUT = "timed_out"


DESCRIPTIONS = {
    FailureCause.STALLED: "stalled",
    FailureCause.NEVER_CLOSED: "never closed the gripper",
    FailureCause.MISSED_GRASP: "closed the gripper on nothing",
    FailureCause.DROPPED: "dropped the object from a closed gripper",
    FailureCause.RELEASED: "dropped the object by opening the gripper",
    FailureCause.TIMED_OUT: "was still moving when the episode ended",
}


@dataclass(frozen=True)
class Finding:
    """One cause of a failure, and the step at which it shows."""

    cause: FailureCause
    step: int

    def __str__(self) -> str:
        has_step = self.cause not in (FailureCause.NEVER_CLOSED, FailureCause.TIMED_OUT)
        return DESCRIPTIONS[self.cause] + (f" at step {self.step}" if has_step else "")


def diagnose_failure(trajectory: Trajectory, policy_spec: PolicySpec) -> list[Finding]:
    """Return the first occurrence of each cause, in order. There is always at least one."""
    findings = _diagnose_gripper(trajectory, policy_spec)
    if policy_spec.observation.tool_position:
        positions = trajectory.state[:, policy_spec.observation.tool_position][::-1]
        extents = (np.maximum.accumulate(positions) - np.minimum.accumulate(positions)).max(axis=1)
        still_step_count = int((extents < STALL_EXTENT).sum())
        min_step_count = count_frames(MIN_STALL_SECONDS, get_control_period(policy_spec.action))
        if still_step_count >= max(STALL_EPISODE_FRACTION * len(trajectory), min_step_count):
            findings.append(Finding(FailureCause.STALLED, len(trajectory) - still_step_count))
    if not findings:
        return [Finding(FailureCause.TIMED_OUT, len(trajectory))]
    first_findings = {finding.cause: finding for finding in reversed(findings)}
    return sorted(first_findings.values(), key=lambda finding: finding.step)


def _diagnose_gripper(trajectory: Trajectory, policy_spec: PolicySpec) -> list[Finding]:
    gripper = policy_spec.gripper
    if gripper is None or gripper.closes_high is None:
        return []
    is_closed = gripper.get_closure_command(trajectory.actions) > 0.5
    if not is_closed.any():
        return [Finding(FailureCause.NEVER_CLOSED, len(trajectory))]
    opening = _get_absolute_opening(gripper, trajectory.state)
    if opening is None:
        return []
    # A command to open that is too brief to move the fingers does not end a grasp.
    for open_run in find_runs(~is_closed):
        if open_run.start > 0 and np.ptp(opening[open_run.start : open_run.stop + 1]) < STEADY_OPENING_CHANGE:
            is_closed[open_run] = True
    closures = find_runs(is_closed)
    hold_length = count_frames(MIN_HOLD_SECONDS, get_control_period(policy_spec.action))
    findings = [_diagnose_closure(closure, opening, trajectory, policy_spec, hold_length) for closure in closures]
    return [finding for finding in findings if finding]


def _get_absolute_opening(gripper: GripperSignals, state: np.ndarray) -> np.ndarray | None:
    """Return (T,) openings from 0 for closed to 1 for the widest in the demonstrations."""
    if gripper.opening_column is None:
        return None
    narrowest, widest = gripper.opening_range
    if abs(widest) > abs(narrowest):  # a width or a finger's position, which is zero when the gripper is closed
        return state[:, gripper.opening_column] / widest
    return None


def _diagnose_closure(
    closure: slice, opening: np.ndarray, trajectory: Trajectory, policy_spec: PolicySpec, hold_length: int
) -> Finding | None:
    openings = opening[closure]
    is_steady = np.abs(np.diff(openings)) < STEADY_OPENING_CHANGE / hold_length
    is_holding = is_steady & (openings[1:] > EMPTY_OPENING) & (openings[1:] < openings[0] - STEADY_OPENING_CHANGE)
    holds = [run for run in find_runs(is_holding) if run.stop - run.start >= hold_length]
    if not holds:
        is_empty = openings < EMPTY_OPENING
        return Finding(FailureCause.MISSED_GRASP, closure.start + int(is_empty.argmax())) if is_empty.any() else None
    held_opening = openings[holds[0].stop]
    has_slipped = openings[holds[0].stop :] < min(EMPTY_OPENING, held_opening - SLIP_OPENING_CHANGE)
    if has_slipped.any():
        last_hold = [run for run in holds if run.stop <= holds[0].stop + has_slipped.argmax()][-1]
        return Finding(FailureCause.DROPPED, closure.start + last_hold.stop)
    if closure.stop < len(trajectory) and policy_spec.observation.tool_position:
        positions = trajectory.state[closure][:, policy_spec.observation.tool_position]
        if np.linalg.norm(positions - positions[0], axis=1).max() > MIN_CARRY_DISTANCE:
            return Finding(FailureCause.RELEASED, closure.stop)
    return None
