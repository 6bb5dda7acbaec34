"""Reports an operator's pauses, and what training will do with them."""

from collections.abc import Sequence
from dataclasses import replace

from ...core.policy_spec import ResamplingSettings
from ...core.specs import ObservationSpec
from ..analysis.sampling import count_sample_episodes
from ..analysis.trajectory import Trajectory
from ..conversion.columns import ActionConverter, StateConverter
from ..issues import DatasetIssue
from ..readers.base import DatasetReader
from ..resampling.resampler import PathResampler
from ..schema import DatasetSchema

# A smaller fraction of paused frames is normal for a scripted expert, and is not reported.
MIN_REPORTED_PAUSE_FRACTION = 0.02


def describe_resampling(reader: DatasetReader, schema: DatasetSchema) -> list[DatasetIssue]:
    """Resample the first episodes without their views. `schema` must declare `state.tool_position`."""
    state_converter = StateConverter(reader, schema.state)
    action_converter = ActionConverter(reader, schema.action)
    observation = ObservationSpec(
        views=(),
        state_names=state_converter.names,
        tool_position=state_converter.position,
        tool_rotation=state_converter.rotation,
    )
    action = replace(action_converter.spec, rate_hz=schema.rate_hz)
    trajectories = [
        Trajectory(state_converter.read(episode_index), action_converter.read(episode_index))
        for episode_index in range(count_sample_episodes(reader.lengths))
    ]
    if lag := schema.action.lag:
        trajectories = _align_actions(trajectories, lag)
    if not trajectories:
        return []
    resampler = PathResampler(trajectories, observation, action, ResamplingSettings())
    is_sample = len(trajectories) < len(reader.lengths)
    scope = f" of the first {len(trajectories)} episodes" if is_sample else ""
    notes = {
        "pauses": _describe_pauses(resampler, trajectories, scope),
        "controller": _describe_controller(resampler, action.metres_per_unit),
    }
    return [DatasetIssue("note", kind, str(schema.action.key), message) for kind, message in notes.items() if message]


def _align_actions(trajectories: Sequence[Trajectory], lag: int) -> list[Trajectory]:
    state_slice = slice(max(0, -lag), -lag if lag > 0 else None)
    action_slice = slice(max(0, lag), lag if lag < 0 else None)
    return [
        Trajectory(trajectory.state[state_slice], trajectory.actions[action_slice])
        for trajectory in trajectories
        if len(trajectory) > abs(lag)
    ]


def _describe_pauses(resampler: PathResampler, trajectories: Sequence[Trajectory], scope: str) -> str | None:
    episodes = [resampler.resample_episode(episode_index) for episode_index in range(len(trajectories))]
    frame_count = sum(map(len, trajectories))
    paused_count = sum(episode.paused_frame_count for episode in episodes)
    wait_count = sum(episode.wait_count for episode in episodes)
    abandoned_count = sum(episode.abandoned_grasp_count for episode in episodes)
    if paused_count < MIN_REPORTED_PAUSE_FRACTION * frame_count and not (wait_count or abandoned_count):
        return None
    retained_count = sum(len(episode.frame_indices) for episode in episodes)
    pulses = ", and the commands come in pulses" if resampler.is_pulsed else ""
    abandoned = f" Grasps that were tried again ({abandoned_count}) are skipped." if abandoned_count else ""
    waits = f", the waits that recur across episodes ({wait_count})," if wait_count else ""
    return (
        f"The robot pauses in {paused_count:,} of the {frame_count:,} frames{scope} ({paused_count / frame_count:.0%})"
        f"{pulses}. Training removes the pauses, and learns from {retained_count:,} frames along the tool's path. "
        f"It keeps the gripper's timing{waits} and any pause in which the scene moves.{abandoned}"
    )


def _describe_controller(resampler: PathResampler, declared_scale: float | None) -> str | None:
    if resampler.controller is None:
        return None
    translation = resampler.controller.translation
    if translation.limit is None and declared_scale and abs(translation.gain / declared_scale - 1) < 1e-6:
        return None
    nominal = f", where the nominal length is {1000 * declared_scale:.3g} mm" if declared_scale else ""
    saturation = f" Commands beyond ±{translation.limit:.3g} have no further effect." if translation.limit else ""
    return (
        f"A command of 1 moves the tool {1000 * translation.gain:.3g} mm{nominal}.{saturation} "
        "Training uses the achieved motion, and the policy converts it back to commands."
    )
