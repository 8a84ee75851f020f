"""The engine's loop, turn by turn."""

import time
import weakref

import numpy as np
import pytest
import torch

import reference
from driving import job, run
from fewstep.engine.loop import REGROW_SECONDS, Engine
from fewstep.engine.messages import Cancel, Load, Pass, Setup, Status, Unload
from tiny import SPECS


@pytest.fixture
def engine(checkpoints, cache):
    models = {name: checkpoints[name] for name in ("fm", "meanflow", "image", "latent")}
    return Engine(Setup(models, cache, "cpu", threads=1, max_batch=12, compile=False))


def passes(reports):
    return [report for report in reports if isinstance(report, Pass)]


def test_unlike_requests_share_a_pass(engine):
    def latent(**fields):
        n = fields.get("n", 1)
        return job(
            "latent", SPECS["latent"], labels=np.arange(n), conditions=(np.ones((1, 2), "f4"),), **fields
        )

    jobs = [latent(steps=1, n=3), latent(steps=9, guidance=3.0, n=2), latent(steps=2, solver="heun")]
    [first] = passes(engine.turn(jobs))
    assert dict(first.work) == {jobs[0].id: 3, jobs[1].id: 4, jobs[2].id: 1}
    [second] = passes(engine.turn([late := latent(steps=4)]))
    assert dict(second.work) == {jobs[1].id: 4, jobs[2].id: 1, late.id: 1}


@pytest.mark.parametrize("gamma", [0, 0.6])
def test_a_sample_is_the_same_in_every_slot(engine, checkpoints, gamma):
    expected = reference.sample(checkpoints["meanflow"], [0, 1 / 3, 2 / 3, 1], seed=5, offset=9, gamma=gamma)[
        -1, 0
    ]
    for slot in range(1, 14):
        ahead = job("meanflow", SPECS["meanflow"], steps=1, n=slot % 3 + 1, seed=slot)
        within = job("meanflow", SPECS["meanflow"], 3, n=slot, seed=5, offset=10 - min(slot, 10), gamma=gamma)
        _, samples = run(engine, [ahead, within])
        reference.assert_close(samples.reshape(-1, 2)[9 - within.offset], expected)


def test_a_cancelled_job_takes_no_further_step_and_keeps_no_memory(engine):
    long = job("fm", SPECS["fm"], steps=128)
    assert passes(engine.turn([long]))
    assert engine.runners["fm"]._states
    assert not passes(engine.turn([Cancel(long.id)]))
    assert not engine.runners["fm"]._states
    assert engine.patience is None


def test_a_row_that_overflows_fails_only_its_own_job(engine, checkpoints):
    def image(steps, **fields):
        return job("image", SPECS["image"], steps, n=2, labels=np.array([0, 1]), guidance=2.0, **fields)

    x = np.zeros((2, 3, 4, 6), np.float32)
    x[1] = 3e38
    before, bad, after = run(engine, [image(1), image(2, x=x, offset=40), image(3)])
    assert (bad.code, bad.message[:9]) == ("not_finite", "sample 41")
    [later] = run(engine, [image(1)])  # in the rows that held the NaNs
    for samples, times in [(before, [0, 1]), (after, [0, 1 / 3, 2 / 3, 1]), (later, [0, 1])]:
        expected = reference.sample(checkpoints["image"], times, n=2, labels=[0, 1], guidance=2)[-1]
        reference.assert_close(samples, expected.ravel())


def hold_at_most(engine, rows):
    def exhaust(_, inputs):
        if len(inputs[0]) > rows:
            torch.empty(2**60, dtype=torch.uint8)

    return engine.runners["fm"].executor.program.register_forward_pre_hook(exhaust)


def test_running_out_of_memory_shrinks_the_batch_for_a_while(engine, checkpoints, monkeypatch):
    engine.turn([first := job("fm", SPECS["fm"], steps=2, n=9, solver="heun")])
    hook = hold_at_most(engine, 4)
    for samples in run(engine, [job("fm", SPECS["fm"], steps=2, n=9, solver="heun")], sent=[first]):
        expected = reference.sample(checkpoints["fm"], [0, 0.5, 1], n=9, solver="heun")[-1]
        reference.assert_close(samples, expected.ravel())
    hook.remove()
    assert passes(engine.turn([job("fm", SPECS["fm"], n=50)]))[0].rows <= 4
    later = time.monotonic() + REGROW_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert passes(engine.turn())[0].rows == 12


def test_the_request_after_one_that_cannot_fit_succeeds(engine):
    hook = hold_at_most(engine, 0)
    [failure] = run(engine, [job("fm", SPECS["fm"], steps=4, n=12)])
    hook.remove()
    assert failure.code == "out_of_memory"
    assert passes(engine.turn([job("fm", SPECS["fm"], n=12)]))[0].rows == 12


def test_a_row_that_raises_fails_only_its_own_job(engine, checkpoints):
    def refuse(_, inputs):
        assert not (inputs[0] == 77).any()

    engine.runners["image"].executor.program.register_forward_pre_hook(refuse)
    fields = {"steps": 2, "n": 2, "labels": np.array([0, 1]), "guidance": 2.0}
    starts = [None, np.full((2, 3, 4, 6), 77, np.float32), None]
    before, bad, after = run(engine, [job("image", SPECS["image"], x=x, **fields) for x in starts])
    assert bad.code == "engine_error"
    expected = reference.sample(checkpoints["image"], [0, 0.5, 1], n=2, labels=[0, 1], guidance=2)[-1]
    reference.assert_close(np.stack([before, after]), np.stack([expected.ravel()] * 2))


def test_a_model_is_loaded_while_others_run_and_its_memory_goes_with_it(engine, checkpoints):
    reports = engine.turn([Load("new", checkpoints["shortcut"], 4)])
    while not any(isinstance(report, Status) and report.lane == "new" for report in reports):
        reports = engine.turn([job("fm", SPECS["fm"])])
        assert passes(reports)
    reference.assert_close(
        run(engine, [job("new", SPECS["shortcut"])])[0],
        reference.sample(checkpoints["shortcut"], [0, 1])[-1, 0],
    )
    program = weakref.ref(engine.runners["new"].executor.program)
    engine.turn([Unload("new")])
    assert program() is None


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.02), ("float16", 0.0025)])
def test_half_precision_keeps_time_and_state_in_float32(checkpoints, cache, precision, tolerance):
    engine = Engine(Setup({"image": checkpoints["image"]}, cache, "cpu", precision, 1, 4, compile=False))
    network = engine.runners["image"].executor.program.network
    assert network.blocks[0].qkv.weight.dtype == getattr(torch, precision)
    assert (
        network.context.time.first.weight.dtype == network.context.jump.second.weight.dtype == torch.float32
    )
    [samples] = run(engine, [job("image", SPECS["image"], steps=128, labels=np.array([1]))])
    expected = reference.sample(checkpoints["image"], np.linspace(0, 1, 129), labels=[1])[-1]
    assert 1e-6 < np.abs(samples - expected.ravel()).max() < tolerance
