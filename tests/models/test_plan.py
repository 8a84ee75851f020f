import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewstep_models.errors import InvalidRequestError
from fewstep_models.grid import MAX_STEPS, time_grid
from fewstep_models.plan import make_plan
from fewstep_models.quality import ring
from properties import seeded
from tiny import RUNGS, SPECS

FM, SHORTCUT, MEANFLOW, CONSISTENCY = (SPECS[name] for name in ("fm", "shortcut", "meanflow", "consistency"))

grids = st.lists(st.floats(0, 1, width=32), min_size=2, max_size=12, unique=True).map(sorted).map(tuple)
solvers = st.sampled_from(["euler", "midpoint", "heun"])


def follow(plan, field, x):
    previous = x
    for t, r, move, keep, recall in plan.evaluations.astype(np.float64):
        x, previous = keep * x + recall * previous + move * field(x, t, r), x
    return x


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("heun", 2)])
def test_order_of_convergence_on_the_exact_field(solver, order):
    start = np.random.default_rng(0).normal(size=(200, 2))
    truth = ring.flow(start, steps=1000)

    def error(steps):
        plan = make_plan(FM, time_grid(FM, steps), solver)
        return np.linalg.norm(follow(plan, lambda x, t, r: ring.velocity(x, t), start) - truth, axis=1).mean()

    assert np.log2(error(128) / error(256)) == pytest.approx(order, abs=0.15)


@seeded
@given(st.integers(1, MAX_STEPS))
def test_d_is_the_inverse_of_steps(steps):
    times = time_grid(FM, steps)
    assert (times[0], times[-1], len(times)) == (0, 1, steps + 1)
    for d in (1 / steps, f"1/{steps}", f" 2 / {2 * steps} ", float(np.float32(1 / steps))):
        assert time_grid(FM, d=d) == times


@seeded
@given(grids, solvers)
def test_every_solver_is_exact_on_a_constant_field(times, solver):
    plan = make_plan(FM, time_grid(FM, times=times), solver)
    assert follow(plan, lambda x, t, r: 3.0, 1.0) == pytest.approx(1 + 3 * (times[-1] - times[0]), abs=1e-5)
    ends = [plan.step_ended_by(k) for k in range(len(plan.evaluations))]
    assert [step for step in ends if step] == list(range(1, len(times)))
    assert ends[-1] == plan.steps


@seeded
@given(grids, st.floats(0, 1))
def test_renoising_keeps_the_state_on_the_path(times, gamma):
    """For data at one point c the state at s must be s·c, plus noise of deviation 1 − s."""
    plan = make_plan(MEANFLOW, times, None, gamma)
    for step, ((t, s), (_, r, move, keep, _)) in enumerate(
        zip(pairwise(times), plan.evaluations, strict=True)
    ):
        assert np.float32(t) <= r <= 1
        assert keep * t + move == pytest.approx(s, abs=1e-6)
        assert np.hypot(keep * (1 - t) - move, plan.fresh_noise(step + 1)) == pytest.approx(1 - s, abs=1e-6)


def test_a_consistency_model_always_jumps_to_the_data():
    assert make_plan(CONSISTENCY, time_grid(CONSISTENCY, 4)).evaluations[:, 1].tolist() == [1, 1, 1, 1]


def test_the_finest_shortcut_is_the_velocity():
    for steps, length in [(128, 0), (64, 1 / 64), (1, 1)]:
        t, r = make_plan(SHORTCUT, time_grid(SHORTCUT, steps)).evaluations[:, :2].T
        assert set(r - t) == {length}


def test_a_shortcut_grid_may_mix_rungs():
    assert time_grid(SHORTCUT, times=[0, 0.5, 0.75, 0.875, 1]) == (0, 0.5, 0.75, 0.875, 1)


@seeded
@given(st.integers(1, 5000).filter(lambda steps: steps not in RUNGS))
def test_a_refused_shortcut_count_names_the_nearest(steps):
    with pytest.raises(InvalidRequestError) as refusal:
        time_grid(SHORTCUT, steps)
    offered = [int(count) for count in re.findall(r"steps=(\d+)", str(refusal.value))]
    assert min(RUNGS, key=lambda count: abs(count - steps)) in offered
    assert set(offered) <= set(RUNGS)


@seeded
@given(grids)
def test_a_shortcut_jump_is_on_its_grid_or_is_offered_one_that_is(times):
    try:
        t, r = time_grid(SHORTCUT, t=times[0], r=times[1])
    except InvalidRequestError as refusal:
        offer = re.search(r"works is t=(.+), r=(.+)", str(refusal))
        t, r = time_grid(SHORTCUT, t=float(offer[1]), r=float(offer[2]))
    assert 1 / (r - t) in RUNGS
    assert t % (r - t) == 0
