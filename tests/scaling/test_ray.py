"""The deployment for Ray Serve, on a local cluster."""

import re
from contextlib import suppress

import httpx
import psutil
import pytest

from cluster import Cluster
from fewstep_client import Client
from reference import assert_close
from serving import KEY, eventually, gone
from traffic import MODEL, checked_traffic

pytestmark = pytest.mark.ray


def test_replicas_come_and_go_with_the_load_under_a_prefix_and_a_key(tmp_path, single, monkeypatch):
    monkeypatch.setenv("FEWSTEP_API_KEY", KEY)
    quick = {"upscale_delay_s": 1, "downscale_delay_s": 1, "look_back_period_s": 3, "metrics_interval_s": 1}
    scaling = {"min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 2, **quick}
    with Cluster(tmp_path, scaling, "/flows", models=MODEL, compile=False, api_key=KEY) as cluster:
        assert httpx.get(f"{cluster.url}/flows/v1/models", trust_env=False).status_code == 401
        assert len(cluster.answering()) == 1
        with checked_traffic(f"{cluster.url}/flows", single):
            cluster.until(lambda: len(cluster.answering()) == 2, 120)
        cluster.until(lambda: len(cluster.replicas) == 1, 120)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home, models = tmp_path_factory.mktemp("home"), [MODEL, "fashion-meanflow"]
    with Cluster(home, {"max_replicas": 2}, models=models, compile=False) as running:
        running.until(lambda: len(running.answering()) == 2, 120)
        yield running


def test_samples_equal_the_single_servers(cluster, single):
    fields = {"seed": 5, "n": 4, "steps": 2, "guidance": 2}
    expected = single.sample("fashion-meanflow", **fields)
    for _ in range(8):
        reply = cluster.sample("fashion-meanflow", **fields)
        assert_close(reply["samples"], expected["samples"])
        assert (reply["labels"], reply["revision"]) == (expected["labels"], expected["revision"])


def test_the_other_routes_are_there_too(cluster):
    assert {cluster.http.get(path).status_code for path in ("/", "/static/main.js", "/docs")} == {200}
    images = cluster.http.post("/v1/images/generations", json={"model": "fashion-meanflow", "prompt": "bag"})
    assert len(images.json()["data"]) == 1
    assert cluster.post("absent").json()["error"]["code"] == "model_not_found"
    assert cluster.http.get("/v1/models", headers={"host": "a.example"}).status_code == 403
    large = Client(cluster.url).sample(MODEL, x=[[0.1, 0.2]] * 50_000)
    assert_close(large.samples, [large.samples[0]] * 50_000)


def test_metrics_add_up_whichever_replica_is_asked(cluster, single):
    before = cluster.metric("requests_total", model=MODEL, code="200")
    with checked_traffic(cluster.url, single) as ended:
        ended.await_more(200)
    for _ in range(6):
        assert cluster.metric("requests_total", model=MODEL, code="200") == before + len(ended)
    assert all(cluster.metric("samples_total", replica=one) > 50 for one in cluster.answering())
    assert cluster.metric("batch_rows_sum", model=MODEL) > 3 * cluster.metric("batch_rows_count", model=MODEL)


def test_a_replica_that_hangs_is_left_out_of_the_metrics(cluster):
    def one_answers():
        with suppress(httpx.TimeoutException):  # the scrape itself went to the other
            reply = cluster.http.get("/metrics", timeout=8).raise_for_status()
            return len(set(re.findall(r'replica="(\w+)"', reply.text))) == 1

    victim = cluster.replicas[0]
    victim.suspend()
    try:
        eventually(one_answers, 25)
    finally:
        victim.resume()
    cluster.until(lambda: len(cluster.answering()) == 2, 120)


def test_closing_a_stream_stops_its_work(cluster):
    before = cluster.metric("evaluations_total")
    with Client(cluster.url) as client:
        steps = client.stream("fashion-meanflow", steps=4096, n=4)
        assert [next(steps).step for _ in range(3)] == [0, 1, 2]
        steps.close()
        eventually(lambda: cluster.metric("queued_rows") == 0, 10)
    assert cluster.metric("evaluations_total") - before < 4096


def test_no_request_is_lost_with_a_replica(cluster, single):
    before, victim = cluster.answering(), cluster.replicas[0]
    engines = victim.children()
    with checked_traffic(cluster.url, single) as ended:
        ended.await_more(50)
        victim.kill()
        ended.await_more(100)
    eventually(lambda: all(map(gone, engines)))
    cluster.until(lambda: len(cluster.answering() - before) == 1, 120)


def test_a_replica_whose_engines_cannot_run_is_replaced(cluster):
    victim = cluster.replicas[0]

    def kill_its_engines():
        with suppress(psutil.Error):
            for engine in victim.children():
                engine.kill()
        return gone(victim)

    cluster.until(kill_its_engines, 120)
    cluster.until(lambda: len(cluster.answering()) == 2, 120)
