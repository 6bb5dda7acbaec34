"""Resampling and the controller fit, on demonstrations from a first-order controller whose response is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcfm.core.policy_spec import Chunking, CloudSettings, ResamplingSettings
from tcfm.core.specs import ActionSpec, ObservationSpec, ViewSpec
from tcfm.datasets.analysis.controller_response import fit_controller
from tcfm.datasets.analysis.trajectory import Trajectory
from tcfm.datasets.preparation import prepare_training_data
from tcfm.datasets.resampling.resampler import PathResampler
from tcfm.datasets.source import EpisodeList

GAIN = 0.01  # metres that a command of 1 achieves
OBSERVATION = ObservationSpec((), ("x", "y", "z", "finger"), tool_position=(0, 1, 2))
ACTION = ActionSpec(("dx", "dy", "dz", "grip"), "delta", "base", (0, 1, 2), 0.05, 3, "high", 20)
OPEN = -1
CLOSED = 1
OBJECT_WIDTH = 0.04
GRASP_HEIGHT = 0.02


def make_pulses(axis, pulse_count, gripper=OPEN):
    """Return `pulse_count` key pulses along an axis, each followed by an idle frame."""
    commands = np.zeros((2 * abs(pulse_count), 4))
    commands[::2, axis] = np.sign(pulse_count)
    commands[:, 3] = gripper
    return commands


def make_pause(frame_count, gripper=OPEN):
    return np.tile([0.0, 0, 0, gripper], (frame_count, 1))


def simulate_commands(*command_blocks, floor=0.0, limit=np.inf):
    """Run commands through a lagging controller above a floor. The gripper holds an object only near the floor."""
    commands = np.vstack(command_blocks)
    position = np.array([0.4, 0, 0.12])
    velocity = np.zeros(3)
    opening = 0.08
    states = []
    for command in commands:
        states.append([*position, opening])
        velocity = 0.3 * velocity + 0.7 * GAIN * command[:3].clip(-limit, limit)
        position = np.maximum(position + velocity, [-np.inf, -np.inf, floor])
        is_holding = position[2] < GRASP_HEIGHT + 0.01 or opening == OBJECT_WIDTH
        if command[3] == CLOSED:
            opening = OBJECT_WIDTH if is_holding and opening <= 0.05 else round(max(opening - 0.01, 0), 6)
            if not is_holding and opening == OBJECT_WIDTH:
                opening -= 1e-4
        else:
            opening = min(opening + 0.01, 0.08)
    return Trajectory(np.array(states, np.float32), commands.astype(np.float32))


def make_pick(first_pause=6, middle_blocks=()):
    """Return a keyboard demonstration that approaches, grasps and lifts, then runs `middle_blocks`."""
    approach = [make_pause(first_pause), make_pulses(0, 8), make_pause(9), make_pulses(2, -10), make_pause(12)]
    grasp = [make_pause(15, CLOSED), make_pulses(2, 8, CLOSED)]
    return simulate_commands(*approach, *grasp, *middle_blocks, make_pause(4, CLOSED))


def make_resampler(trajectories, action=ACTION):
    return PathResampler(trajectories, OBSERVATION, action, ResamplingSettings())


@pytest.mark.parametrize("declared_scale", [None, 0.05, 0.002])
def test_fit_recovers_achieved_gain(declared_scale):
    fit = fit_controller([make_pick()], OBSERVATION, replace(ACTION, metres_per_unit=declared_scale))
    assert fit.translation.gain == pytest.approx(GAIN, rel=0.02)


def test_fit_keeps_declared_scale_that_is_achieved():
    action = replace(ACTION, metres_per_unit=1.05 * GAIN)
    assert fit_controller([make_pick()], OBSERVATION, action).to_arm_responses(action) is None


@pytest.mark.parametrize(("amplitudes", "limit"), [([3.75], 1), ([0.3, 0.8, 3.75], 1), ([1, 2, 8, 10], 3.5)])
def test_fit_finds_undeclared_saturation(amplitudes, limit):
    blocks = [
        make_pulses(axis, 6) * [amplitude, amplitude, amplitude, 1] for amplitude in amplitudes for axis in range(3)
    ]
    response = fit_controller([simulate_commands(*blocks, limit=limit)], OBSERVATION, ACTION).translation
    assert response.limit == pytest.approx(limit, rel=0.05)
    assert response.gain == pytest.approx(GAIN, rel=0.05)


def test_fit_is_absent_when_commands_do_not_explain_motion():
    rng = np.random.default_rng(0)
    trajectory = Trajectory(rng.normal(0, 0.01, (200, 4)).cumsum(axis=0), rng.normal(size=(200, 4)))
    assert fit_controller([trajectory], OBSERVATION, replace(ACTION, metres_per_unit=None)) is None


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(3, 9), st.integers(0, 25)), min_size=3, max_size=6))
def test_labels_follow_path_without_stopping(moves):
    blocks = [
        block
        for axis, pulse_count, frame_count in moves
        for block in (make_pulses(axis, pulse_count), make_pause(frame_count))
    ]
    trajectory = simulate_commands(*blocks, make_pause(6))
    resampler = make_resampler([trajectory])
    episode = resampler.resample_episode(0)
    steps = episode.actions[:, :3] * resampler.controller.translation.gain
    positions = trajectory.state[episode.frame_indices, :3]
    np.testing.assert_allclose(positions[0] + steps.cumsum(axis=0)[:-1], positions[1:], atol=0.004)
    is_travelling = np.linalg.norm(positions - trajectory.state[-1, :3], axis=1) > 0.003
    assert np.linalg.norm(steps[is_travelling], axis=1).min() > 0.0002
    assert np.linalg.norm(steps, axis=1).max() <= 1.03 * GAIN  # the operator's top speed


def test_pause_length_does_not_change_labels():
    brief_episode, long_episode = (
        make_resampler([make_pick(frame_count)]).resample_episode(0) for frame_count in (3, 60)
    )
    np.testing.assert_allclose(brief_episode.actions, long_episode.actions, atol=1e-3)


def test_gripper_timing_is_kept():
    trajectory = make_pick()
    episode = make_resampler([trajectory]).resample_episode(0)
    close_index = int(np.argmax(trajectory.actions[:, 3] == CLOSED))
    assert set(range(close_index, close_index + 5)) <= set(episode.frame_indices)  # it takes four frames to close
    grasp_offsets = trajectory.state[episode.frame_indices, :3] - trajectory.state[close_index, :3]
    is_at_grasp = np.linalg.norm(grasp_offsets, axis=1) < 5e-4
    assert (episode.actions[is_at_grasp, 3] == CLOSED).all()
    assert 5 <= is_at_grasp.sum() <= 8


def test_push_against_contact_is_kept():
    trajectory = simulate_commands(
        make_pulses(0, 12), make_pulses(1, 12), make_pulses(2, -20), make_pulses(2, 10), floor=0.02
    )
    episode = make_resampler([trajectory]).resample_episode(0)
    is_on_floor = trajectory.state[episode.frame_indices, 2] < 0.0201
    assert (episode.actions[is_on_floor, 2] < -0.9).sum() >= 8


def test_missed_grasp_keeps_only_its_recovery():
    missed_grasp = [make_pulses(0, 8), make_pulses(2, -6), make_pause(14, CLOSED), make_pulses(2, 2, CLOSED)]
    retry = [make_pause(12), make_pulses(2, -6), make_pause(4), make_pause(12, CLOSED), make_pulses(2, 8, CLOSED)]
    trajectory = simulate_commands(*missed_grasp, *retry)
    episode = make_resampler([trajectory]).resample_episode(0)
    states = trajectory.state[episode.frame_indices]
    is_closing = episode.actions[:, 3] == CLOSED
    assert episode.abandoned_grasp_count == 1
    assert states[is_closing.argmax(), 2] == pytest.approx(GRASP_HEIGHT, abs=0.002)
    assert (states[~is_closing, 3] == 0).any()


def test_pause_is_kept_only_if_it_recurs():
    def make_episode(frame_count):
        return make_pick(
            middle_blocks=[make_pulses(1, 6, CLOSED), make_pause(frame_count, CLOSED), make_pulses(1, -6, CLOSED)]
        )

    waiting = make_resampler([make_episode(frame_count) for frame_count in (20, 24, 22)]).resample_episode(0)
    hesitating = make_resampler([make_episode(frame_count) for frame_count in (20, 0, 0)]).resample_episode(0)
    assert waiting.wait_count == 1
    assert hesitating.wait_count == 0
    assert len(waiting.actions) - len(hesitating.actions) >= 17


@pytest.mark.parametrize(("falling_frame_count", "expected_wait_count"), [(0, 0), (12, 1)])
def test_pause_is_kept_while_scene_moves(falling_frame_count, expected_wait_count):
    trajectory = simulate_commands(make_pulses(0, 12), make_pause(30), make_pulses(1, 12))
    rng = np.random.default_rng(0)

    def read_clouds(frame_index):
        fraction = np.clip((frame_index - 24) / falling_frame_count, 0, 1) if falling_frame_count else 1
        cup = rng.uniform(0, 0.06, (200, 3))
        return np.vstack([cup, rng.normal([0.2, 0, 0.3 - 0.3 * fraction], 0.003, (20, 3))])[None]

    episode = make_resampler([trajectory]).resample_episode(0, read_clouds)
    selected_count = np.isin(episode.frame_indices, np.arange(24, 54)).sum()
    assert episode.wait_count == expected_wait_count
    assert selected_count == pytest.approx(falling_frame_count, abs=3)


def test_steady_commands_are_unchanged():
    angles = np.linspace(0, 2, 60)
    commands = np.column_stack([0.8 * np.cos(angles), 0.8 * np.sin(angles), np.zeros(60), np.full(60, OPEN)])
    trajectory = simulate_commands(commands)
    episode = make_resampler([trajectory], replace(ACTION, metres_per_unit=GAIN)).resample_episode(0)
    np.testing.assert_allclose(episode.actions, trajectory.actions, atol=1e-6)


def test_absolute_targets_lose_only_pauses():
    trajectory = simulate_commands(make_pulses(0, 8), make_pause(20), make_pulses(1, 8))
    targets = np.column_stack(
        [trajectory.state[0, :3] + GAIN * trajectory.actions[:, :3].cumsum(axis=0), trajectory.actions[:, 3]]
    )
    absolute = Trajectory(trajectory.state, targets.astype(np.float32))
    episode = make_resampler([absolute], replace(ACTION, kind="absolute", metres_per_unit=1)).resample_episode(0)
    np.testing.assert_equal(episode.actions, absolute.actions[episode.frame_indices])
    assert len(absolute) - 22 <= len(episode.actions) <= len(absolute) - 16


def test_undeclared_column_keeps_frames_in_which_it_moves():
    trajectory = simulate_commands(make_pulses(0, 8), make_pause(30), make_pulses(1, 8))
    second_arm = np.zeros((len(trajectory), 1), np.float32)
    second_arm[20:30, 0] = np.linspace(0.5, 1, 10)
    actions = np.hstack([trajectory.actions, second_arm])
    action = replace(ACTION, names=(*ACTION.names, "second_arm"))
    episode = make_resampler([Trajectory(trajectory.state, actions)], action).resample_episode(0)
    assert episode.actions[:, 4].sum() == pytest.approx(second_arm.sum())
    assert len(episode.actions) < len(actions) - 12


def test_prepared_actions_are_achieved_metres():
    trajectory = make_pick()
    points = np.random.default_rng(0).uniform(0, 0.1, (16, 3)).astype(np.float32)
    episode = {
        "state": trajectory.state,
        "action": trajectory.actions,
        "fixed_points": np.tile(points, (len(trajectory), 1, 1)),
    }
    source = EpisodeList(replace(OBSERVATION, views=(ViewSpec("fixed", (16,)),)), ACTION, [episode])
    policy_spec, demonstrations = prepare_training_data(
        source, CloudSettings(16, False, 1, 0, False), Chunking(1, 8, 2, 0)
    )
    assert policy_spec.action == ACTION
    assert policy_spec.canonical_action.metres_per_unit == 1
    np.testing.assert_allclose(demonstrations.actions[:, :3].sum(axis=0), [0.08, 0, -0.02], atol=0.002)
    assert len(demonstrations.clouds) == len(demonstrations.actions) < len(trajectory)
