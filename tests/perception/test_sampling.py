import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tcfm.perception.sampling import MAX_UNSORTED_SAMPLES, sample_farthest_points

LARGE_POINT_COUNT = 3000


@pytest.fixture(scope="module")
def sample_large_cloud():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3, LARGE_POINT_COUNT))
    weights = rng.uniform(0.3, 1, LARGE_POINT_COUNT)
    return lambda sample_count: sample_farthest_points(points, sample_count, weights)


@pytest.mark.parametrize("seed", range(5))
def test_each_sample_is_farthest_from_the_previous_samples(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.integers(40, 400), 3))
    weights = rng.uniform(0.3, 1, len(points)) if seed % 2 else None
    sample_indices = sample_farthest_points(points.T, 40, weights)
    for sample_count in range(1, 40):
        distances = cdist(points, points[sample_indices[:sample_count]]).min(axis=1)
        assert sample_indices[sample_count] == np.argmax(distances if weights is None else distances * weights)


def test_spatial_sorting_does_not_change_the_samples(sample_large_cloud):
    sample_indices = sample_large_cloud(LARGE_POINT_COUNT - 1)
    np.testing.assert_array_equal(sample_indices[:MAX_UNSORTED_SAMPLES], sample_large_cloud(MAX_UNSORTED_SAMPLES))


def test_samples_of_a_sorted_cloud_are_distinct(sample_large_cloud):
    assert len(set(sample_large_cloud(LARGE_POINT_COUNT - 1))) == LARGE_POINT_COUNT - 1


@pytest.mark.parametrize("remainder", [0, 5])
def test_oversampled_large_cloud_repeats_every_point_and_adds_the_farthest(sample_large_cloud, remainder):
    expected = 2 * list(range(LARGE_POINT_COUNT)) + list(sample_large_cloud(LARGE_POINT_COUNT - 1)[:remainder])
    assert sorted(sample_large_cloud(2 * LARGE_POINT_COUNT + remainder)) == sorted(expected)


def test_oversampled_small_cloud_repeats_its_sample_order():
    assert sample_farthest_points(np.array([[0, 1, 5.0]] * 3), 7).tolist() == [0, 2, 1, 0, 2, 1, 0]
