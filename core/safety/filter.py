"""The filter that every motion passes: policy, teleoperation, replay and homing alike."""

from collections.abc import Iterator

import numpy as np

from ..cell import Cell
from ..constraints import Constraints
from ..constraints.evaluator import CHECK_MARGIN_FRACTION
from ..errors import require
from ..geometry.kinematics import apply_step, compute_frames, integrate_steps
from ..hardware import Fault, RobotState
from ..motion import compute_pose_delta, is_pose, to_matrix
from .boundaries import BOX_NAME, Boundaries
from .collision_model import CollisionModel, LoadTracker
from .stopping_path import (
    OVERSHOOT_SECONDS,
    ArmSnapshot,
    MotionLimits,
    compute_braking_steps,
    evaluate_step,
    limit_step,
    measure_path_offsets,
    transform_points,
)

MAX_ROTATION_ERROR = 0.3  # radians
MAX_ANGLE_FROM_HOME = np.radians(160)
TRACKING_ERROR_FRACTION = 0.9  # of the maximum, within which new motion is planned. The rest is a margin for noise.
JOINT_MARGIN = 0.08  # radians
START_TOLERANCE = 0.01  # metres outside the box at which the hand may start. It may then only move inwards.
EXCURSION_TOLERANCE = 0.005  # metres outside the box, beyond which a measured hand is a fault
LOOK_AHEAD_SECONDS = 0.15  # seconds of each plan that the robot is given, before the braking
BISECTION_COUNT = 3
RESIDUAL_TOLERANCE = 1e-9
ZERO_STEP = np.zeros(6)
# Hysteresis: a gripper command between these thresholds keeps the previous state.
CLOSING_THRESHOLD = 0.2
OPENING_THRESHOLD = -0.2


class SafetyFilter:
    """Turns requested steps, one per control period, into poses within the limits.

    A step is taken only if the arm could then brake to rest within every limit, or no further past one than braking
    now would take it. So braking is always a safe fallback, and every plan ends with it.

    Attributes:
        poses: (n + 1, 7) the plan, which starts at the target that is due now.
        steps: (n + 1, 6) the step that leads to each.
        closed: The gripper's command, if there has been one.
        blocked_by: The limit that changed the plan's first step, if one did, other than a speed or tracking limit.
    """

    def __init__(
        self, cell: Cell, model: CollisionModel, state: RobotState, constraints: Constraints | None = None
    ) -> None:
        """Start at rest in `state`.

        The tool stays within `MAX_ANGLE_FROM_HOME` of its home orientation, so homing never winds a wrist further.
        """
        limits = cell.limits.restrict_to(constraints)
        self._cell = cell
        self._model = model
        self._constraints = constraints
        self._max_step = np.array([limits.speed, limits.turn_speed]) * cell.period
        self._max_change = np.array([limits.acceleration, limits.turn_acceleration]) * cell.period**2
        self._max_tracking_error = np.array([limits.leash, MAX_ROTATION_ERROR])
        self._motion_limits = MotionLimits(
            period=cell.period,
            max_change=self._max_change,
            max_tracking_error=TRACKING_ERROR_FRACTION * self._max_tracking_error,
            joint_range=model.joint_limits + np.array([[JOINT_MARGIN], [-JOINT_MARGIN]]),
            home=to_matrix(np.array(cell.home, float)),
            max_angle_from_home=MAX_ANGLE_FROM_HOME,
        )
        # A target's distance from the measured pose is at most the tracking limit plus the look-ahead's motion.
        reach = self._max_tracking_error + self._max_step * (LOOK_AHEAD_SECONDS + OVERSHOOT_SECONDS) / cell.period
        self._boundaries = Boundaries(cell, model, constraints, reach)
        self._load_tracker = LoadTracker(limits.load_radius, cell.support_height, model.max_opening)
        self._was_force_excessive = False
        self.poses = state.pose[None]
        self.steps = np.zeros((1, 6))
        self.closed: bool | None = None
        self.blocked_by: str | None = None
        check_tool_pose(cell, model, state.pose, constraints)
        self._allowed_box_excess = np.full(6, START_TOLERANCE)
        self._observe(state)

    def advance(self, tick_count: int = 1) -> None:
        """Drop the first `tick_count` steps of the plan, whose control periods have passed."""
        start_index = min(tick_count, len(self.poses) - 1)
        self.poses = self.poses[start_index:]
        self.steps = self.steps[start_index:]

    def plan(self, actions: np.ndarray, state: RobotState, drift: np.ndarray = ZERO_STEP) -> None:
        """Replace what follows the due target.

        Args:
            actions: (n, 7) steps, each with its gripper command. With none, the tool brakes.
            state: As measured now.
            drift: (6,) the tool's measured step per period, which predicts the tracking error of the later steps.
        """
        if not np.isfinite(actions).all():
            raise Fault("An action holds NaN or infinity.")
        self._observe(state)
        self.blocked_by = None
        steps = [self.steps[0]]
        due_target = to_matrix(self.poses[0])
        target = due_target
        for action_index, requested_step in enumerate(actions[:, :6].astype(float).clip(-1e3, 1e3)):
            self._predicted_pose = apply_step(self._arm.frames[-1], action_index * drift)
            steps.append(self._find_safe_step(target, steps[-1], requested_step, is_first=action_index == 0))
            target = apply_step(target, steps[-1])
        planned_steps = np.vstack([steps, compute_braking_steps(steps[-1], self._max_change)])
        distance, angle = measure_path_offsets(apply_step(due_target, planned_steps[1])[None], self._arm.frames[-1])
        if distance > self._max_tracking_error[0] or angle > self._max_tracking_error[1]:
            raise Fault(
                f"The arm is {100 * distance:.1f} cm and {np.degrees(angle):.0f}° off its target, which is over "
                "limits.leash. It was pushed or blocked."
            )
        self.poses = integrate_steps(self.poses[0], planned_steps[1:])
        self.steps = planned_steps
        if len(actions) and not OPENING_THRESHOLD < actions[0, 6] < CLOSING_THRESHOLD:
            self.closed = bool(actions[0, 6] > 0)

    def _observe(self, state: RobotState) -> None:
        """Raise a fault if the measured arm is past a limit, and find the planes around it for the next plan."""
        if not is_pose(state.pose):
            raise Fault(f"The robot reports the pose {state.pose}, which is not finite or has no unit quaternion.")
        chain = self._model.chain
        joints = np.array(state.joints, float)
        base_from_tool = to_matrix(state.pose)
        self._check_box(base_from_tool)
        self._check_force(state.force)
        root_frames = compute_frames(chain, joints, 0.0)[: len(chain.joint_indices)]
        root_from_base = root_frames[-1] @ chain.hand_from_tool @ np.linalg.inv(base_from_tool)
        base_from_root = np.linalg.inv(root_from_base)
        frames = np.concatenate([base_from_root @ root_frames, base_from_tool[None]])
        self._arm = ArmSnapshot(
            joints=joints,
            base_from_root=base_from_root,
            root_from_base=root_from_base,
            frames=frames,
            tracking_error=compute_pose_delta(self.poses[0], state.pose),
        )
        self._load_tracker.update(base_from_tool, state.opening, self.closed)
        self._boundaries.set_load(self._load_tracker.load)
        self._half_spaces = self._boundaries.linearize(frames, self.poses[0, :3], state.force)

    def _check_box(self, base_from_tool: np.ndarray) -> None:
        excess = self._boundaries.measure_box_excess(base_from_tool)
        if (excess > self._allowed_box_excess).any():
            raise Fault(f"The hand is measured {1000 * excess.max():.0f} mm outside {BOX_NAME}.")
        self._allowed_box_excess = np.minimum(self._allowed_box_excess, excess.clip(min=0) + EXCURSION_TOLERANCE)

    def _check_force(self, force: np.ndarray | None) -> None:
        """Raise a fault at the second consecutive sample over the limit. One sample may be an impact or noise."""
        force_norm = 0.0 if force is None else float(np.linalg.norm(force))
        is_excessive = not force_norm <= self._cell.limits.force
        if is_excessive and self._was_force_excessive:
            raise Fault(f"The contact force is {force_norm:.0f} N, over limits.force ({self._cell.limits.force:g} N).")
        self._was_force_excessive = is_excessive

    def _find_safe_step(
        self, target: np.ndarray, last_step: np.ndarray, requested_step: np.ndarray, is_first: bool
    ) -> np.ndarray:
        """Return the step to take from a (4, 4) target. Only a plan's first is sure to run, so only that is refined."""
        step = limit_step(limit_step(requested_step, ZERO_STEP, self._max_step), last_step, self._max_change)
        residuals = self._compute_residuals(target, step)
        if residuals.max() <= 0:
            return step
        braking_step = compute_braking_steps(last_step, self._max_change)[0]
        allowed_residuals = self._compute_allowed_residuals(target, braking_step)
        worst_index = int((residuals - allowed_residuals).argmax())
        if residuals[worst_index] <= allowed_residuals[worst_index]:
            return step

        def is_safe(candidate: np.ndarray) -> bool:
            return bool((self._compute_residuals(target, candidate) <= allowed_residuals).all())

        alternatives = self._list_alternatives(step, braking_step, worst_index)
        candidates = (limit_step(alternative, last_step, self._max_change) for alternative in alternatives)
        safe_step = next(filter(is_safe, candidates), braking_step)
        if not is_first:
            return safe_step
        self.blocked_by = self._get_limit_name(worst_index)
        unsafe_step = step
        for _ in range(BISECTION_COUNT):
            middle_step = (safe_step + unsafe_step) / 2
            if is_safe(middle_step):
                safe_step = middle_step
            else:
                unsafe_step = middle_step
        return safe_step

    def _list_alternatives(self, step: np.ndarray, braking_step: np.ndarray, worst_index: int) -> Iterator[np.ndarray]:
        """Yield steps that keep a part of `step`: they slide along the plane that is in the way, or do not rotate."""
        translation = step[:3]
        if worst_index < len(self._half_spaces):
            normal = self._half_spaces["normal"][worst_index]
            translation = translation - normal * max(0, normal @ translation)
            yield np.concatenate([translation, step[3:]])
        yield np.concatenate([translation, braking_step[3:]])
        yield np.concatenate([translation / 2, braking_step[3:]])
        yield np.concatenate([braking_step[:3], step[3:]])

    def _compute_residuals(self, target: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return how far a step and its braking go past each limit, in the order of `_get_limit_name`."""
        residuals, path, end_frames = evaluate_step(
            self._model.chain, self._arm, self._motion_limits, self._half_spaces, self._predicted_pose, target, step
        )
        residual_groups = [residuals]
        if clouds := self._boundaries.clouds:
            assert self._constraints
            spheres = self._boundaries.spheres
            centres = transform_points(end_frames, spheres.centres, spheres.owners)
            clearance = spheres.radii + CHECK_MARGIN_FRACTION * self._constraints.margin
            residual_groups += [clearance + cloud.radius - cloud.distance(centres) for cloud in clouds.values()]
        if self._has_callable_constraints():
            assert self._constraints
            positions = np.vstack([target[:3, 3], path[:-1, :3, 3]])
            # The tool may follow the targets, or stay as far off them as it is now.
            paths = np.stack([positions, positions + self._arm.tracking_error[:3]])
            path_residuals = self._constraints.compute_residuals_with_oracles(
                paths[:, :-1], paths[:, 1:], CHECK_MARGIN_FRACTION
            )
            residual_groups.append(path_residuals.max(axis=(0, 1)))
        return np.concatenate(residual_groups) if len(residual_groups) > 1 else residuals

    def _has_callable_constraints(self) -> bool:
        return bool(self._constraints and (self._constraints.functions or self._constraints.oracles))

    def _compute_allowed_residuals(self, target: np.ndarray, braking_step: np.ndarray) -> np.ndarray:
        allowed_residuals = np.maximum(self._compute_residuals(target, braking_step), 0) + RESIDUAL_TOLERANCE
        creeps = self._half_spaces["creep"]
        if len(creep_indices := np.flatnonzero(creeps)):
            resting_residuals = np.maximum(self._compute_residuals(target, ZERO_STEP)[creep_indices], 0)
            allowed_residuals[creep_indices] = np.maximum(
                allowed_residuals[creep_indices], resting_residuals + creeps[creep_indices]
            )
        if self._constraints and self._constraints.oracles:
            return self._constraints.get_tolerated_residuals(allowed_residuals)
        return allowed_residuals

    def _get_limit_name(self, residual_index: int) -> str | None:
        if residual_index < len(self._half_spaces):
            return self._boundaries.limit_names[self._half_spaces["limit_index"][residual_index]]
        link_names = np.compress(self._model.chain.joint_indices >= 0, self._model.link_names)
        residual_counts: list[tuple[str | None, int]] = [(None, len(self._half_spaces))]
        residual_counts += [(f"the joint limit of {link_name}", 1) for link_name in link_names]
        residual_counts.append((None, 3))
        residual_counts += [(name, len(self._boundaries.spheres.radii)) for name in self._boundaries.clouds]
        residual_counts += [(name, 1) for name in (self._constraints.names if self._constraints else ())]
        for name, residual_count in residual_counts:
            if residual_index < residual_count:
                return name
            residual_index -= residual_count
        return None


def check_tool_pose(cell: Cell, model: CollisionModel, pose: np.ndarray, constraints: Constraints | None) -> None:
    """Raise unless the filter could start with the tool at a (7,) pose."""
    require(is_pose(pose), f"The pose {pose} is not finite, or its quaternion is not of unit length.")
    excess = Boundaries(cell, model, None, reach=np.zeros(2)).measure_box_excess(to_matrix(pose)).max()
    require(
        excess <= START_TOLERANCE,
        f"The tool at {pose[:3].round(3).tolist()} sticks {100 * excess:.1f} cm out of {BOX_NAME}.",
    )
    if constraints:
        constraints.check_position(pose[:3], "The tool")


def warm_up_filter(cell: Cell, model: CollisionModel) -> None:
    """Load the compiled kernels, which in the first tick would look like a stalled control loop."""
    state = RobotState(0, np.array(cell.home, float), np.zeros(model.joint_limits.shape[1]), model.max_opening)
    SafetyFilter(cell, model, state).plan(np.zeros((1, 7)), state)
