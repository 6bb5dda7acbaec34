"""The augmentation transforms, and the annotations that they use."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tcfm.core.cell import load_cell
from tcfm.core.policy_spec import Chunking, CloudSettings, PolicySpec
from tcfm.datasets.annotation.object_roles import Role, find_roles
from tcfm.datasets.annotation.waypoints import find_waypoints
from tcfm.datasets.spooled_array import SpooledArray
from tcfm.datasets.training_data import Demonstrations
from tcfm.policy.augmentation.base import AnnotationMode, AugmentationBatch, AugmentationSetup, DemonstrationAnnotations
from tcfm.policy.augmentation.color import ColorJitter
from tcfm.policy.augmentation.geometric import ToolRotation
from tcfm.policy.augmentation.waypoint_perturbation import WaypointPerturbation

ITEM_POINTS = slice(0, 20)
POT_POINTS = slice(20, 40)
LID_POINTS = slice(40, 60)
GRASP_FRAME = 10
RELEASE_FRAME = 50


@pytest.fixture(scope="module")
def pick_and_drop_setup(make_config):
    """One episode in which the tool grasps an item, drops it on a pot from 6 cm above, and moves to a lid."""
    cell = load_cell("franka_sim")
    rng = np.random.default_rng(0)
    policy_spec = PolicySpec(
        cell.observation_spec, cell.action_spec, CloudSettings(60, False, 1, 0, False), Chunking(1, 32, 2, 0)
    )
    key_frames = [0, GRASP_FRAME, 20, 40, RELEASE_FRAME, 60, 70]
    key_coordinates = ([0.5] * 7, [0, 0, 0, 0.2, 0.2, 0.2, 0.4], [0.1, 0.01, 0.12, 0.12, 0.07, 0.12, 0.01])
    tool_positions = np.stack([np.interp(np.arange(71), key_frames, values) for values in key_coordinates], axis=1)
    item_positions = tool_positions[np.arange(70).clip(GRASP_FRAME, RELEASE_FRAME)]
    centres = np.stack(np.broadcast_arrays(item_positions, [0.5, 0.2, 0.01], tool_positions[-1]), axis=1)
    points = centres.repeat(20, axis=1) + rng.uniform(-0.01, 0.01, (60, 3)) + rng.normal(0, 0.001, (70, 60, 3))
    clouds = SpooledArray()
    clouds.append(points[:, None].astype(np.float32))
    state = np.hstack([tool_positions[:-1], np.tile([1, 0, 0, 0, -1, 0, 0.04], (70, 1))], dtype=np.float32)
    actions = np.hstack([np.diff(tool_positions, axis=0), np.zeros((70, 3)), -np.ones((70, 1))], dtype=np.float32)
    actions[GRASP_FRAME:RELEASE_FRAME, 6] = 1
    demonstrations = Demonstrations(clouds, state, actions, np.array([70]))
    return AugmentationSetup(
        policy_spec=policy_spec,
        config=make_config(preset="tabletop").augment,
        demonstrations=demonstrations,
        device=torch.device("cpu"),
        allows_geometry=True,
        waypoints=find_waypoints(demonstrations, policy_spec),
    )


def make_approach_batch(setup, frame_index, batch_size):
    """Return a batch of copies of one frame, annotated as an approach that has reached its target."""
    demonstrations = setup.demonstrations
    frame_indices = np.full(batch_size, frame_index)
    chunks = demonstrations.make_action_chunks(setup.policy_spec.chunking, setup.policy_spec.action)
    all_true = torch.ones(batch_size, 1, dtype=torch.bool)
    return AugmentationBatch(
        clouds=torch.tensor(demonstrations.clouds[frame_indices])[:, None].mT,
        state=torch.tensor(demonstrations.state[frame_indices])[:, None],
        chunks=torch.tensor(chunks[frame_indices]),
        frame_indices=torch.tensor(frame_indices),
        annotations=DemonstrationAnnotations(
            mode=AnnotationMode.FIRST_APPROACH,
            point_roles=torch.zeros(batch_size, 1, 1, 60, dtype=torch.long),
            target_displacement=torch.zeros(batch_size, 2),
            is_manipulating=~all_true,
            is_approaching=all_true,
            can_shift_others=all_true,
            is_carried=torch.tensor(setup.waypoints.carried_mask[frame_indices])[:, None],
        ),
    )


def test_waypoints_are_grasp_release_and_episode_end(pick_and_drop_setup):
    assert list(np.unique(pick_and_drop_setup.waypoints.stop_indices)) == [GRASP_FRAME + 1, RELEASE_FRAME + 1, 70]


def test_only_grasped_item_is_labelled_as_carried(pick_and_drop_setup):
    is_carried = pick_and_drop_setup.waypoints.carried_mask
    assert is_carried[RELEASE_FRAME - 1][0, ITEM_POINTS].all()
    assert not is_carried[RELEASE_FRAME - 1][0, ITEM_POINTS.stop :].any()
    assert not is_carried[GRASP_FRAME - 1].any()


def test_waypoints_make_drop_location_the_target(pick_and_drop_setup):
    demonstrations = pick_and_drop_setup.demonstrations
    episode_roles = find_roles(demonstrations, (0, 1, 2)).roles
    waypoint_roles = find_roles(demonstrations, (0, 1, 2), pick_and_drop_setup.waypoints.stop_indices).roles
    assert (episode_roles[22][0, LID_POINTS] == Role.TARGET).all()
    assert (waypoint_roles[22][0, POT_POINTS] == Role.TARGET).all()


@pytest.fixture
def release_batches(pick_and_drop_setup):
    """The frame before the release, without and with the waypoint perturbation."""
    torch.manual_seed(0)
    original = make_approach_batch(pick_and_drop_setup, RELEASE_FRAME - 1, batch_size=200)
    perturbed = make_approach_batch(pick_and_drop_setup, RELEASE_FRAME - 1, batch_size=200)
    WaypointPerturbation(pick_and_drop_setup)(perturbed)
    return original, perturbed


def test_waypoint_perturbation_moves_only_tool_and_load(release_batches):
    original, perturbed = release_batches
    tool_shifts = (perturbed.state - original.state)[:, 0, :3]
    point_shifts = (perturbed.clouds - original.clouds)[:, 0, 0]
    assert tool_shifts.norm(dim=1).max() > 0.015
    torch.testing.assert_close(point_shifts[..., ITEM_POINTS].mean(dim=2), tool_shifts, atol=0.001, rtol=0)
    assert not point_shifts[..., ITEM_POINTS.stop :].any()


def test_waypoint_perturbation_returns_to_waypoint_before_release(pick_and_drop_setup, release_batches):
    _, perturbed = release_batches
    is_closed = perturbed.chunks[..., 6:] > 0
    release_positions = perturbed.state[:, 0, :3] + (perturbed.chunks[..., :3] * is_closed).sum(dim=1)
    expected = torch.tensor(pick_and_drop_setup.demonstrations.state[RELEASE_FRAME, :3])
    assert (release_positions - expected).norm(dim=1).max() < 0.004


def test_waypoint_perturbation_actions_undo_tilt(release_batches):
    original, perturbed = release_batches
    total_rotation = perturbed.chunks[..., 3:6].sum(dim=1)
    x_axis = perturbed.state[:, 0, 3:6]
    final_x_axis = x_axis + torch.linalg.cross(total_rotation, x_axis)
    torch.testing.assert_close(final_x_axis, original.state[:, 0, 3:6], atol=0.01, rtol=0)


def test_tool_rotation_aligns_tool_before_grasp(pick_and_drop_setup):
    torch.manual_seed(0)
    actions = pick_and_drop_setup.demonstrations.actions.copy()
    actions[-1, 5] = 0.06  # The largest demonstrated rotation.
    setup = replace(pick_and_drop_setup, demonstrations=replace(pick_and_drop_setup.demonstrations, actions=actions))
    batch = make_approach_batch(pick_and_drop_setup, GRASP_FRAME - 1, batch_size=400)

    ToolRotation(setup)(batch)

    initial_yaw = torch.atan2(batch.state[:, 0, 4], batch.state[:, 0, 3])
    yaw_steps = batch.chunks[..., 5]
    is_open = batch.chunks[..., 6] < 0
    assert initial_yaw.abs().max() > 0.9
    assert yaw_steps.abs().max() < 0.0601
    assert (initial_yaw + (yaw_steps * is_open).sum(dim=1)).abs().max() < 0.2
    assert (initial_yaw + yaw_steps.sum(dim=1)).abs().max() < 0.01
    assert (batch.chunks[..., 2] * is_open).sum(dim=1).numpy() == pytest.approx(-0.009, abs=1e-5)


def test_mirrored_action_points_to_mirrored_target(make_trainer):
    overrides = [f"augment.{key}=0" for key in ("target_shift", "other_shift", "tool_shift", "jitter")]
    batch = make_trainer(*overrides, "training.batch=256").batch_sampler.sample_batch(step=0)
    target_offsets = batch.clouds[:, 0, 0, :, :3].mean(dim=1) - batch.state[:, 0, :3]
    assert 0.3 < batch.mirror_flags.mean() < 0.7
    torch.testing.assert_close(batch.chunks[:, 0, :3] / 10, target_offsets, atol=0.008, rtol=0)


def test_color_jitter_scales_only_colors_with_one_gain_per_view(pick_and_drop_setup):
    torch.manual_seed(0)
    original_clouds = torch.rand(4000, 2, 2, 7, 3) * 0.3 + 0.01
    batch = AugmentationBatch(
        clouds=original_clouds.clone(),
        state=torch.zeros(4000, 2, 3),
        chunks=torch.zeros(4000, 8, 4),
        frame_indices=torch.arange(4000),
    )
    ColorJitter(replace(pick_and_drop_setup, config=replace(pick_and_drop_setup.config, lighting=0.2)))(batch)
    log_gains = (batch.clouds / original_clouds).log()
    assert not log_gains[..., [0, 1, 2, 6], :].any()
    torch.testing.assert_close(log_gains, log_gains[:, :1, ..., :1].expand_as(log_gains), atol=1e-5, rtol=0)
    assert log_gains[..., 3:6, :].std() == pytest.approx(0.2 * (1 + 1 / 9) ** 0.5, rel=0.05)
    assert (log_gains[..., 3, :] - log_gains[..., 4, :]).std() == pytest.approx(0.2 / 3 * 2**0.5, rel=0.05)
