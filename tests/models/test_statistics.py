import numpy as np
import pytest

from fewstep_models.data import builtin
from fewstep_models.quality.bootstrap import Estimate
from fewstep_models.quality.distances import frechet, frechet_to, sliced_w2, sliced_w2_to


def with_moments(mean, covariance, n, seed):
    """Points whose sample mean and covariance are exactly these."""
    points = np.random.default_rng(seed).normal(size=(n, len(mean)))
    points -= points.mean(axis=0)
    white = points @ np.linalg.inv(np.linalg.cholesky(np.cov(points, rowvar=False))).T
    return mean + white @ np.linalg.cholesky(covariance).T


def test_frechet_distance_has_the_closed_form_of_two_dimensions():
    first, second = np.array([[2, 0.9], [0.9, 1]]), np.array([[0.5, -0.3], [-0.3, 3]])  # they do not commute
    shared = np.sqrt(np.trace(first @ second) + 2 * np.sqrt(np.linalg.det(first @ second)))
    found = frechet(with_moments([1, 2], first, 50, 0), with_moments([4, 6], second, 70, 1))
    assert found == pytest.approx(25 + np.trace(first + second) - 2 * shared)


@pytest.mark.parametrize("n", [5, 200])
def test_frechet_distance_of_a_scaled_copy_also_with_fewer_samples_than_features(n):
    points = np.random.default_rng(0).normal(size=(n, 30))
    points -= points.mean(axis=0)
    assert frechet(3 * points + 1, points) == pytest.approx(
        30 + 4 * points.var(axis=0, ddof=1).sum(), rel=1e-6
    )


def test_sliced_w2_of_a_shift_is_its_length_over_the_root_of_the_dimension():
    points = np.random.default_rng(0).normal(size=(3000, 2)) + 1e7  # far from 0, where float32 is coarse
    assert sliced_w2(points + np.array([0.03, 0.04]), points) == pytest.approx(0.05 / np.sqrt(2), rel=0.1)
    assert sliced_w2(points[:1000], points) < 0.1


def share_called_different(statistic, draw, trials, change=0.0):
    def estimate(samples):
        return Estimate.of(statistic(samples), len(samples))

    return np.mean(
        [(estimate(draw(2 * i)) - estimate(draw(2 * i + 1) + change)).is_clear for i in range(trials)]
    )


@pytest.mark.parametrize("n", [10, 100])
def test_equal_means_are_called_different_one_time_in_twenty(n):
    def draw(seed):
        return np.random.default_rng(seed).exponential(size=n)

    assert 0.02 < share_called_different(lambda values: lambda some: values[some].mean(), draw, 400) < 0.08


@pytest.mark.parametrize("distance_to", [sliced_w2_to, frechet_to])
def test_a_sampler_is_seldom_called_different_from_itself_and_is_from_a_worse_one(distance_to):
    def draw(seed):
        return 0.7 * builtin.ring(200, seed + 10).samples

    distance = distance_to(builtin.ring(2000).samples)
    assert share_called_different(distance, draw, 80) <= 0.1
    assert share_called_different(distance, draw, 10, change=0.6) == 1


def test_pairing_finds_a_difference_that_the_spread_would_hide():
    random = np.random.default_rng(0)
    values = random.normal(size=200)
    first, second = Estimate.mean(values), Estimate.mean(values + random.normal(0.01, 0.01, 200))
    assert first.margin > 0.1
    assert (second - first).is_clear
    assert not (first - first).is_clear
