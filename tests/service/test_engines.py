"""One server with several engines."""

import numpy as np
import pytest

import reference
from serving import Server, eventually


@pytest.fixture(scope="module")
def pair(checkpoints):
    paths = [checkpoints[name].path for name in ("meanflow", "latent")]
    with Server(*paths, "--no-compile", "--wait-compiled", "--device", "cpu,cpu", max_batch=4) as running:
        yield running


def test_a_request_that_is_shared_out_has_the_right_samples_at_every_step(pair, checkpoints):
    style, labels = np.linspace(-1, 1, 14, dtype=np.float32).reshape(7, 2), [0, 1, 2, 2, 1, 0, 1]
    fields = {"seed": 3, "offset": 5, "guidance": 2, "solver": "heun"}
    reply = pair.sample(
        "latent", steps=3, label=labels, condition={"style": style.tolist()}, trajectory=True, **fields
    )
    expected = reference.sample(
        checkpoints["latent"], reply["times"], 7, labels=labels, condition={"style": style}, **fields
    )
    reference.assert_close(reply["trajectory"], expected)

    passes = pair.metric("batch_rows_count")
    pair.sample("meanflow", n=4)
    assert pair.metric("batch_rows_count") == passes + 2  # where one engine would take one


def test_a_request_avoids_the_engine_that_has_more_work_left(pair):
    def seconds():
        return np.array([sum(engine.cpu_times()[:2]) for engine in pair.engines])

    long = {"model": "latent", "steps": 4096, "solver": "heun", "condition": {"style": [0, 0]}}
    before = seconds()
    with pair.call_and_hold(**long), pair.call_and_hold(**long):
        eventually(lambda: (seconds() - before).sum() > 1)
    assert (seconds() - before).min() > 0.2
    eventually(lambda: pair.metric("queued_rows") == 0)


def test_a_part_that_fails_names_its_sample_and_stops_the_others(pair):
    x = np.zeros((400, 4, 4, 4))
    x[200] = 3e38
    response = pair.post("latent", steps=4096, x=x.tolist(), condition={"style": [0, 0]})
    assert response.json()["error"]["message"].startswith("sample 200 overflowed")
    assert pair.metric("queued_rows") == 0


def test_when_one_engine_dies_the_other_goes_on(pair):
    before = pair.sample("meanflow", n=9, seed=1)["samples"]
    pair.engines[0].kill()
    eventually(lambda: pair.metric("engine_restarts_total") == 1)
    assert pair.ready
    reference.assert_close(pair.sample("meanflow", n=9, seed=1)["samples"], before)

    eventually(lambda: len(pair.engines) == 2)
    max(pair.engines, key=lambda engine: engine.create_time()).kill()  # as it starts
    pair.until(lambda: "2 failures in a row" in pair.log, 30)
    reference.assert_close(pair.sample("meanflow", n=9, seed=1)["samples"], before)


@pytest.mark.slow
def test_one_engine_compiles_for_all(checkpoints, tmp_path):
    compilers = set()
    with Server(checkpoints["fm"].path, "--wait-compiled", engines=2, cache=tmp_path, wait=False) as server:
        server.until(lambda: compilers.update(*(one.children() for one in server.engines)) or server.ready)
        assert (server.model("fm")["runner"], len(compilers)) == ("compiled", 1)
