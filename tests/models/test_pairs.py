from itertools import permutations

import numpy as np
import pytest
import torch

from fewstep_models.quality import distances, paths, ring
from fewstep_models.training import pairs
from fewstep_models.training.pairs import Pairs
from tiny import SPECS


def source(classes=1):
    data = torch.randn(500, 2, generator=torch.Generator().manual_seed(0)) + 1
    return pairs.independent(Pairs(data, data, torch.arange(500) % classes, {"echo": data}))


def twice(first, second, rows):
    drawn = []
    for draw in (first, second):
        torch.manual_seed(1)
        drawn.append(draw(rows))
    return drawn


def test_ot_finds_the_cheapest_pairing():
    plain, paired = twice(source(), pairs.transported(source()), 6)
    cheapest = min((plain.noise[list(order)] - plain.data).square().sum() for order in permutations(range(6)))
    assert (paired.noise - paired.data).square().sum() == pytest.approx(cheapest)


def test_ot_leaves_each_class_all_of_its_own_noise():
    plain, paired = twice(source(3), pairs.transported(source(3)), 1000)
    assert torch.equal(paired.data, plain.data)
    assert torch.equal(paired.condition["echo"], paired.data)
    assert not torch.equal(paired.noise, plain.noise)
    for label in range(3):
        own = plain.label == label
        assert sorted(paired.noise[own].tolist()) == sorted(plain.noise[own].tolist())


def test_a_share_of_the_labels_is_dropped():
    plain, dropped = twice(source(3), pairs.dropping_labels(source(3), SPECS["image"], 0.2), 5000)
    is_null = dropped.label == 3
    assert is_null.float().mean() == pytest.approx(0.2, abs=0.02)
    assert torch.equal(dropped.label[~is_null], plain.label[~is_null])


def test_the_ring_has_the_figures_that_theory_gives():
    noise = np.random.default_rng(0).normal(size=(5000, 2))
    trajectory = [noise]
    for step in range(128):
        trajectory.append(trajectory[-1] + ring.velocity(trajectory[-1], step / 128) / 128)
    data = ring.flow(noise)
    assert ring.score(noise, data) == pytest.approx((0.989, 0), abs=0.005)
    assert paths.squared_length(data - noise).mean() == pytest.approx(0.32, abs=0.02)
    assert paths.one_step_error(np.array(trajectory)).mean() == pytest.approx(1.41, abs=0.02)
    assert paths.straightness(np.array(trajectory)).mean() == pytest.approx(0.98, abs=0.04)


def test_distances_between_gaussians_are_those_on_paper():
    first, second = np.random.default_rng(0).normal(size=(2, 20_000, 2))
    assert distances.sliced_w2(first, 3 * second[:9000]) == pytest.approx(2, abs=0.05)
    assert distances.frechet(first, 3 * second + [1, 2]) == pytest.approx(5 + 2 * 4, abs=0.3)
