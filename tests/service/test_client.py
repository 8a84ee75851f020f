import asyncio
import json
import socket
import subprocess
import sys
from fractions import Fraction

import httpx
import numpy as np
import pytest

import fewstep_client
from fewstep_client import AsyncClient, Client
from reference import assert_close
from serving import eventually

RNG = np.random.default_rng(0)


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture
def sleeps(monkeypatch):
    monkeypatch.setattr("time.sleep", (slept := []).append)
    return slept


def test_a_result_has_all_that_the_json_reply_has(server, client):
    fields = {"steps": 2, "n": 3, "seed": 7, "guidance": 2, "gamma": 0.5, "trajectory": True}
    result, reply = client.sample("image", **fields), server.sample("image", **fields)
    assert result.samples.dtype == np.float32
    assert result.timing.keys() == reply.pop("timing").keys()
    for name, value in reply.items():
        assert np.array_equal(
            getattr(result, name), np.float32(value) if name in ("samples", "trajectory") else value
        )


def test_numpy_values_and_fractions_are_arguments(client):
    result = client.sample(
        "image", d=Fraction(1, 3), seed=np.int64(0), label=np.array([2, 0]), x=np.zeros((2, 3, 4, 6))
    )
    assert (result.nfe, result.seed, result.labels.tolist()) == (3, 0, [2, 0])


def test_models(client):
    shortcut = next(model for model in client.models() if model.id == "ring-shortcut")
    assert (shortcut.shape, shortcut.runner, shortcut.steps["counts"][-1]) == ([2], "eager", 128)


def test_the_async_client_gives_the_same(server, client):
    async def call():
        async with AsyncClient(server.url) as connected:
            calls = [connected.sample("fm", steps=steps, seed=1) for steps in range(1, 9)]
            return await asyncio.gather(*calls), await connected.models()

    results, models = asyncio.run(call())
    assert models == client.models()
    for steps, result in enumerate(results, start=1):
        assert_close(result.samples, client.sample("fm", steps=steps, seed=1).samples)


def test_cancelling_an_async_call_stops_its_work(cramped):
    async def call():
        async with AsyncClient(cramped.url) as connected:
            await asyncio.wait_for(connected.sample("fm", steps=4096, n=500), 0.2)

    with pytest.raises(TimeoutError):
        asyncio.run(call())
    eventually(lambda: cramped.metric("queued_rows") == 0, 10)


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("meanflow", {"n": 1201, "offset": 5, "steps": 2, "gamma": 0.5, "trajectory": True}),
        ("meanflow", {"x": RNG.normal(size=(700, 2)), "t": 0.5}),
        ("image", {"n": 130}),
        ("image", {"label": ["cat", 1] * 60}),
        ("policy", {"n": 200, "condition": {"state": RNG.normal(size=(200, 5)), "goal": np.eye(2)}}),
        # The shared condition happens to be n long, and the trajectory allows only three samples at a time.
        (
            "policy",
            {"n": 5, "steps": 100, "trajectory": True, "condition": {"state": range(5), "goal": np.eye(2)}},
        ),
    ],
)
def test_a_request_past_the_limits_is_fetched_in_pieces(client, cramped, model, fields):
    served = cramped.metric("requests_total", code="200")
    with Client(cramped.url) as limited:
        pieces = limited.sample(model, **fields)
    whole = client.sample(model, seed=pieces.seed, **fields)
    assert cramped.metric("requests_total", code="200") > served + 1
    assert_close(pieces.samples, whole.samples)
    assert np.array_equal(pieces.labels, whole.labels)
    if fields.get("trajectory"):
        assert_close(pieces.trajectory, whole.trajectory)


@pytest.mark.parametrize(
    ("model", "fields", "kind", "param"),
    [
        ("absent", {}, fewstep_client.ModelNotFoundError, "model"),
        ("shortcut", {"steps": 3}, fewstep_client.InvalidRequestError, "steps"),
        ("fm", {"n": 0}, fewstep_client.InvalidRequestError, "n"),
        ("fm", {"n": 3, "x": [[0, 0]]}, fewstep_client.InvalidRequestError, "n"),
        ("fm", {"x": [[float("nan"), 0]]}, fewstep_client.InvalidRequestError, "x"),
        ("fm", {"stpes": 1}, fewstep_client.InvalidRequestError, "stpes"),
        ("fm", {"steps": 4096, "timeout": 0}, fewstep_client.TimedOutError, "timeout"),
        ("image", {"x": np.full((1, 3, 4, 6), 3e38)}, fewstep_client.SamplingFailedError, None),
    ],
)
def test_errors_are_typed(client, model, fields, kind, param):
    with pytest.raises(kind) as caught:
        client.sample(model, **fields)
    assert caught.value.param == param


def test_an_error_carries_the_servers_message(server, client):
    with pytest.raises(fewstep_client.APIError) as caught:
        client.sample("shortcut", steps=3)
    assert str(caught.value) == server.post("shortcut", steps=3).json()["error"]["message"]


def test_429_and_503_are_retried_with_the_same_seed(server, sleeps):
    refusals, seeds = [httpx.Response(429, headers={"retry-after": "2"}), httpx.Response(503)], []

    def answer(request):
        seeds.append(json.loads(request.content)["seed"])
        return refusals.pop(0) if refusals else server.http.post("/v1/sample", content=request.content)

    result = Client(transport=httpx.MockTransport(answer)).sample("fm")
    assert seeds == [result.seed] * 3
    assert sleeps[0] >= 2 > sleeps[1] > 0


@pytest.mark.parametrize(
    ("status", "kind", "retries"),
    [
        (429, fewstep_client.OverloadedError, 3),
        (500, fewstep_client.SamplingFailedError, 3),
        (502, fewstep_client.APIError, 3),
        (200, fewstep_client.APIError, 0),
    ],
)
def test_retries_are_bounded_and_a_foreign_reply_is_survived(sleeps, status, kind, retries):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, text="<html>a proxy</html>"))
    with pytest.raises(kind):
        Client(retries=3, transport=transport).sample("fm")
    assert len(sleeps) == retries


def test_the_servers_own_500_is_not_retried(client, sleeps):
    with pytest.raises(fewstep_client.SamplingFailedError):
        client.sample("image", x=np.full((1, 3, 4, 6), 3e38))
    assert not sleeps


@pytest.mark.parametrize(
    ("failure", "retries"),
    [(httpx.ReadError, 8), (httpx.RemoteProtocolError, 8), (httpx.ConnectError, 2), (httpx.ReadTimeout, 0)],
)
def test_a_lost_connection_is_retried_and_an_absent_server_is_soon_given_up(sleeps, failure, retries):
    def answer(_):
        raise failure("lost")

    with pytest.raises(fewstep_client.ConnectionFailedError):
        Client(transport=httpx.MockTransport(answer)).sample("fm")
    assert len(sleeps) == retries


def test_by_default_a_sample_waits_for_room_until_its_timeout(sleeps):
    transport = httpx.MockTransport(lambda _: httpx.Response(429, headers={"retry-after": "1"}))
    with pytest.raises(fewstep_client.OverloadedError):
        Client(transport=transport).sample("fm", timeout=100)
    assert 95 < sum(sleeps) <= 100


def test_no_server_is_a_connection_error():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(fewstep_client.ConnectionFailedError, match="is fewstep serving there"):
            Client(f"127.0.0.1:{silent.getsockname()[1]}").models()


def test_the_client_imports_neither_torch_nor_the_server():
    code = "import sys, fewstep_client; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "httpx" in imported
    assert not imported & {"torch", "fewstep", "fewstep_models", "pydantic"}
