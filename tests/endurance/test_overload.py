"""More work than the server can do, and callers that are slow."""

import json
import socket
import time
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from crowd import forms
from fewstep.api.admission import LONG_REQUESTS, Admission, Place
from fewstep.errors import ApiError
from fewstep.settings import Settings
from fewstep_loadtest.generator import generate
from fewstep_loadtest.results import summarise
from fewstep_loadtest.scenario import Scenario
from serving import Server, head

REQUEST = {"model": "fashion-meanflow", "steps": 4, "n": 8, "format": "npy"}
MAX_WAIT, MAX_BYTES, STALL = 0.5, 100e6, 1


@pytest.fixture(scope="module")
def server():
    limits = {"max_wait": MAX_WAIT, "max_queue_bytes": int(MAX_BYTES), "stall_timeout": STALL}
    with Server("fashion-meanflow", "ring-fm", "--no-compile", **limits) as running:
        yield running


def load(server, watch=lambda: None, **pace):
    """The run's totals, and its replies' statuses."""
    scenario, batches = Scenario(mix=[REQUEST], warmup=0, **pace), []
    for batch in generate(server.url, scenario):
        batches.append(batch)
        watch()
    statuses = {int(status) for batch in batches for status in batch.records["status"]}
    return summarise(scenario, [], batches).total, statuses


def flood(server, seconds, capacity):
    """The totals at ten times `capacity`, and the server's memory all along."""
    memory = []

    def watch():
        assert server.http.get("/healthz").status_code == server.http.get("/metrics").status_code == 200
        memory.append(server.memory)

    total, statuses = load(server, watch, rate=10 * capacity, seconds=seconds)
    assert statuses == {200, 429}
    assert memory[-1] < memory[len(memory) // 3] + 30e6
    return total, memory


def test_a_flood_gets_only_200s_and_429s(server):
    flood(server, 2, load(server, callers=4, seconds=0.5)[0].throughput or 5)
    server.sample(**REQUEST | {"format": "json"})


@pytest.mark.endurance
def test_a_minute_at_ten_times_capacity(cache):
    with Server("fashion-meanflow", "--wait-compiled", engines=2, cache=cache) as server:
        calm, before = (load(server, callers=callers, seconds=20)[0] for callers in (1, 32))
        total, memory = flood(server, 60, before.throughput)
        recovered, after = (load(server, callers=callers, seconds=s)[0] for callers, s in [(1, 2), (32, 20)])
    peak = (before.throughput + after.throughput) / 2  # on both sides, as a shared machine's speed drifts
    print(f"peak {before.throughput:.1f}/s and {after.throughput:.1f}/s; flooded {total.throughput:.1f}/s")
    print(f"{total.refused} refused; {total.ok} answered, p50 {total.p50:.2f} s and p99 {total.p99:.2f} s")
    print(f"{memory[len(memory) // 3] / 1e6:.0f} MB, then {memory[-1] / 1e6:.0f} MB")
    print(f"p50 {1e3 * calm.p50:.1f} ms before, and {1e3 * recovered.p50:.1f} ms after")
    assert total.throughput >= 0.9 * peak
    assert total.p99 < 2 * Settings().max_wait
    assert recovered.p50 < 2 * calm.p50


def admit(admission, seconds=1e-6, size=0):
    admission.queue(place := Place(), seconds if callable(seconds) else lambda: seconds, size)
    return place


def test_admission_counts_work_and_retry_after_is_the_time_until_there_is_room():
    admission = Admission(Settings(max_wait=5), engines=[1, 2])
    left = [40]
    long = [admit(admission, seconds) for seconds in [lambda: left[0], *[1000] * (2 * LONG_REQUESTS - 1)]]
    left[0] = 30
    with pytest.raises(ApiError) as refusal:
        admit(admission, 100)
    assert refusal.value.headers["retry-after"] == "15"  # on two engines
    for place in [admit(admission, 1e-4) for _ in range(5000)]:  # they pass the long ones
        admission.leave(place)
    admission.leave(long[0])
    admit(admission, 100)


def test_work_that_is_done_holds_no_place_while_its_reply_is_read():
    admission, left = Admission(Settings(), engines=[1]), [100]
    for _ in range(LONG_REQUESTS):
        admit(admission, lambda: left[0])
    left[0] = 0
    admit(admission, 100)


def test_large_requests_leave_memory_for_small_ones():
    admission = Admission(Settings(max_queue_bytes=2**20), engines=[1])
    admit(admission, size=2**10)
    admit(admission, size=2**30)  # a server that is nearly idle takes any
    with pytest.raises(ApiError, match="memory"):
        admit(admission, size=2**17)
    admit(admission, size=2**10)


def drain(caller):
    received = b""
    with suppress(ConnectionError):
        while chunk := caller.recv(2**20):
            received += chunk
    return received


@forms("count", (30,), (1000,))
@pytest.mark.parametrize("kind", ["sender", "reader"])
def test_slow_callers_hold_bounded_memory_and_not_for_long(server, kind, count):
    front = psutil.Process(server.process.pid)
    body = json.dumps({"model": "ring-fm", "steps": 1, "n": 250_000}).encode()
    sent = head(len(body)) + body if kind == "reader" else head(2**24) + b" " * 2**23
    memory, counted = [front.memory_info().rss], server.metric("requests_total")
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(server.connect(sent)).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            memory.append(front.memory_info().rss)
        server.sample("ring-fm")
        while server.metric("requests_total") <= counted + count:  # each is refused, or is cut off
            memory.append(front.memory_info().rss)
            assert len(memory) < count + 3000
            time.sleep(0.01)
        assert max(memory) - memory[0] < 1.5 * MAX_BYTES
        assert server.post("ring-fm", steps=1, n=250_000, format="npy").status_code == 200


def test_a_caller_that_stalls_is_told_so_and_one_that_is_only_slow_is_served(server):
    body = json.dumps({"model": "ring-fm", "x": np.zeros((4000, 2)).tolist()}).encode()
    with (
        server.connect(b"POST /v1/sam") as in_head,
        server.connect(head(9) + b"{") as in_body,
        server.connect() as silent,
        server.connect(head(len(body))) as slow,
    ):
        for start in range(0, len(body), 2000):
            slow.sendall(body[start : start + 2000])
            time.sleep(2 * STALL * 2000 / len(body))
        assert slow.recv(12) == b"HTTP/1.1 200"
        assert b'"request_too_slow"' in drain(in_head) and b'"request_too_slow"' in drain(in_body)
        assert drain(silent) == b""


def test_a_reader_that_is_only_slow_gets_all_of_its_reply(server):
    with server.call_and_hold(model="ring-fm", steps=1, n=250_000) as slow:
        for _ in range(20):
            slow.recv(2**16)
            time.sleep(2.5 * STALL / 20)
        while not (chunk := slow.recv(2**20)).endswith(b"]]}"):
            assert chunk
