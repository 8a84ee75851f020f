import math

import numpy as np
import pytest

from fewstep_models import noise


def split_mix(state, position):
    z = (state + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def key(seed, index, stream):
    return split_mix(split_mix(split_mix(seed, 0), index), stream)


def test_the_mixer_is_split_mix_64():
    assert [split_mix(0, k) for k in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize(("seed", "index", "stream"), [(0, 0, 0), (7, 3, 2), (2**63 - 1, 2**63, 4096)])
def test_noise_is_what_the_docs_define(seed, index, stream):
    expected = []
    for position in range(50):
        high, low = divmod(split_mix(key(seed, index, stream), position), 2**32)
        radius, angle = math.sqrt(-2 * math.log((high + 0.5) / 2**32)), 2 * math.pi * low / 2**32
        expected += [radius * math.cos(angle), radius * math.sin(angle)]
    assert np.array_equal(noise.normal(seed, [index], stream, 99)[0], np.float32(expected[:99]))
    assert noise.labels(seed, [index], 1000)[0] == key(seed, index, 2**64 - 1) % 1000


def test_pinned_vectors():
    assert np.array_equal(
        noise.normal(7, [0, 1], 0, 2), np.float32([[-0.4527451, 1.821703], [-0.06824452, -0.08959494]])
    )
    assert noise.labels(7, range(8), 10).tolist() == [8, 0, 8, 8, 6, 4, 9, 7]


def test_a_sample_ignores_its_neighbours():
    together = noise.normal([5, 9, 5], [0, 0, 70], 1, 7)
    assert np.array_equal(together[2], noise.normal(5, np.arange(100), 1, 7)[70])


def test_noise_is_standard_normal():
    values = noise.normal(1, np.arange(20_000), 0, 50).astype(np.float64)
    moments = [np.mean(values**power) for power in (1, 2, 3, 4)]
    assert moments == pytest.approx([0, 1, 0, 3], abs=0.03)
    assert np.mean(np.abs(values) > 3) == pytest.approx(0.0027, abs=0.0002)


def test_seeds_indices_streams_and_positions_are_uncorrelated():
    index = np.arange(100_000)
    draws = [(0, index, 0), (1, index, 0), (0, index + 1, 0), (0, index, 1), (index + 2, [0], 0)]
    columns = [noise.normal(*draw, 3) for draw in draws] + [noise.labels(0, index, 10)[:, None]]
    correlation = np.corrcoef(np.hstack(columns).T)
    assert np.abs(correlation - np.eye(len(correlation))).max() < 0.015


def test_labels_are_uniform():
    assert np.bincount(noise.labels(3, np.arange(100_000), 10)) == pytest.approx(10_000, rel=0.04)


def test_a_draw_on_several_threads_equals_its_rows_drawn_alone():
    size = noise.CHUNK // 3
    together = noise.normal(np.arange(10), np.arange(10, 20), 2, size)
    np.testing.assert_array_equal(together, [noise.normal(k, [10 + k], 2, size)[0] for k in range(10)])
