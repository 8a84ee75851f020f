"""How many engines there are, and which of them gets a job."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from driving import job
from fewstep.engine.layout import lay_out, usable_cores
from fewstep.engine.messages import Setup
from fewstep.pool.routing import Burden, route
from fewstep.settings import Settings
from fewstep_models.device import has_bfloat16
from fewstep_models.errors import FewstepError
from properties import seeded
from tiny import SPECS


def holding(jobs, **fields):
    """An engine whose batch is 8, with so many jobs."""
    burden = Burden()
    for _ in range(jobs):
        burden.add(job("fm", SPECS["fm"], **fields), 8)
    return burden


@seeded
@given(st.integers(1, 50), st.integers(2, 64), st.lists(st.integers(0, 32), min_size=1, max_size=5))
def test_the_parts_of_a_job_hold_each_sample_once_with_its_own_inputs(n, max_batch, loads):
    own, shared = np.arange(n, dtype=np.float32)[:, None], np.ones((1, 1), np.float32)
    whole = job("fm", SPECS["fm"], n=n, offset=7, x=own, labels=np.arange(n), conditions=(shared, own))
    engines, parts, starts = zip(*route(whole, max_batch, [*map(holding, loads)]), strict=True)
    assert len(set(engines)) == len(engines)
    assert [start + k for part, start in zip(parts, starts, strict=True) for k in range(part.n)] == [
        *range(n)
    ]
    for part, start in zip(parts, starts, strict=True):
        assert part.offset == 7 + start
        assert part.conditions[0].tolist() == [[1]]
        for values in (part.x, part.labels, part.conditions[1]):
            assert values.ravel().tolist() == [*range(start, start + part.n)]


@pytest.mark.parametrize(("max_batch", "shares"), [(8, [32, 32]), (4096, [64, 0])])
def test_costly_requests_are_shared_out_and_slight_ones_stay_in_one_batch(max_batch, shares):
    loads, taken = [Burden(), Burden()], [0, 0]
    for _ in range(64):
        [(engine, part, _)] = route(job("fm", SPECS["fm"]), max_batch, loads)
        loads[engine].add(part, max_batch)
        taken[engine] += 1
    assert taken == shares


def test_an_engine_that_is_behind_gets_no_part():
    large = job("fm", SPECS["fm"], n=8)
    assert [engine for engine, _, _ in route(large, 8, [holding(k, n=8) for k in (5, 1, 1)])] == [1, 2]
    assert [engine for engine, _, _ in route(large, 8, [holding(k, n=8) for k in (5, 4)])] == [1]


def test_a_job_goes_to_the_engine_with_the_least_work_left():
    first, second, long = Burden(), holding(1, steps=10), job("fm", SPECS["fm"], steps=100)
    first.add(long, 8)

    def chosen():
        return route(job("fm", SPECS["fm"]), 8, [first, second])[0][0]

    assert chosen() == 1
    first.advance(long.id, 95)
    assert chosen() == 0
    first.remove(long.id)
    assert (first.per_pass, first.left) == (0, 0)


@pytest.mark.parametrize(
    ("models", "settings", "cores", "expected"),
    [
        ("light", {}, 2, (2, 1)),
        ("light", {}, 16, (4, 4)),
        ("light", {}, 6, (3, 2)),
        ("light", {}, 1, (1, 1)),
        ("light", {"threads": 1}, 16, (1, 1)),
        ("light", {"engines": 1}, 8, (1, 7)),
        ("light", {"device": "cpu,cpu,cpu"}, 7, (3, 2)),
        ("heavy", {"device": "cpu,cpu", "engines": 2}, 8, (4, 2)),
        ("heavy", {}, 8, (1, 8)),
        ("heavy", {"engines": 2}, 8, (2, 4)),
        ("light heavy", {}, 8, (1, 7)),
    ],
)
def test_cores_go_to_engines_for_light_models_and_to_threads_for_heavy_ones(
    checkpoints, cache, models, settings, cores, expected
):
    known = {"light": checkpoints["fm"], "heavy": replace(checkpoints["fm"], parameters=10**8)}
    setup = Setup({name: known[name] for name in models.split()}, cache, **{"device": "cpu"} | settings)
    assert lay_out(setup, cores) == (("cpu",) * expected[0], expected[1], has_bfloat16(torch.device("cpu")))


@pytest.mark.parametrize(("quota", "cores"), [("max", 8), (150_000, 2), (50_000, 1), (1_600_000, 8)])
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, quota, cores):
    (file := tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr("fewstep.engine.layout.CPU_QUOTA", file)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert usable_cores() == cores


@pytest.fixture
def gpus(monkeypatch):
    """Has torch report three GPUs, of which the last is too old for bfloat16."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda device: (7 if device.index == 2 else 9, 0)
    )


@pytest.mark.parametrize(
    ("typed", "engines", "devices", "all_have_bfloat16"),
    [
        (None, None, "cuda:0", True),
        ("cuda:01, CUDA", None, "cuda:1 cuda:0", True),
        (["cuda:0", "cuda:1"], 2, "cuda:0 cuda:1 cuda:0 cuda:1", True),
        ("all", None, "cuda:0 cuda:1 cuda:2", False),
    ],
)
def test_each_gpu_gets_an_engine_and_bfloat16_needs_every_gpu(
    gpus, cache, typed, engines, devices, all_have_bfloat16
):
    setup = Setup({}, cache, Settings.load(device=typed).device, engines=engines)
    assert lay_out(setup, 16) == (tuple(devices.split()), 1, all_have_bfloat16)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("cuda:0,cuda:3", "there is no cuda:3"), ("cpu,cuda", "of one kind"), ("0,1", "such as cuda:0,cuda:1")],
)
def test_a_wrong_list_of_devices_is_refused(gpus, cache, typed, cause):
    with pytest.raises(FewstepError, match=cause):
        lay_out(Setup({}, cache, Settings.load(device=typed).device), 16)
