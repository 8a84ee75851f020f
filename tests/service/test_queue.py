"""Cancellation, timeouts and the bound on the queue."""

from contextlib import ExitStack

import pytest

from serving import eventually

ENDLESS = {"model": "fm", "steps": 4096, "n": 500}  # a million passes of two rows


def assert_stopped(server):
    """Once the front has dropped the work, the engine spends no more on it."""
    eventually(lambda: server.metric("queued_rows") == 0)
    server.sample("meanflow", n=server.model("meanflow")["max_batch"])  # behind it, in every engine's pipe
    spent = server.metric("evaluations_total", model="fm")
    server.sample("meanflow", steps=50)
    assert server.metric("evaluations_total", model="fm") == spent


@pytest.mark.parametrize("fields", [ENDLESS, {"model": "fm", "steps": 4096, "n": 2000, "stream": True}])
def test_work_stops_when_its_caller_goes(server, fields):
    gone = server.metric("requests_total", code="499")
    with server.call_and_hold(**fields):
        eventually(lambda: server.metric("queued_rows", model="fm"))
    assert_stopped(server)
    eventually(lambda: server.metric("requests_total", code="499") == gone + 1)


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_work_stops_when_its_time_is_up(cramped, timeout):
    response = cramped.post(**ENDLESS, timeout=timeout)
    assert (response.status_code, response.json()["error"]["param"]) == (504, "timeout")
    assert_stopped(cramped)


def test_a_short_request_passes_long_ones_of_its_own_model_and_of_others(cramped):
    with cramped.call_and_hold(**ENDLESS), cramped.call_and_hold(**ENDLESS):
        eventually(lambda: cramped.metric("queued_rows") > 4096 * 500)
        cramped.sample("fm", steps=1, timeout=20)
        cramped.sample("meanflow", steps=1, timeout=20)
    assert_stopped(cramped)


def test_a_full_queue_refuses_and_then_recovers(cramped):
    with ExitStack() as callers:
        for _ in range(4):
            callers.enter_context(cramped.call_and_hold(**ENDLESS))
        eventually(lambda: cramped.metric("queued_rows") > 3 * 4096 * 500)
        held = cramped.metric("queued_rows")
        refusals = [cramped.post(**ENDLESS) for _ in range(50)]
        assert {response.status_code for response in refusals} == {429}
        assert all(int(response.headers["retry-after"]) > 5 for response in refusals)  # a million passes
        assert cramped.metric("queued_rows") <= held
        assert cramped.post("fm", steps=0).status_code == 422
        assert cramped.ready
    assert_stopped(cramped)


def test_the_queue_is_bounded_in_memory_too(server):
    huge = {"model": "fm", "steps": 4096, "n": 1000, "trajectory": True}  # each a quarter of the bound
    with ExitStack() as callers:
        for _ in range(4):
            callers.enter_context(server.call_and_hold(**huge))
        eventually(lambda: server.metric("queued_rows") > 3 * 4096 * 1000)
        assert "memory" in server.post(**huge).json()["error"]["message"]
        server.sample("fm")
    assert_stopped(server)


def test_a_stream_that_nobody_reads_ends_with_its_timeout(server):
    before = server.metric("requests_total", model="meanflow", code="504")
    with server.call_and_hold(model="meanflow", n=100_000, steps=8, stream=True, timeout=0.5):
        eventually(lambda: server.metric("requests_total", model="meanflow", code="504") > before)
