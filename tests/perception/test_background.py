import numpy as np
import pytest

from tcfm.perception.filters.background import Background, find_background


def sample_cube(x, seed):
    """Return (3, 2000) points in a 5 cm cube whose corner is at `x`."""
    return np.random.default_rng(seed).uniform(0, 0.05, (3, 2000)) + [[x], [0], [0]]


@pytest.fixture(scope="module")
def episodes():
    """Four episodes, each with a static cube at the origin and an object at a different position."""
    return [[np.hstack([sample_cube(0, seed), sample_cube(0.2 * (seed + 1), seed)])] for seed in range(4)]


@pytest.fixture(scope="module")
def background(episodes):
    return Background(find_background(episodes))


def test_background_contains_object_that_every_episode_shares(background):
    assert background.contains(sample_cube(0, seed=4)).all()


def test_background_excludes_object_whose_position_varies(background):
    assert not background.contains(sample_cube(0.2, seed=0)).any()


def test_background_excludes_points_outside_its_grid(background):
    assert not background.contains(np.random.default_rng(0).normal(0, 100, (3, 100))).any()


def test_find_background_returns_none_for_two_episodes(episodes):
    assert find_background(episodes[:2]) is None


def test_background_excludes_object_that_every_episode_moves():
    static_cube = sample_cube(0, seed=0)
    object_at_start = sample_cube(0.2, seed=1)
    object_at_end = sample_cube(0.4, seed=2)
    episode = [np.hstack([static_cube, object_at_start]), np.hstack([static_cube, object_at_end])]
    background = Background(find_background([episode] * 3))
    assert background.contains(static_cube).all()
    assert not background.contains(np.hstack([object_at_start, object_at_end])).any()
