"""Bad input gets a 4xx that names the field and what would have worked, and never reaches the engine."""

import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewstep.sampling.request import SampleRequest
from properties import seeded

NAN, INF = float("nan"), float("inf")
STATE, GOAL = [0] * 5, [[0, 0], [0, 0]]


def send(server, body, **options):
    return server.http.post(
        "/v1/sample", content=body if isinstance(body, bytes) else json.dumps(body), **options
    )


@pytest.mark.parametrize(
    ("fields", "param", "hint"),
    [
        ({"step": 4}, "step", "did you mean 'steps'"),
        ({"model": None}, "model", "/v1/models"),
        ({"steps": 0}, "steps", "1 … 4096"),
        ({"steps": 10**30}, "steps", "1 … 4096"),
        ({"steps": 2.5}, "steps", "whole number"),
        ({"steps": True}, "steps", "whole number"),
        ({"steps": "4"}, "steps", "whole number"),
        ({"steps": 4, "d": 0.25}, "d", "only one of"),
        ({"steps": 1, "t": 0}, "t", "only one of"),
        ({"d": 0}, "d", '"1/4"'),
        ({"d": "1/0"}, "d", '"1/4"'),
        ({"d": "nan"}, "d", '"1/4"'),
        ({"d": 0.3}, "d", 'd="1/3"'),
        ({"t": 1, "r": 0}, "r", "send t=0, r=1"),
        ({"t": 0.75, "r": 0.5}, "r", "send t=0.25, r=0.5"),
        ({"t": 1, "r": 0, "model": "absent", "n": -1, "steps": 2, "colour": 1}, "r", "t=0, r=1"),
        ({"r": 0}, "r", "later than t"),
        ({"r": 1.5}, "r", "between 0 (noise) and 1"),
        ({"t": 0.5}, "x", "send it as x"),
        ({"times": [0.03, 1]}, "x", "send it as x"),
        ({"times": [1, 0]}, "times", "must increase"),
        ({"times": []}, "times", "[0, 0.5, 1]"),
        ({"times": [0, NAN]}, "times", "increasing list"),
        ({"model": "shortcut", "steps": 3}, "steps", "steps=2 or steps=4"),
        ({"model": "shortcut", "d": "1/100"}, "d", 'd="1/128"'),
        ({"model": "shortcut", "r": 0.3}, "r", "t=0, r=0.25"),
        ({"model": "shortcut", "times": [0, 0.25, 0.75]}, "times", "nearest"),
        ({"n": 0}, "n", "at least 1"),
        ({"n": 10**12}, "n", "at most 250000"),
        ({"n": 250_000, "steps": 4096, "trajectory": True}, "n", "at most 4094"),
        ({"seed": -1}, "seed", "2^63"),
        ({"seed": 2**63}, "seed", "2^63"),
        ({"offset": 2**63}, "offset", "2^63"),
        ({"x": [0, 0]}, "x", "(n, 2)"),
        ({"x": []}, "x", "(n, 2)"),
        ({"x": [[0, 0], [0]]}, "x", "equal length"),
        ({"x": [["1", 0]]}, "x", "numbers"),
        ({"x": [[True, 0.5]]}, "x", "numbers"),
        ({"x": [[None, 0]]}, "x", "numbers"),
        ({"x": [[NAN, 0]]}, "x", "finite in float32"),
        ({"x": [[1e39, 0]]}, "x", "finite in float32"),
        ({"x": [[10**400, 0]]}, "x", "finite in float32"),
        ({"x": [[0, 0]], "n": 2}, "n", "1 rows"),
        ({"label": 0}, "label", "no classes"),
        ({"model": "image", "label": 3}, "label", "0 … 2"),
        ({"model": "image", "label": -1}, "label", "0 … 2"),
        ({"model": "image", "label": "Dgo"}, "label", "Cat, Dog"),
        ({"model": "image", "label": [0], "n": 2}, "label", "each of the 2"),
        ({"model": "image", "label": []}, "label", "one label for each"),
        ({"model": "unguided", "label": "twin"}, "label", "give the index"),
        ({"model": "unguided", "guidance": 0}, "guidance", "only guidance=1"),
        ({"model": "image", "guidance": 1e39}, "guidance", "finite"),
        ({"model": "image", "guidance": INF}, "guidance", "finite"),
        ({"condition": {"state": STATE}}, "condition", "takes no condition"),
        ({"model": "policy", "condition": {"state": STATE}}, "condition", "'goal', of shape (2, 2)"),
        ({"model": "policy", "condition": {"state": STATE, "gaol": GOAL}}, "condition", "mean 'goal'"),
        (
            {"model": "policy", "condition": {"state": [STATE] * 2, "goal": GOAL}, "n": 3},
            "condition",
            "(3, 5)",
        ),
        ({"solver": "rk4"}, "solver", '"heun"'),
        ({"solver": "heun"}, "solver", "velocity models"),
        ({"gamma": 1.5}, "gamma", "between 0 and 1"),
        ({"model": "fm", "gamma": 0.5}, "gamma", "only gamma=0"),
        ({"model": "consistency", "gamma": 0}, "gamma", "only gamma=1"),
        ({"format": "jpeg"}, "format", '"png"'),
        ({"format": "npy", "trajectory": True}, "format", '"npz"'),
        ({"format": "npz", "stream": True}, "format", "JSON"),
        ({"model": "unguided", "format": "png"}, "format", "2-D points"),
        ({"timeout": -1}, "timeout", "seconds"),
    ],
    ids=lambda value: json.dumps(value)[:60],
)
def test_invalid_fields(server, fields, param, hint):
    passes = server.metric("batch_rows_count")
    response = send(server, {"model": "meanflow", **fields})
    error = response.json()["error"]
    assert (response.status_code, error["param"], error["type"]) == (422, param, "invalid_request_error")
    assert hint in error["message"]
    assert server.metric("batch_rows_count") == passes


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"{'model': 1}", 400),
        (b"\xff\xfe{\0", 400),
        (b"[" * 10**5, 400),
        (b"[]", 422),
        (b"{}", 422),
    ],
    ids=range(6),
)
def test_bodies_that_are_no_request(server, body, status):
    response = send(server, body)
    assert (response.status_code, list(response.json()["error"])) == (
        status,
        ["message", "type", "param", "code"],
    )


def test_a_body_saved_by_notepad_works(server):
    assert send(server, '{"model": "fm",\r\n "seed": null}\r\n'.encode("utf-8-sig")).status_code == 200


def test_an_unknown_model_gets_the_nearest_name(server):
    response = server.post("ring-meanflo")
    assert response.status_code == 404
    assert "did you mean 'ring-meanflow'" in response.json()["error"]["message"]


@pytest.mark.parametrize(("path", "status"), [("/v1/sample", 405), ("/nowhere", 404)])
def test_wrong_routes_get_the_same_error_shape(server, path, status):
    response = server.http.get(path)
    assert response.status_code == status
    assert "POST /v1/sample" in response.json()["error"]["message"]


def test_a_large_body_is_refused_before_it_is_sent(cramped):
    with socket.create_connection(("127.0.0.1", cramped.http.base_url.port), timeout=10) as caller:
        caller.sendall(b"POST /v1/sample HTTP/1.1\r\nHost: localhost\r\nContent-Length: 6001\r\n\r\n")
        assert caller.recv(100).startswith(b"HTTP/1.1 413")


def test_a_large_body_of_unstated_length_is_refused(cramped):
    assert cramped.http.post("/v1/sample", content=iter([b" " * 4000] * 2)).status_code == 413


@pytest.mark.parametrize(
    "headers", [{"origin": "https://a.example"}, {"origin": "null"}, {"host": "a.example"}]
)
def test_a_foreign_page_cannot_call(server, headers):
    assert send(server, {"model": "fm"}, headers=headers).status_code == 403
    assert send(server, {"model": "fm"}, headers={"origin": server.url}).status_code == 200


scalars = (
    st.none() | st.booleans() | st.integers(-2, 9) | st.just(10**400) | st.floats() | st.text(max_size=4)
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("style"), inner)
)


@seeded
@given(
    st.sampled_from(["fm", "shortcut", "latent"]),
    st.dictionaries(
        st.sampled_from(sorted(SampleRequest.model_fields.keys() - {"timeout"})), values, max_size=2
    ),
)
def test_no_value_of_any_field_breaks_the_server(server, model, fields):
    response = send(server, {"model": model, **fields})
    assert response.status_code in (200, 404, 422) or response.json()["error"]["code"] == "not_finite"
