"""Replaces an operator's timing with steady motion along the same path.

A policy that sees one frame cannot distinguish a pause from a stop, or the phases of a key pulse. Trained frame
by frame on teleoperated data, it stops wherever the operator hesitated.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.actions import ActionLayout
from ...core.policy_spec import ResamplingSettings
from ...core.specs import ActionSpec, ObservationSpec
from ..analysis.controller_response import fit_controller
from ..analysis.gripper import fit_gripper_signals
from ..analysis.tilt import compute_tilt
from ..analysis.trajectory import Trajectory, count_frames, find_runs, get_control_period, measure_motion
from ..analysis.undeclared_columns import find_switch_columns
from .grasps import find_abandoned_grasps, find_transition_frames
from .motion import are_commands_pulsed, compute_achieved_motion, compute_commanded_motion, convert_motion_to_commands
from .selection import compute_step_lengths, limit_step_norms, select_frames
from .waits import MIN_PAUSE_SECONDS, Pause, find_recurring_waits, find_scene_motion, is_wait_candidate

FULL_SPEED_PERCENTILE = 95
# The operator's precision, in standard deviations of the height at which the gripper opens or closes.
PRECISION_DEVIATIONS = 2.0
# A full step is the motion per frame at full speed. Its rotation is at least this fraction of the configured one, so
# that an axis which only drifts does not set the speed.
MIN_FULL_STEP_FRACTION = 0.25
# An action column is idle while it stays below this fraction of its range in the data.
IDLE_COMMAND_FRACTION = 0.01


@dataclass(frozen=True)
class ResampledEpisode:
    """The frames and action labels that training uses from one episode.

    Attributes:
        frame_indices: (N,) the recorded frames that are kept, in order.
        actions: (N, action_dim) the action that leads from each to the next, in the units of the dataset's spec.
        paused_frame_count: Recorded frames in which nothing moved, other than those of waits and the final hold.
        wait_count: Pauses that are kept because the task needs them.
        abandoned_grasp_count: Grasps that were tried again, and are skipped.
    """

    frame_indices: np.ndarray
    actions: np.ndarray
    paused_frame_count: int
    wait_count: int
    abandoned_grasp_count: int


@dataclass(frozen=True)
class _AnalyzedEpisode:
    """The per-frame analysis of one recorded episode.

    Attributes:
        motion: (T, 6) the intended motion of each frame, in metres and radians.
        is_transition: (T,) frames in which the gripper is changing.
        is_idle: (T,) frames in which nothing moves.
        skipped_runs: The frames of each abandoned grasp.
        pauses: The runs of idle frames that last at least `MIN_PAUSE_SECONDS`.
    """

    motion: np.ndarray
    is_transition: np.ndarray
    is_idle: np.ndarray
    skipped_runs: list[slice]
    pauses: list[Pause]


class PathResampler:
    """Fits a dataset's controller, gripper and speeds, and then resamples each episode.

    Base-frame deltas are merged and relabelled. Actions of any other layout keep their values and lose only their
    idle frames, since merging them could corrupt a column whose meaning is unknown.

    Attributes:
        controller: The fitted response, for base-frame deltas.
        operator_precision: The length in metres below which the operator's positioning is noise.
        is_pulsed: Whether the commands are on-off pulses. Their path is then the measured one. Continuous commands
            trace the path themselves, and also lead a controller that lags.
    """

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        observation: ObservationSpec,
        action: ActionSpec,
        settings: ResamplingSettings,
    ) -> None:
        """Analyze all `trajectories` together. `observation` must declare `tool_position`."""
        self._trajectories = trajectories
        self._observation = observation
        self._settings = settings
        self._layout = ActionLayout.from_spec(action)
        (self._arm,) = self._layout.arms
        self._period = get_control_period(action)
        self._gripper = fit_gripper_signals(trajectories, observation, action)
        self.controller = fit_controller(trajectories, observation, action)
        self._merging_controller = None if self._layout.undeclared_columns else self.controller
        self.is_pulsed = bool(self._merging_controller) and are_commands_pulsed(trajectories, self._arm)
        all_actions = np.concatenate([trajectory.actions for trajectory in trajectories])
        self._action_range = np.array([all_actions.min(axis=0), all_actions.max(axis=0)])
        self._switch_columns = find_switch_columns(all_actions, action)
        measured_motions = [measure_motion(trajectory.state, observation) for trajectory in trajectories]
        motions = list(map(self._compute_intended_motion, trajectories, measured_motions, strict=True))
        speed_sample = np.concatenate(motions)
        if self._merging_controller:
            # A pulse is too short for the arm to reach the speed that it commands.
            speed_sample = compute_commanded_motion(all_actions, self._arm, self._merging_controller)
        self._full_step, self._max_step_norms = self._measure_speeds(speed_sample)
        self._episodes = list(map(self._analyze_episode, trajectories, measured_motions, motions, strict=True))
        self._min_step = self._estimate_min_step()
        self.operator_precision = float(self._min_step * self._full_step[0])
        self._recurring_waits = find_recurring_waits([episode.pauses for episode in self._episodes])

    def resample_episode(
        self, episode_index: int, read_clouds: Callable[[int], np.ndarray] | None = None
    ) -> ResampledEpisode:
        """Resample one episode.

        Args:
            read_clouds: Returns the (views, points, channels) clouds of one of the episode's frames. With it, a pause
                is also kept for as long as the scene moves.
        """
        actions = self._trajectories[episode_index].actions
        episode = self._episodes[episode_index]
        waits = self._find_waits(episode_index, read_clouds)
        is_fixed = episode.is_transition.copy()
        for frames in (*waits, self._find_final_hold(episode)):
            is_fixed[frames] = True
        is_candidate = np.ones(len(actions), bool)
        for frames in episode.skipped_runs:
            is_candidate[frames] = False
        if self._merging_controller:
            frame_indices, step_motion = self._merge_frames(episode.motion, is_fixed, np.flatnonzero(is_candidate))
            actions = convert_motion_to_commands(
                step_motion, actions[frame_indices], self._arm, self._merging_controller
            )
            actions = self._clip_to_recorded_range(actions)
        else:
            frame_indices = np.flatnonzero(is_fixed | ~episode.is_idle)
            actions = actions[frame_indices]
        return ResampledEpisode(
            frame_indices=frame_indices,
            actions=actions,
            paused_frame_count=int((episode.is_idle & ~is_fixed).sum()),
            wait_count=len(waits),
            abandoned_grasp_count=len(episode.skipped_runs),
        )

    def _compute_intended_motion(self, trajectory: Trajectory, measured_motion: np.ndarray) -> np.ndarray:
        if not self._merging_controller:
            return np.vstack([measured_motion, np.zeros(6)])
        if not self.is_pulsed:
            return compute_commanded_motion(trajectory.actions, self._arm, self._merging_controller)
        measured_axis_count = 6 if self._observation.tool_rotation else 3
        motion = compute_achieved_motion(
            trajectory.actions,
            measured_motion[:, :measured_axis_count],
            self._arm,
            self._merging_controller,
            self._period,
        )
        # Motion along an axis that the operator never commands is drift.
        is_commanded = compute_commanded_motion(self._action_range, self._arm, self._merging_controller).any(axis=0)
        return motion * is_commanded

    def _measure_speeds(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (6,) full step along each axis, and the (2,) largest recorded translation and rotation."""
        norms = np.linalg.norm(motion.reshape(-1, 2, 3), axis=-1)
        full_norms = np.array([self._settings.speed, self._settings.angular_speed]) * self._period
        for group_index, group_norms in enumerate(norms.T):
            moving_norms = group_norms[group_norms > 0.1 * group_norms.max()]
            if len(moving_norms):
                percentile_norm = np.percentile(moving_norms, FULL_SPEED_PERCENTILE)
                min_norm = MIN_FULL_STEP_FRACTION * full_norms[group_index] if group_index else 0
                full_norms[group_index] = np.clip(percentile_norm, min_norm, full_norms[group_index])
        return np.repeat(full_norms, 3), norms.max(axis=0)

    def _analyze_episode(
        self, trajectory: Trajectory, measured_motion: np.ndarray, motion: np.ndarray
    ) -> _AnalyzedEpisode:
        poses = np.vstack([np.zeros(6), measured_motion.cumsum(axis=0)])
        is_transition = np.zeros(len(trajectory), bool)
        skipped_runs = []
        if self._gripper:
            command = self._gripper.get_closure_command(trajectory.actions)
            opening = self._gripper.get_opening(trajectory.state)
            margin_seconds = self._settings.gripper_margin_seconds
            is_transition = find_transition_frames(command, opening, self._period, margin_seconds)
            if self._merging_controller and self._gripper.closes_high is not None:
                skipped_runs = find_abandoned_grasps(command, opening, poses, self._period)
        is_idle = compute_step_lengths(motion / self._full_step) < self._settings.min_speed_fraction
        is_idle &= ~is_transition
        if not self._merging_controller:
            is_idle &= self._find_idle_commands(trajectory.actions)
        pauses = [
            self._describe_pause(frames, trajectory, poses, is_transition, skipped_runs)
            for frames in find_runs(is_idle)
            if (frames.stop - frames.start) * self._period >= MIN_PAUSE_SECONDS
        ]
        return _AnalyzedEpisode(motion, is_transition, is_idle, skipped_runs, pauses)

    def _estimate_min_step(self) -> float:
        """Return the operator's precision as a fraction of a full step, from the heights at which the gripper moves.

        Finer steps before a grasp would be noise. They would also give the grasp pose of one demonstration the label
        "not yet" from another, and the policy would hover there.
        """
        assert self._observation.tool_position
        stage_heights = defaultdict(list)
        for trajectory, episode in zip(self._trajectories, self._episodes, strict=True):
            for stage, frames in enumerate(find_runs(episode.is_transition)):
                stage_heights[stage].append(trajectory.state[frames.start, self._observation.tool_position[2]])
        deviations = [np.std(heights, ddof=1) for heights in stage_heights.values() if len(heights) > 1]
        precision = PRECISION_DEVIATIONS * min(deviations) / self._full_step[2] if deviations else 0
        return float(np.clip(precision, self._settings.min_speed_fraction, 1))

    def _find_idle_commands(self, actions: np.ndarray) -> np.ndarray:
        """Return a (T,) mask of the frames whose command neither changes nor, if it is a delta, moves anything."""
        tolerance = IDLE_COMMAND_FRACTION * np.ptp(self._action_range, axis=0)
        is_idle = np.abs(np.diff(actions, axis=0, append=actions[-1:])) <= tolerance
        if self._layout.spec.kind != "absolute":
            # An undeclared column may be a gripper's command, which rests at either end of its range, or a delta.
            is_zero = np.abs(actions) <= tolerance
            is_zero[:, self._layout.gripper_columns + self._switch_columns] = True
            is_idle &= is_zero
        return is_idle.all(axis=1)

    def _describe_pause(
        self,
        frames: slice,
        trajectory: Trajectory,
        poses: np.ndarray,
        is_transition: np.ndarray,
        skipped_runs: list[slice],
    ) -> Pause:
        assert self._observation.tool_position
        state = trajectory.state[frames.start]
        # Operators hesitate at the start, and around each grasp and release, in every episode.
        is_interior = frames.start > 0 and frames.stop < len(trajectory)
        is_mid_motion = is_interior and not (is_transition[frames.start - 1] or is_transition[frames.stop])
        abandoned_grasp_count = sum(run.stop <= frames.start for run in skipped_runs)
        return Pause(
            frames=frames,
            stage=len(find_runs(is_transition[: frames.start])) - 2 * abandoned_grasp_count,
            height=float(state[self._observation.tool_position[2]]),
            tilt=float(compute_tilt(state, self._observation)),
            is_wait_candidate=is_mid_motion and is_wait_candidate(frames, poses, self._period),
        )

    def _find_waits(self, episode_index: int, read_clouds: Callable[[int], np.ndarray] | None) -> list[slice]:
        waits = []
        for pause in self._episodes[episode_index].pauses:
            if pause in self._recurring_waits[episode_index]:
                waits.append(pause.frames)
            elif read_clouds:
                waits.append(find_scene_motion(pause.frames, read_clouds, self._period))
        return [frames for frames in waits if frames.stop > frames.start]

    def _find_final_hold(self, episode: _AnalyzedEpisode) -> slice:
        """Return the first frames of the pause that ends an episode. They teach the policy to stop."""
        moving_indices = np.flatnonzero(~episode.is_idle)
        hold_start = int(moving_indices[-1]) + 1 if len(moving_indices) else 0
        return slice(hold_start, hold_start + count_frames(self._settings.final_hold_seconds, self._period))

    def _merge_frames(
        self, motion: np.ndarray, is_fixed: np.ndarray, candidate_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) frames to keep among `candidate_indices`, and the (N, 6) motion from each to the next."""
        path = np.vstack([np.zeros(6), motion.cumsum(axis=0)])
        selection = select_frames(
            path[np.append(candidate_indices, len(motion))] / self._full_step,
            is_fixed[candidate_indices],
            approach_fraction=self._settings.approach_rate * self._period,
            min_step=self._min_step,
            max_step=self._max_step_norms[0] / self._full_step[0],
        )
        frame_indices = candidate_indices[selection] if len(selection) else candidate_indices[:1]
        steps = np.diff(path[np.append(frame_indices, len(motion))], axis=0)
        return frame_indices, limit_step_norms(steps, self._max_step_norms)

    def _clip_to_recorded_range(self, actions: np.ndarray) -> np.ndarray:
        """Keep a column that never varies at its exact value, and all columns within the spec's bounds."""
        low, high = self._action_range
        actions = np.where(low == high, low, actions)
        bounds = self._layout.spec.bounds
        return actions.clip(*np.array(bounds, actions.dtype).T) if bounds else actions
