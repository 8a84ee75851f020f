"""`stream`, in both clients."""

import asyncio
import json
from dataclasses import fields

import httpx
import numpy as np
import pytest

import fewstep_client
from fewstep_client import AsyncClient, Client
from serving import eventually

STOPPING = {"error": {"message": "stopping", "code": "shutting_down"}, "status": 503}


def sync_steps(url, model, **options):
    with Client(url) as client:
        return list(client.stream(model, **options))


def async_steps(url, model, **options):
    async def collect():
        async with AsyncClient(url) as client:
            return [step async for step in client.stream(model, **options)]

    return asyncio.run(collect())


both = pytest.mark.parametrize("steps_of", [sync_steps, async_steps])


@both
def test_a_stream_has_each_state_and_then_the_result(server, steps_of):
    options = {"steps": 3, "n": 2, "seed": 7, "guidance": 2, "trajectory": True}
    steps = steps_of(server.url, "image", **options)
    whole = Client(server.url).sample("image", **options)
    assert [(one.step, one.steps, one.t) for one in steps] == [(k, 3, k / 3) for k in range(4)]
    assert np.array_equal([one.state for one in steps], whole.trajectory)
    assert [one.result for one in steps[:-1]] == [None] * 3
    for name in {field.name for field in fields(whole)} - {"timing"}:
        np.testing.assert_array_equal(getattr(steps[-1].result, name), getattr(whole, name), strict=True)


@both
@pytest.mark.parametrize(
    ("model", "options", "kind"),
    [
        ("shortcut", {"steps": 3}, fewstep_client.InvalidRequestError),
        ("image", {"x": np.full((1, 3, 4, 6), 3e38)}, fewstep_client.SamplingFailedError),
        ("fm", {"steps": 4096, "timeout": 0}, fewstep_client.TimedOutError),
    ],
)
def test_errors_before_and_within_a_stream_are_typed(server, steps_of, model, options, kind):
    with pytest.raises(kind):
        steps_of(server.url, model, **options)


def break_off(client):
    for step in client.stream("ring-fm", steps=4096, n=1000):
        if step.step == 2:
            break


def close_async(client):
    async def watch():
        async with AsyncClient(client.url) as other:
            steps = other.stream("ring-fm", steps=4096, n=1000)
            assert [(await anext(steps)).step for _ in range(3)] == [0, 1, 2]
            await steps.aclose()
            await asyncio.sleep(0.5)  # with the client still open

    asyncio.run(watch())


@pytest.mark.parametrize("leave", [break_off, close_async])
def test_leaving_a_stream_stops_its_work(server, leave):
    before = server.metric("evaluations_total", model="ring-fm")
    left = server.metric("requests_total", model="ring-fm", code="499")
    with Client(server.url) as client:
        leave(client)
        eventually(lambda: server.metric("requests_total", model="ring-fm", code="499") == left + 1, 10)
    assert server.metric("queued_rows") == 0
    assert server.metric("evaluations_total", model="ring-fm") - before < 4096 * 1000 / 2


@pytest.mark.parametrize(
    "ending",
    [b"", b'event: step\ndata: {"step":2,"st', b"event: error\ndata: %b\n\n" % json.dumps(STOPPING).encode()],
)
def test_a_stream_that_is_cut_off_goes_on_and_repeats_no_step(server, monkeypatch, ending):
    monkeypatch.setattr("time.sleep", lambda _: None)
    sent = []

    def answer(request):
        sent.append(request.content)
        reply = server.http.post("/v1/sample", content=request.content)
        events = reply.content.split(b"\n\n")
        body = reply.content if len(sent) > 1 else b"\n\n".join([*events[:2], ending])
        return httpx.Response(200, headers={"content-type": reply.headers["content-type"]}, content=body)

    steps = list(Client(transport=httpx.MockTransport(answer)).stream("fm", steps=4))
    assert [one.step for one in steps] == [0, 1, 2, 3, 4]
    assert sent == [sent[0]] * 2
    assert np.array_equal(steps[-1].state, steps[-1].result.samples)


def test_a_stream_does_not_go_on_with_another_revision(server):
    whole = server.post("fm", steps=4, stream=True)
    revision = server.model("fm")["revision"].encode()
    bodies = iter([whole.content[: whole.content.index(b'{"step":2')], whole.content.replace(revision, b"0")])
    headers = {"content-type": whole.headers["content-type"]}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers, content=next(bodies)))
    steps = Client(transport=transport).stream("fm", steps=4)
    assert [next(steps).step for _ in range(2)] == [0, 1]
    with pytest.raises(fewstep_client.FewstepError, match="was replaced"):
        next(steps)


def test_a_reader_that_outlasts_the_timeout_does_not_start_again(server):
    before = server.metric("requests_total", model="ring-fm")
    steps = Client(server.url).stream("ring-fm", steps=64, n=20_000, timeout=2)
    next(steps)
    eventually(lambda: server.metric("requests_total", model="ring-fm") == before + 1)
    with pytest.raises(fewstep_client.TimedOutError):
        list(steps)
    assert server.metric("requests_total", model="ring-fm") == before + 1


def test_a_foreign_reply_is_no_stream():
    transport = httpx.MockTransport(lambda _: httpx.Response(200, text="<html>"))
    with pytest.raises(fewstep_client.APIError, match="not a fewstep server's"):
        next(Client(transport=transport).stream("fm"))
