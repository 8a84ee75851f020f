"""The tuned path against eager float32.

The same tests run on the CPU, where the tuned path is the compiled step over the same buckets and buffers.
"""

import numpy as np
import pytest

import reference
from driving import job, run, tune
from fewstep.engine.loop import Engine
from fewstep.engine.messages import Setup
from markers import ON_GPU
from tiny import SPECS

MAX_BATCH = 22  # no power of two
TOLERANCE = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 5e-2}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("cpu", "float32", True), id="cpu-float32", marks=pytest.mark.slow),
        pytest.param(("cpu", "float16", True), id="cpu-float16", marks=pytest.mark.slow),
        pytest.param(("cpu", "bfloat16", True), id="cpu-bfloat16", marks=pytest.mark.slow),
        pytest.param(("cuda", "float32", True), id="cuda-float32", marks=ON_GPU),
        pytest.param(("cuda", "bfloat16", True), id="cuda-bfloat16", marks=ON_GPU),
        pytest.param(("cuda", None, True), id="cuda-default", marks=ON_GPU),
        pytest.param(("cuda", "float32", False), id="cuda-no-compiler", marks=ON_GPU),
    ],
)
def tuned(request, checkpoints, tmp_path_factory):
    device, precision, has_compiler = request.param
    setup = Setup(
        {"latent": checkpoints["latent"]}, tmp_path_factory.mktemp("cache"), device, precision, 1, MAX_BATCH
    )
    with pytest.MonkeyPatch.context() as patch:
        if not has_compiler:
            patch.setenv("CXX", "no-such-compiler")
        engine = Engine(setup)
        status = tune(engine)
    assert status.runner == ("cuda-graph" if device == "cuda" else "compiled"), status.fallback
    assert status.precision == (precision or "float16")
    assert (status.fallback is None) == has_compiler, status.fallback
    return engine, TOLERANCE[status.precision]


def latent(n, steps=1, **fields):
    style = np.linspace(-1, 1, 2 * n, dtype=np.float32).reshape(n, 2)
    return job(
        "latent", SPECS["latent"], steps, n, seed=n, labels=np.arange(n) % 3, conditions=(style,), **fields
    )


def test_every_bucket_equals_eager_float32(tuned, checkpoints, cache):
    engine, tolerance = tuned
    eager = Engine(
        Setup({"latent": checkpoints["latent"]}, cache, "cpu", "float32", 1, MAX_BATCH, compile=False)
    )
    for rows in range(1, MAX_BATCH + 1):  # each bucket, full and padded
        one = latent(rows, steps=2)
        np.testing.assert_allclose(run(engine, [one])[0], run(eager, [one])[0], atol=tolerance, rtol=0)


def test_results_survive_later_replays_of_every_size(tuned, checkpoints):
    engine, tolerance = tuned
    jobs = [
        latent(n, steps, solver=solver, guidance=guidance)
        for n, steps, solver, guidance in [
            (1, 1, "euler", 1.0),
            (2, 7, "heun", 2.5),
            (3, 4, "midpoint", 1.0),
            (30, 3, "euler", 1.5),
            (5, 9, "euler", 1.0),
        ]
    ]
    for one, samples in zip(jobs, run(engine, jobs), strict=True):
        expected = reference.sample(
            checkpoints["latent"],
            one.plan.times,
            one.n,
            one.seed,
            labels=one.labels,
            condition={"style": one.conditions[0]},
            solver=one.plan.solver,
            guidance=one.guidance,
        )
        np.testing.assert_allclose(samples, expected[-1].ravel(), atol=tolerance, rtol=0)


def test_a_row_that_overflows_spoils_neither_its_mates_nor_the_next_pass(tuned):
    engine, tolerance = tuned
    [alone] = run(engine, [latent(9)])
    bad, beside = run(engine, [latent(3, x=np.full((3, 4, 4, 4), 3e38, np.float32)), latent(9)])
    assert bad.code == "not_finite"
    np.testing.assert_allclose(beside, alone, atol=tolerance, rtol=0)
    np.testing.assert_allclose(run(engine, [latent(9)])[0], alone, atol=tolerance, rtol=0)
