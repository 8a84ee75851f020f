"""A DiT of about 2M parameters, from a cold start to the compiled step and a second start."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import reference
import tiny
from serving import Server, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dit(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("dit") / "dit.safetensors", tiny.LARGER)


@pytest.fixture(scope="module")
def tuned(dit, cache):
    with Server(dit.path, cache=cache, threads=1) as server:
        server.early = [server.sample("dit", n=n, seed=0) for n in (1, 3, 40)]
        server.early_status = server.model("dit")
        while server.model("dit")["tuning"]:
            server.sample("dit")
            time.sleep(0.05)
        yield server


def test_no_request_waits_for_the_compilation(tuned):
    assert (tuned.early_status["runner"], tuned.early_status["tuning"]) == ("eager", True)


def test_compiled_samples_equal_eager_ones(tuned, dit):
    assert 1.8e6 < dit.parameters < 2.2e6
    assert tuned.model("dit")["runner"] == "compiled", tuned.log
    for eager in tuned.early:
        reference.assert_close(
            tuned.sample("dit", n=len(eager["labels"]), seed=0)["samples"], eager["samples"]
        )


def test_under_load_batches_hold_several_requests(tuned, dit):
    rows, passes = tuned.metric("batch_rows_sum"), tuned.metric("batch_rows_count")
    with ThreadPoolExecutor(32) as pool:
        replies = list(
            pool.map(lambda seed: tuned.sample("dit", steps=4, seed=seed, decode=False), range(96))
        )
    assert tuned.metric("batch_rows_sum") - rows > 1.5 * (tuned.metric("batch_rows_count") - passes)
    assert tuned.model("dit")["runner"] == "compiled"
    for reply in replies[::12]:
        expected = reference.sample(dit, reply["times"], seed=reply["seed"], labels=reply["labels"])
        reference.assert_close(reply["samples"], expected[-1])


def test_one_step_passes_a_running_128(tuned):
    with ThreadPoolExecutor() as pool:
        long = pool.submit(tuned.sample, "dit", steps=128, n=16)
        eventually(lambda: 0 < tuned.metric("queued_rows") < 128 * 16)
        tuned.sample("dit", steps=1)
        assert tuned.metric("queued_rows") > 0
        assert long.result()["nfe"] == 128


def test_a_second_start_needs_no_compiler(tuned, dit, cache, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with Server(dit.path, cache=cache, threads=1) as second:
        assert (second.model("dit")["runner"], second.model("dit")["tuning"]) == ("compiled", False)
