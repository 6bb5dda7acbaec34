"""Converts a dataset into the `PolicySpec` and the `Demonstrations` that a policy is trained on."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.policy_spec import (
    Chunking,
    CloudSettings,
    InitialStateSummary,
    ObservationRanges,
    PolicySpec,
    Provenance,
    ResamplingSettings,
)
from ..perception.filters.background import find_background
from ..perception.initial_state import MAX_INITIAL_STATES, summarize_initial_states
from ..perception.observation_checks import measure_view_range, merge_ranges
from ..perception.pipeline import Pipeline
from .analysis.gripper import fit_gripper_signals
from .analysis.tilt import is_tilt_drift
from .identity import compute_sensor_checksums
from .resampling.resampler import PathResampler
from .source import EpisodeSource
from .spooled_array import SpooledArray
from .training_data import Demonstrations, get_episode_frame

BACKGROUND_FRAME_COUNT = 24  # sampled from each episode
PERSISTENCE_FRACTION = 0.1  # of an episode, at either end
DEFAULT_RESAMPLING = ResamplingSettings()


def prepare_training_data(
    source: EpisodeSource,
    clouds: CloudSettings,
    chunking: Chunking,
    temporary_directory: Path | None = None,
    resampling: ResamplingSettings | None = DEFAULT_RESAMPLING,
) -> tuple[PolicySpec, Demonstrations]:
    """Return a new policy's spec, and its training data with canonical actions.

    Args:
        temporary_directory: Holds the clouds that exceed the memory limit.
        resampling: Applies if the state holds the end effector's position. None keeps every frame and trusts the
            declared action scale, which the spec of a resumed run may require.
    """
    policy_spec = PolicySpec(source.observation, source.action, clouds, chunking, provenance=source.provenance)
    if clouds.background and policy_spec.observation.views:
        pipeline = Pipeline(policy_spec, checks_units=False)
        background = find_background(_sample_scene_points(episode, pipeline) for episode in source)
        policy_spec = replace(policy_spec, background=background)
    pipeline = Pipeline(policy_spec, checks_units=False)
    demonstrations, ranges = _preprocess_episodes(source, pipeline, temporary_directory)
    trajectories = demonstrations.get_recorded_trajectories()
    policy_spec = replace(
        policy_spec,
        observation_ranges=ranges,
        starts=_summarize_initial_states(policy_spec, demonstrations),
        gripper=fit_gripper_signals(trajectories, policy_spec.observation, policy_spec.action),
    )
    if not (resampling and policy_spec.observation.tool_position):
        return policy_spec, demonstrations
    resampler = PathResampler(trajectories, policy_spec.observation, policy_spec.action, resampling)
    responses = resampler.controller.to_arm_responses(policy_spec.action) if resampler.controller else None
    policy_spec = replace(
        policy_spec,
        controller_response=responses,
        resampling=resampling,
        operator_precision=resampler.operator_precision,
        ignores_tilt=is_tilt_drift(trajectories, policy_spec.observation, policy_spec.action),
    )
    return policy_spec, _resample_demonstrations(demonstrations, resampler, policy_spec)


def _sample_scene_points(episode: dict[str, np.ndarray], pipeline: Pipeline) -> list[np.ndarray]:
    """Return (3, N) points of the whole episode, or of its start and of its end if the background must persist."""
    last_index = len(episode["action"]) - 1
    if pipeline.settings.persistent_background:
        offsets = np.linspace(0, PERSISTENCE_FRACTION * last_index, BACKGROUND_FRAME_COUNT // 2)
        index_sets = [offsets, last_index - offsets]
    else:
        index_sets = [np.linspace(0, last_index, BACKGROUND_FRAME_COUNT)]
    point_sets = []
    for index_set in index_sets:
        frame_indices = np.unique(index_set.astype(int))
        frame_points = [pipeline.extract_points(get_episode_frame(episode, index)) for index in frame_indices]
        point_sets.append(np.hstack(frame_points))
    return point_sets


def _preprocess_episodes(
    source: EpisodeSource, pipeline: Pipeline, temporary_directory: Path | None
) -> tuple[Demonstrations, ObservationRanges]:
    """Preprocess `source`, and summarize its raw observations in the same pass."""
    used_view_names = {view.name for view in pipeline.spec.views}
    views = [view for view in source.observation.views if view.name in used_view_names]
    sensor_keys = [key for view in views for key in view.get_array_specs()]
    checksums = []
    episode_ranges = []

    def summarize_episodes() -> Iterator[dict[str, np.ndarray]]:
        for episode in source:
            yield episode
            checksums.append(compute_sensor_checksums(episode, sensor_keys))
            first_frame = get_episode_frame(episode, 0)
            view_ranges = {
                view.name: measure_view_range(view, episode, pipeline.has_points(view, first_frame)) for view in views
            }
            state = episode["state"]
            episode_ranges.append(
                ObservationRanges(state.min(axis=0).tolist(), state.max(axis=0).tolist(), view_ranges)
            )

    demonstrations = Demonstrations.from_episodes(summarize_episodes(), pipeline, temporary_directory)
    return replace(demonstrations, sensor_checksums=checksums), merge_ranges(episode_ranges)


def _summarize_initial_states(policy_spec: PolicySpec, demonstrations: Demonstrations) -> InitialStateSummary | None:
    """Summarize the initial states of `demonstrations`, merged with any that `policy_spec` already has."""
    if not policy_spec.observation.tool_rotation:
        return None
    stride = len(demonstrations.lengths) // MAX_INITIAL_STATES + 1
    first_frames = demonstrations.get_frames(demonstrations.episode_offsets[::stride])
    summary = summarize_initial_states(policy_spec.observation, first_frames)
    previous_summary = policy_spec.starts
    if not previous_summary:
        return summary
    return InitialStateSummary(
        states=previous_summary.states + summary.states, scene=sorted({*previous_summary.scene, *summary.scene})
    )


def prepare_fine_tuning_data(
    policy_spec: PolicySpec,
    source: EpisodeSource,
    temporary_directory: Path | None = None,
    resampling: ResamplingSettings | None = DEFAULT_RESAMPLING,
) -> tuple[PolicySpec, Demonstrations]:
    """Return the spec and data for fine-tuning a policy. The spec describes both the old and the new data."""
    policy_spec.require_fit(source.observation, source.action, "the data")
    provenance = Provenance(
        environment=source.provenance.environment or policy_spec.provenance.environment,
        seeds=tuple(sorted({*policy_spec.provenance.seeds, *source.provenance.seeds})),
        source_format=source.provenance.source_format or policy_spec.provenance.source_format,
    )
    demonstrations, ranges = _preprocess_episodes(source, Pipeline(policy_spec), temporary_directory)
    trajectories = demonstrations.get_recorded_trajectories()
    ignores_tilt = policy_spec.ignores_tilt and is_tilt_drift(trajectories, policy_spec.observation, policy_spec.action)
    policy_spec = replace(
        policy_spec,
        provenance=provenance,
        resampling=resampling if policy_spec.observation.tool_position else None,
        starts=_summarize_initial_states(policy_spec, demonstrations),
        ignores_tilt=ignores_tilt,
        gripper=fit_gripper_signals(trajectories, policy_spec.observation, policy_spec.action) or policy_spec.gripper,
        observation_ranges=policy_spec.observation_ranges and merge_ranges([policy_spec.observation_ranges, ranges]),
        unfinished_steps=None,
    )
    return policy_spec, _resample_for_policy(policy_spec, demonstrations)


def load_demonstrations(policy_spec: PolicySpec, source: EpisodeSource) -> Demonstrations:
    """Preprocess and resample `source` in the same way as the training data of `policy_spec`."""
    return _resample_for_policy(policy_spec, Demonstrations.from_episodes(source, Pipeline(policy_spec)))


def _resample_for_policy(policy_spec: PolicySpec, demonstrations: Demonstrations) -> Demonstrations:
    if not policy_spec.resampling:
        return demonstrations
    trajectories = demonstrations.get_recorded_trajectories()
    resampler = PathResampler(trajectories, policy_spec.observation, policy_spec.action, policy_spec.resampling)
    return _resample_demonstrations(demonstrations, resampler, policy_spec)


def _resample_demonstrations(
    recorded: Demonstrations, resampler: PathResampler, policy_spec: PolicySpec
) -> Demonstrations:
    clouds = SpooledArray(recorded.clouds.directory)
    states = []
    actions = []
    for episode_index, episode_offset in enumerate(recorded.episode_offsets):
        episode_clouds = recorded.clouds[episode_offset + np.arange(recorded.lengths[episode_index])]
        episode = resampler.resample_episode(episode_index, episode_clouds.__getitem__)
        clouds.append(episode_clouds[episode.frame_indices])
        states.append(recorded.state[episode_offset + episode.frame_indices])
        actions.append(policy_spec.action_representation.to_canonical(episode.actions, states[-1][0]))
    return Demonstrations(
        clouds=clouds,
        state=np.concatenate(states),
        actions=np.concatenate(actions),
        lengths=np.array([len(state) for state in states]),
        recorded=recorded.get_recorded_trajectories(),
        sensor_checksums=recorded.sensor_checksums,
    )
