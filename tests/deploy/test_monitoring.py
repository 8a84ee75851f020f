"""The dashboard and the alerts, on a real Prometheus that scrapes a real server."""

import json
import re
import subprocess
from pathlib import Path
from string import Template

import pytest
import yaml

from prometheus import CONFIG, Prometheus
from serving import KEY, ROOT, Server, eventually

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/fewstep.json").read_text())
VARIABLES = DASHBOARD["templating"]["list"]
TARGETS = {
    f"{panel['title']} {one['refId']}": one for panel in DASHBOARD["panels"] for one in panel["targets"]
}
[RULES] = [group["rules"] for group in yaml.safe_load(CONFIG.with_name("alerts.yml").read_text())["groups"]]
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")

METHODS = ["fm", "meanflow"]
STEPS = {1: "1", 2: "2", 12: "9-15", 16: "16", 128: "128"}
REPLICAS = [{"replica": "a"}, {"replica": "b"}]


def expand(target, **chosen):
    """The query as Grafana sends it."""
    given = {one["name"]: one.get("allValue") or one.get("current", {}).get("value") for one in VARIABLES}
    return Template(target["expr"]).safe_substitute(given | chosen, __rate_interval="5m", __range="15m")


def load(server):
    for _ in range(5):
        for method in METHODS:
            for steps in STEPS:
                server.sample(f"ring-{method}", steps=steps, n=4)
        server.sample("prod")
        assert server.post("prod", timeout=1e-6).status_code == 504
        assert server.post("ring-fm", steps=0).status_code == 422


@pytest.fixture(scope="module")
def server():
    splits = {"prod": [{"model": "ring-fm", "steps": 3, "share": 1}]}
    models = [f"ring-{method}" for method in METHODS]
    with Server(*models, "--no-compile", api_key=KEY, splits=json.dumps(splits)) as running:
        load(running)  # a rate needs its series to be there at the first scrape
        yield running


@pytest.fixture(scope="module")
def prometheus(server):
    with Prometheus(server.url, REPLICAS) as running:
        load(server)
        requests = len(REPLICAS) * server.metric("requests_total")
        eventually(lambda: running.query(f"sum(fewstep_requests_total) == {requests}"))
        yield running


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_every_query_has_data_from_all_replicas_together(prometheus, name):
    rows = prometheus.query(expand(TARGETS[name]))
    legend = set(re.findall(r"{{(\w+)}}", TARGETS[name].get("legendFormat", "")))
    assert rows
    for labels, _ in rows:
        assert "replica" not in labels
        assert legend <= labels.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "variable", [one for one in VARIABLES if one["type"] == "query"], ids=lambda v: v["name"]
)
def test_every_variable_has_values_that_narrow_the_first_panel(prometheus, variable):
    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    values = prometheus.get(f"label/{label}/values", **{"match[]": series})
    [target] = DASHBOARD["panels"][0]["targets"]
    assert len(values) > 1
    for value in values:
        narrowed = prometheus.query(expand(target, **{variable["name"]: value}))
        assert 0 < len(narrowed) < len(prometheus.query(expand(target)))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_the_first_panel_has_latency_against_steps_in_numeric_order(prometheus, method):
    panel = DASHBOARD["panels"][0]
    convert, sort, matrix = (transformation["options"] for transformation in panel["transformations"])
    order = sort["sort"][0]["field"]
    assert convert["conversions"] == [{"targetField": order, "destinationType": "number"}]

    rows = sorted(
        prometheus.query(expand(panel["targets"][0], size="2-8")), key=lambda row: int(row[0][order])
    )
    bars = {
        labels[matrix["rowField"]]: value for labels, value in rows if labels[matrix["columnField"]] == method
    }
    assert list(bars) == list(STEPS.values())
    assert bars["128"] > bars["1"]


@pytest.mark.slow
def test_the_alerts_load_and_name_real_metrics(prometheus):
    [group] = prometheus.get("rules")["groups"]
    assert [rule["name"] for rule in group["rules"]] == [rule["alert"] for rule in RULES]
    selectors = {one for rule in RULES for one in re.findall(r"(?:fewstep_\w+|\bup)(?:{.*?})?", rule["expr"])}
    unseen = {selector for selector in selectors if not prometheus.query(selector)}
    assert unseen == {'fewstep_requests_total{code="429"}'}  # the queue never filled


@pytest.mark.slow
def test_promtool_accepts_the_metrics_and_the_configuration(server):
    subprocess.run(["promtool", "check", "metrics"], input=server.http.get("/metrics").content, check=True)
    subprocess.run(["promtool", "check", "config", "--syntax-only", CONFIG], check=True)
    subprocess.run(["promtool", "test", "rules", RULE_TESTS], check=True)


def test_each_alert_is_tested_both_firing_and_quiet():
    cases = [
        case for test in yaml.safe_load(RULE_TESTS.read_text())["tests"] for case in test["alert_rule_test"]
    ]
    assert {(case["alertname"], "exp_alerts" in case) for case in cases} == {
        (rule["alert"], fires) for rule in RULES for fires in (True, False)
    }
