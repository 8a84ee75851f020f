"""Each stated limit, at ten times its value, on a server that has little memory to spare."""

import json
import resource
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from fewstep.api.connection import MAX_CONNECTIONS, MAX_HEAD_BYTES, MAX_PIPELINED
from fewstep.compare.request import BODY_FACTOR, MAX_DATA, MAX_MODELS, MAX_N, MAX_STEP_COUNTS
from fewstep.settings import Settings
from fewstep_models.grid import MAX_STEPS
from serving import Server, eventually, head

SPARE_BYTES = 600 * 2**20
AT_ONCE = 5  # seconds; taking any of these on would last far longer, or exhaust the memory
LIMITS = Settings()


@pytest.fixture(scope="module")
def server():
    with Server("ring-fm", "fashion-fm", "--no-compile") as running:
        for process in (psutil.Process(running.process.pid), running.engine):
            cap = process.memory_info().data + SPARE_BYTES
            process.rlimit(resource.RLIMIT_DATA, (cap, cap))
        yield running
        running.sample("ring-fm")
        assert running.metric("engine_restarts_total") == 0


def rows(count):
    return [[0, 0]] * count


SAMPLING = {
    "n": lambda: {"n": 10 * LIMITS.max_n},
    "rows of x": lambda: {"x": rows(10 * LIMITS.max_n)},
    "labels": lambda: {"model": "fashion-fm", "label": [0] * 10 * LIMITS.max_n},
    "numbers": lambda: {
        "n": LIMITS.max_n,
        "steps": 5 * LIMITS.max_values // LIMITS.max_n,
        "trajectory": True,
    },
    "steps": lambda: {"steps": 10 * MAX_STEPS},
    "d": lambda: {"d": f"1/{10 * MAX_STEPS}"},
    "times": lambda: {"times": [k / (10 * MAX_STEPS) for k in range(10 * MAX_STEPS + 1)]},
    "seed": lambda: {"seed": 10 * 2**63},
    "offset": lambda: {"offset": 10 * 2**63},
    "a number": lambda: {"x": [[3.4e39, 0]]},
}
COMPARING = {
    "models": lambda: {"models": ["ring-fm"] * 10 * MAX_MODELS},
    "step counts": lambda: {"steps": [*range(1, 10 * MAX_STEP_COUNTS)]},
    "n": lambda: {"n": 10 * MAX_N},
    "data": lambda: {"data": rows(10 * MAX_DATA)},
}


@pytest.mark.parametrize(
    ("path", "fields"),
    [pytest.param("/v1/sample", make, id=name) for name, make in SAMPLING.items()]
    + [pytest.param("/v1/compare", make, id=f"compare {name}") for name, make in COMPARING.items()],
)
def test_fields(server, path, fields):
    named = {"model": "ring-fm"} if path == "/v1/sample" else {"models": ["ring-fm"]}
    body = json.dumps(named | fields(), separators=(",", ":"))
    assert server.http.post(path, content=body, timeout=AT_ONCE).status_code == 422


def answer(caller, chunks):
    """The start of the reply, which must come before all has been sent."""
    with caller:
        began = time.monotonic()
        caller.setblocking(False)
        for chunk in chunks:
            with suppress(BlockingIOError):
                return caller.recv(12)
            caller.setblocking(True)
            with suppress(ConnectionError):
                caller.sendall(chunk)
            caller.setblocking(False)
            time.sleep(0.001)
            assert time.monotonic() < began + AT_ONCE


@pytest.mark.parametrize(("path", "factor"), [(b"sample", 1), (b"compare", BODY_FACTOR)])
@pytest.mark.parametrize("filling", [b" ", b"[],"])
def test_bodies(server, path, factor, filling):
    size, piece = 10 * factor * LIMITS.max_body_bytes, filling * 2**20
    start = head(size).replace(b"sample", path)
    assert answer(server.connect(start), [piece] * 10) == b"HTTP/1.1 413"
    unstated = server.connect(start.partition(b"Content-Length")[0] + b"Transfer-Encoding: chunked\r\n\r\n")
    assert answer(unstated, [b"%x\r\n%b\r\n" % (len(piece), piece)] * (size // len(piece))) == b"HTTP/1.1 413"


@pytest.mark.parametrize("opening", [b"[", b'{"x":'])
def test_nesting(server, opening):
    response = server.http.post("/v1/sample", content=opening * 10**6, timeout=AT_ONCE)
    assert (response.status_code, "recursion limit" in response.text) == (400, True)


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nCookie: "])
def test_heads(server, start):
    assert answer(server.connect(start), [b"a" * (MAX_HEAD_BYTES // 8)] * 80) == b"HTTP/1.1 431"


def test_pipelining(server):
    with (
        server.connect(b"GET /healthz HTTP/1.1\r\n\r\n" * 10 * MAX_PIPELINED) as caller,
        suppress(ConnectionError),
    ):
        assert caller.makefile("rb").read().count(b"alive") < MAX_PIPELINED


def test_what_is_not_http_gets_the_usual_error(server):
    with server.connect(b"\x16\x03\x01 hello") as caller:
        assert (
            json.loads(caller.makefile("rb").read().partition(b"\r\n\r\n")[2])["error"]["code"]
            == "invalid_http"
        )


@pytest.mark.endurance
def test_idle_connections_make_way_and_an_engine_can_still_be_replaced():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Server("ring-fm", "--no-compile") as server:
        for _ in range(2):
            with ExitStack() as callers:
                for _ in range(min(2 * MAX_CONNECTIONS, most - 500)):
                    callers.enter_context(server.connect())
                assert psutil.Process(server.process.pid).num_fds() < MAX_CONNECTIONS + 100
                server.engine.kill()
                with server.call_and_hold(model="ring-fm") as caller:
                    assert caller.recv(12) == b"HTTP/1.1 200"
            eventually(lambda: psutil.Process(server.process.pid).num_fds() < 100)
