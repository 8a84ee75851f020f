import re

import pytest

import tiny
from fewstep.metrics import steps_label
from fewstep_client import Client
from prometheus import Prometheus
from serving import ROOT, Server, eventually


def test_latency_is_kept_by_model_steps_and_size(server):
    labels = {"model": "consistency", "method": "consistency", "steps": "9-15", "size": "9-64"}
    names = ["samples_total", "evaluations_total", "requests_total", "stage_duration_seconds_count"]
    before = [server.metric(name, model="consistency") for name in names]
    server.sample("consistency", steps=11, n=10)
    assert [
        server.metric(name, model="consistency") - old for name, old in zip(names, before, strict=True)
    ] == [10, 110, 1, 4]
    assert server.metric("request_duration_seconds_count", **labels) == 1
    assert server.metric("request_duration_seconds_bucket", le="0.0001", **labels) == 0
    assert server.metric("device_memory_bytes", device="cpu") > 1e7


def test_step_labels_are_few():
    assert [steps_label(steps) for steps in (1, 7, 8, 9, 15, 16, 17)] == [
        "1",
        "7",
        "8",
        "9-15",
        "9-15",
        "16",
        "17-31",
    ]
    assert len({steps_label(steps) for steps in range(1, 4097)}) == 26


def test_no_text_from_a_request_becomes_a_label(server):
    server.post("zebra")
    server.post("image", label="zebra", user="zebra")
    assert "zebra" not in server.http.get("/metrics").text
    assert server.metric("requests_total", model="unknown", code="404") >= 1


def test_an_odd_model_name_stays_text(tmp_path):
    name = 'мой "best", 100% \\ [red]'
    path = tiny.write(tmp_path / "a.safetensors", tiny.SPECS["fm"]).path
    with Server(f"{name}={path}", "--no-compile") as server, Client(server.url) as client:
        assert client.sample(name).model == name
        assert server.metric("samples_total", model=name) == 1


@pytest.mark.slow
def test_a_real_prometheus_sends_the_key_and_answers_the_documented_query(guarded):
    query = re.search(r"```promql\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)[1]

    def medians():
        guarded.sample("ring-fm", steps=4)
        wanted = {"model": "ring-fm", "steps": "4"}
        return [value for labels, value in prometheus.query(query) if labels == wanted]

    with Prometheus(guarded.url) as prometheus:
        assert eventually(medians)[0] > 0
