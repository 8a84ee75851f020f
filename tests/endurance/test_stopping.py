"""What a signal does to the requests in flight."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import Server, eventually, head


def refuses_connections(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True


@pytest.mark.parametrize(
    ("signals", "seconds"),
    [([signal.SIGTERM], 3), pytest.param([signal.SIGINT] * 2, 600, marks=pytest.mark.slow)],
)
def test_accepted_requests_finish_or_get_a_clear_error(checkpoints, signals, seconds):
    with (
        Server(checkpoints["fm"].path, "--no-compile", max_batch=2, shutdown_timeout=seconds) as server,
        ThreadPoolExecutor() as pool,
        server.connect(head(100) + b"{"),
    ):
        endless = pool.submit(server.post, "fm", steps=4096, n=5000)
        comparison = pool.submit(server.http.post, "/v1/compare", json={"models": ["fm"], "steps": [4096]})
        eventually(lambda: server.metric("queued_rows") and len(server.engines) == 2)
        with server.call_and_hold(model="fm", steps=500) as brief:
            assert server.ready  # behind it
            server.process.send_signal(signals[0])
            eventually(lambda: refuses_connections(server))
            assert brief.recv(12) == b"HTTP/1.1 200"
        for how in signals[1:]:
            server.process.send_signal(how)
        assert server.process.wait(30) == 0
        assert {call.result().json()["error"]["code"] for call in (endless, comparison)} == {"shutting_down"}
        assert "Traceback" not in server.log
