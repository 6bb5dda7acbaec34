"""The experts, initial states, clearances and success conditions of the paper's four tasks."""

from functools import cache

import mujoco
import numpy as np
import pytest

from tcfm.envs.tabletop.env import TabletopEnv
from tcfm.envs.tabletop.tasks import cup_stack, load_task, pot_and_lid

PAPER_TASKS = ("pot-and-lid", "cup-stack", "pour", "tool-tip")
get_cached_env = cache(TabletopEnv)


def set_body_pose(world, body, position, quaternion=(1, 0, 0, 0)):
    """Move a free body. `quaternion` is in MuJoCo's wxyz order."""
    address = world.model.jnt_qposadr[world.model.body(body).jntadr[0]]
    world.data.qpos[address : address + 7] = np.append(position, quaternion)
    mujoco.mj_forward(world.model, world.data)


def are_bodies_touching(world, *bodies):
    body_ids = sorted(world.model.body(body).id for body in bodies)
    return (np.sort(world.model.geom_bodyid[world.data.contact.geom]) == body_ids).all(axis=1).any()


@pytest.mark.slow
@pytest.mark.parametrize("task", PAPER_TASKS)
def test_stages_track_expert_episode_until_reset(task):
    env = get_cached_env(task)
    _, info = env.reset(seed=1)
    assert not any(info["stages"].values())

    stages_before_success = set()
    while True:
        _, truncated, success = env.step_physics(env.get_expert_action())
        if success or truncated:
            break
        stages_before_success |= {name for name, is_reached in env.stages.items() if is_reached}
    assert success
    assert stages_before_success == set(list(env.stages)[:-1])

    *_, info = env.step(env.get_expert_action())
    assert all(info["stages"].values())
    _, info = env.reset(seed=2)
    assert not any(info["stages"].values())


@pytest.mark.parametrize("task", PAPER_TASKS)
def test_layouts_span_20_cm_and_90_degrees(task):
    layouts = [load_task(task).layout(np.random.default_rng(seed)) for seed in range(500)]
    body_names = [name for name in layouts[0] if not name.startswith("bead")]
    for name in body_names:
        placements = [layout[name] for layout in layouts]
        ranges = np.ptp([(x, y, yaw) for (x, y, _), yaw in placements], axis=0)
        assert (ranges > 0.96 * np.array([0.2, 0.2, np.pi / 2])).all(), name


@pytest.mark.parametrize(("offset", "expects_contact"), [(0.003, False), (0.005, True)])
@pytest.mark.parametrize(
    ("task", "body", "container", "rim_height"),
    [
        ("pot-and-lid", "lid", "pot", pot_and_lid.POT_HEIGHT),
        ("cup-stack", "striped", "holder", cup_stack.HOLDER_HEIGHT),
        ("cup-stack", "plain", "striped", cup_stack.CUP_HEIGHT),
    ],
)
def test_insertion_clearance_is_between_3_and_5_mm(task, body, container, rim_height, offset, expects_contact):
    env = get_cached_env(task)
    env.reset(seed=0)
    for angle in np.linspace(0, 2 * np.pi, 48, endpoint=False):
        point = (offset * np.cos(angle), offset * np.sin(angle), rim_height - 0.0005)
        set_body_pose(env.world, body, env.world.transform_to_base(container, point))
        assert are_bodies_touching(env.world, body, container) == expects_contact


@pytest.fixture(scope="module")
def cup_swap_observations():
    """Return the observations of `cup-stack` before and after the two cups exchange poses."""
    env = get_cached_env("cup-stack")
    original, _ = env.reset(seed=0)
    swapped_poses = {"plain": env.world.get_body_pose("striped"), "striped": env.world.get_body_pose("plain")}
    for name, pose in swapped_poses.items():
        set_body_pose(env.world, name, pose[:3], np.roll(pose[3:], 1))
    return original, env.observe()


@pytest.mark.parametrize("key", ["fixed_depth", "wrist_depth"])
def test_swapping_cups_does_not_change_depth(cup_swap_observations, key):
    original, swapped = cup_swap_observations
    np.testing.assert_allclose(swapped[key], original[key], atol=1e-6)


def test_swapping_cups_changes_color_of_few_pixels(cup_swap_observations):
    original, swapped = cup_swap_observations
    changed_pixel_count = (swapped["fixed_color"] != original["fixed_color"]).any(axis=-1).sum()
    cup_pixel_count = (np.abs(original["fixed_color"] - 255 * np.array([0.75, 0.85, 0.9])) < 10).all(axis=-1).sum()
    assert 0 < changed_pixel_count < cup_pixel_count / 2


def test_initial_positions_do_not_identify_striped_cup():
    layouts = [cup_stack.sample_layout(np.random.default_rng(seed)) for seed in range(1000)]
    positions = {name: np.array([layout[name][0][:2] for layout in layouts]) for name in layouts[0]}
    distances = {name: np.linalg.norm(positions[name] - positions["holder"], axis=1) for name in positions}
    np.testing.assert_allclose((positions["striped"] < positions["plain"]).mean(axis=0), 0.5, atol=0.05)
    assert (distances["striped"] < distances["plain"]).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("cups", "expects_success"), [(("striped", "plain"), True), (("plain", "striped"), False)])
def test_cup_stack_requires_striped_cup_at_bottom(cups, expects_success):
    env = get_cached_env("cup-stack")
    env.reset(seed=0)
    for name, height in zip(cups, (0.012, 0.046), strict=True):
        set_body_pose(env.world, name, env.world.transform_to_base("holder", (0, 0, height)))
    assert env.definition.is_solved(env.world) == expects_success


@pytest.mark.parametrize(
    ("has_item", "lid_offset", "expects_success"), [(True, 0.002, True), (False, 0.002, False), (True, 0.008, False)]
)
def test_pot_and_lid_requires_item_under_seated_lid(has_item, lid_offset, expects_success):
    env = get_cached_env("pot-and-lid")
    env.reset(seed=0)
    if has_item:
        set_body_pose(env.world, "item", env.world.transform_to_base("pot", (0, 0, 0.004)))
    lid_position = env.world.transform_to_base("pot", (lid_offset, 0, pot_and_lid.POT_HEIGHT + 0.001))
    set_body_pose(env.world, "lid", lid_position)
    assert any(env.step_physics(np.zeros(7))[2] for _ in range(10)) == expects_success


def test_tool_tip_requires_lifted_screwdriver():
    env = get_cached_env("tool-tip")
    env.reset(seed=0)
    set_body_pose(env.world, "cube", env.world.transform_to_base("screwdriver", (0, 0.12, 0)))
    assert env.world.are_geoms_touching("tip", "cube")
    assert not env.definition.is_solved(env.world)
