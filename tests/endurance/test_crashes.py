"""Engines that die, stop or hang."""

import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference
from crowd import crowd, forms
from driving import job
from faulty import FAULTS
from fewstep.engine.messages import Attempt
from fewstep.pool.part import Death, Part
from fewstep.pool.ticket import Ticket
from fewstep.sampling.prepare import DEFAULT_TIMEOUT
from serving import Server, eventually, gone
from tiny import SPECS

MIX = [
    {"model": "fm", "steps": 1},
    {"model": "fm", "steps": 300, "n": 40, "solver": "heun"},
    {"model": "meanflow", "steps": 100, "n": 3, "gamma": 0.5, "trajectory": True},
    {"model": "meanflow", "steps": 60, "n": 70, "stream": True},
    {"model": "meanflow", "n": 5000},
    {"model": "image", "steps": 16, "n": 5, "guidance": 2},
]


def numbers_of(server, number):
    """All the states in the reply to one of `MIX`."""
    response = server.post(**MIX[number % len(MIX)], seed=number % 24)
    assert response.status_code == 200, response.text
    parts = [json.loads(line.removeprefix("data: ")) for line in response.text.splitlines() if "{" in line]
    assert "samples" in parts[-1], parts[-1]
    keys = ("state", "trajectory", "samples")
    return np.concatenate([np.ravel(part[key]) for part in parts for key in keys if key in part])


@forms(
    ("blows", "engines"),
    ([signal.SIGKILL, signal.SIGSTOP], 1),
    ([signal.SIGKILL] * 20, 1),
    ([signal.SIGSTOP] * 20, 1),
    ([signal.SIGKILL, signal.SIGSTOP] * 10, 2),
)
def test_no_request_is_lost_with_its_engine(checkpoints, blows, engines):
    paths = [checkpoints[name].path for name in ("fm", "meanflow", "image")]
    chance = random.Random(0)
    with Server(*paths, "--no-compile", "--wait-compiled", max_batch=64, engines=engines) as server:
        server.http.timeout = DEFAULT_TIMEOUT + 1  # one that is longer than the gaps ends after the last blow
        calm = [numbers_of(server, number) for number in range(24)]
        with crowd(
            lambda number: reference.assert_close(numbers_of(server, number), calm[number % 24]), 8
        ) as done:
            for count, blow in enumerate(blows, start=1):
                done.await_more()
                time.sleep(chance.uniform(0, 0.3))
                victim = chance.choice(server.engines)
                victim.send_signal(blow)
                eventually(lambda: server.metric("engine_restarts_total") == count and gone(victim))  # noqa: B023
                assert engines > 1 or not server.ready
                eventually(lambda: server.ready)
        assert (
            server.metric("requests_total", code="200") == server.metric("requests_total") == 24 + len(done)
        )
        assert server.metric("queued_rows") == 0
        print(f"{len(done)} requests outlived {len(blows)} engines")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param("segfault", "Segmentation fault", marks=pytest.mark.slow),
        pytest.param("break", "status 1", marks=pytest.mark.slow),
        pytest.param("kill", "Killed", marks=pytest.mark.endurance),
        pytest.param("hang", "hung", marks=pytest.mark.endurance),
    ],
)
def test_a_request_that_keeps_killing_the_engine_fails_alone(write_faulty, tmp_path, fault, cause):
    with Server(write_faulty(tmp_path / "a.safetensors"), "--no-compile", hang_timeout=2) as server:

        def innocent(_):
            samples = server.sample("a", steps=200, x=[[1, 2]], condition={"fault": [0]})["samples"]
            reference.assert_close(samples, [[1.005**200, 2 * 1.005**200]])

        with crowd(innocent, 4) as done:
            done.await_more()
            response = server.post("a", condition={"fault": [FAULTS[fault]]})
            done.await_more(8)
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (500, "engine_crashed")
        assert cause in error["message"]
        assert server.metric("engine_restarts_total") == (5 if fault == "kill" else 3)
        assert f"[{response.headers['x-request-id']}]" in server.log


@pytest.mark.parametrize(
    ("how", "places", "fatal"),
    [
        (signal.SIGSEGV, [None, None, 0], True),
        (signal.SIGKILL, [None, None, 5, 5, 5], True),
        (signal.SIGKILL, [None, None, *[5, 5, 6] * 10], False),
        (signal.SIGSEGV, [None] * 30, False),
    ],
)
def test_a_request_is_blamed_only_for_deaths_in_its_own_passes(how, places, fatal):
    one = job("fm", SPECS["fm"], steps=8)
    part = Part(Ticket(one, (2,)), one, 0)
    attempts = [Attempt(None) if place is None else Attempt(one.id, (place, 0)) for place in places]
    *earlier, last = (part.outlive(Death("died", how, attempt)) for attempt in attempts)
    assert (all(earlier), last, part.job.alone) == (True, not fatal, True)


@pytest.mark.slow
def test_a_crash_loop_backs_off_says_why_and_ends_when_its_cause_does(write_faulty, tmp_path):
    (needed := tmp_path / "needed").touch()
    path, fields = write_faulty(tmp_path / "a.safetensors", unless=str(needed)), {"condition": {"fault": [0]}}
    with Server(path, "--no-compile") as server, ThreadPoolExecutor() as pool:
        needed.unlink()
        server.engine.kill()
        patient = pool.submit(server.sample, "a", **fields)
        server.until(lambda: "3 failures in a row; another starts in 2 s" in server.log, 60)
        assert "cannot be built: FileNotFoundError" in server.log
        assert (server.ready, server.post("a", timeout=0.1, **fields).status_code) == (False, 504)
        needed.touch()
        assert patient.result()["nfe"] == 1


def test_a_warm_up_that_hangs_ends_in_an_error(write_faulty, tmp_path):
    with Server(
        write_faulty(tmp_path / "a.safetensors", on_call="hang"), startup_timeout=2, wait=False
    ) as server:
        engine = server.engine
        assert not server.ready
        assert server.process.wait(30) == 1
        assert "not warm after 2 s" in server.log
        assert gone(engine)


def test_a_hung_engine_is_not_ready_and_does_not_outlive_a_killed_server(write_faulty, tmp_path):
    with Server(write_faulty(tmp_path / "a.safetensors"), "--no-compile") as server:
        engine = server.engine
        assert server.post("a", condition={"fault": [FAULTS["hang"]]}, timeout=0.2).status_code == 504
        eventually(lambda: not server.ready, 20)
        server.stop(signal.SIGKILL)
        eventually(lambda: gone(engine))
