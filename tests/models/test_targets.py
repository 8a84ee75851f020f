"""Each method's target, on the ring. Given the exact network, it must be the true u."""

import math
from functools import partial

import pytest
import torch

from fewstep_models.quality import ring
from fewstep_models.training import targets
from fewstep_models.training.fields import Fields, guided
from fewstep_models.training.pairs import Pairs

CENTRES = torch.from_numpy(ring.CENTRES)


def velocity(x, t, r=None):
    t = t[:, None]
    variance = (1 - t) ** 2 + (ring.DEVIATION * t) ** 2
    centre = (t * (x @ CENTRES.T) / variance).softmax(dim=1) @ CENTRES
    return centre + (ring.DEVIATION**2 * t - (1 - t)) / variance * (x - t * centre)


def exact(x, t, r, steps=24):
    """The true u, by the classical Runge–Kutta rule, in a form that has a JVP."""
    h, total = (r - t) / steps, 0
    for step in range(steps):
        now, here = t + step * h, x + h[:, None] * total
        k1 = velocity(here, now)
        k2 = velocity(here + h[:, None] / 2 * k1, now + h / 2)
        k3 = velocity(here + h[:, None] / 2 * k2, now + h / 2)
        total = total + (k1 + 2 * k2 + 2 * k3 + velocity(here + h[:, None] * k3, now + h)) / 6
    return total / steps


def flipped(field):
    return lambda x, t, r: -field(x, t, r)


def ring_pairs(rows):
    torch.manual_seed(0)
    noise, jitter = torch.randn(2, rows, 2, dtype=torch.float64)
    return Pairs(noise, CENTRES[torch.randint(8, (rows,))] + ring.DEVIATION * jitter, torch.zeros(rows), {})


def residuals(teach, student, teacher, rows):
    target = teach(Fields(student, student, teacher, torch.tensor(1.0)), ring_pairs(rows))
    assert ((target.t >= 0) & (target.t <= target.r) & (target.r <= 1)).all()
    return target, target.u - exact(target.x, target.t, target.r)


# Each with its teacher, and the mean error that the teacher's solver may leave.
CERTAIN = {
    "shortcut": (targets.shortcut, None, 1e-3),
    "meanflow": (targets.meanflow, None, 1e-3),
    "ayf-emd": (targets.eulerian_distillation, velocity, 1e-3),
    "ayf-lmd": (targets.lagrangian_distillation, velocity, 1e-3),
    "ctm": (targets.trajectory, velocity, 2e-3),
    "teacher's velocity": (targets.teacher_velocity, velocity, 1e-9),
    "progressive, first round": (partial(targets.progressive, 16, False), velocity, 2e-3),
    "progressive, later": (partial(targets.progressive, 2, True), exact, 1e-3),
    "continuous distillation": (partial(targets.continuous_consistency, True), velocity, 1e-3),
    "discrete distillation": (partial(targets.discrete_consistency, True), velocity, 1e-3),
}
RANDOM = {
    "fm": targets.pair_velocity,
    "continuous training": partial(targets.continuous_consistency, False),
    "discrete training": partial(targets.discrete_consistency, False),
}


@pytest.mark.parametrize("name", CERTAIN)
def test_the_exact_network_is_its_own_target(name):
    teach, teacher, tolerance = CERTAIN[name]
    target, error = residuals(teach, exact, teacher, 300)
    assert not target.random
    assert error.norm(dim=1).mean() < tolerance


@pytest.mark.parametrize("name", CERTAIN)
def test_a_flipped_sign_fails(name):
    teach, teacher, tolerance = CERTAIN[name]
    student = exact if teacher else flipped(exact)
    _, error = residuals(teach, student, teacher and flipped(teacher), 300)
    assert error.norm(dim=1).mean() > 20 * tolerance


@pytest.mark.parametrize("name", ["meanflow", "ayf-emd", "ayf-lmd", "continuous distillation"])
def test_a_flipped_derivative_fails(name, monkeypatch):
    monkeypatch.setattr(targets, "warmth", lambda _: -1)
    teach, teacher, _ = CERTAIN[name]
    assert residuals(teach, exact, teacher, 300)[1].norm(dim=1).mean() > 0.1


def bias(target, error):
    """The largest correlation of the error with some functions of (x, t), in standard errors."""
    x, t = target.x, target.t[:, None]
    moments = torch.stack(
        [(error * probe).sum(dim=1) for probe in (x, x * t, x * t**2, velocity(x, target.t))]
    )
    return (moments.mean(dim=1).abs() / moments.std(dim=1) * math.sqrt(len(x))).max()


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_target_is_right_on_average(name):
    target, error = residuals(RANDOM[name], exact, None, 4000)
    assert target.random
    assert bias(target, error) < 4
    assert bias(target, error - 2 * target.u) > 10  # with its sign flipped


def test_reflows_first_step_is_the_chord_of_its_pair():
    pairs = ring_pairs(50)
    pairs = pairs._replace(data=torch.from_numpy(ring.flow(pairs.noise.numpy())))
    target = targets.first_velocity(None, pairs)
    torch.testing.assert_close(target.u, exact(target.x, target.t, target.t + 1, 100))


def test_shortcut_jumps_lie_on_its_grid():
    target, _ = residuals(targets.shortcut, velocity, None, 1000)
    count = (1 / (target.r - target.t)).round()
    assert set(count.tolist()) == {1, 2, 4, 8, 16, 32, 64}
    assert torch.equal((target.t * count).round(), target.t * count)


def test_autoguidance_leads_away_from_the_weaker_model():
    strong, weak = (lambda _, value=value: lambda x, t, r: x * value for value in (3, 1))
    assert guided(strong, weak, 2.0)(None)(torch.ones(1), None, None) == 5
