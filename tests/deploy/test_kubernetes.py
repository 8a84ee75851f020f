import kubernetes_validate
import pytest
import yaml

from fewstep.settings import PREFIX, Settings
from prometheus import Prometheus
from serving import KEY, ROOT, Server, eventually

FOLDER = ROOT / "deploy/kubernetes"
SCRAPE = FOLDER / "monitoring/scrape.yaml"
MANIFESTS = {
    one["kind"]: one for file in FOLDER.glob("*.yaml") for one in yaml.safe_load_all(file.read_text())
}
TEMPLATE = MANIFESTS["Deployment"]["spec"]["template"]
LABELS, POD = TEMPLATE["metadata"]["labels"], TEMPLATE["spec"]
[CONTAINER] = POD["containers"]
[PORT] = CONTAINER["ports"]
ENVIRONMENT = {variable["name"]: variable for variable in CONTAINER["env"]}


@pytest.fixture(scope="module")
def server():
    """With the pod's settings, though on a CPU."""
    given = {name.removeprefix(PREFIX).lower(): one.get("value", KEY) for name, one in ENVIRONMENT.items()}
    with Server("ring-fm", "--no-compile", "--device", "cpu", **given) as running:
        yield running


@pytest.mark.parametrize("kind", MANIFESTS)
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_their_schemas(kind, version):
    assert kubernetes_validate.validate(MANIFESTS[kind], version, strict=True) == version


def test_the_service_reaches_the_pods_from_inside_the_cluster_only(stages):
    service = MANIFESTS["Service"]["spec"]
    assert service["selector"] == MANIFESTS["Deployment"]["spec"]["selector"]["matchLabels"] == LABELS
    assert [port["targetPort"] for port in service["ports"]] == [PORT["name"]]
    assert PORT["containerPort"] == int(stages["image"].environment["FEWSTEP_PORT"])
    assert service.get("type", "ClusterIP") == "ClusterIP"
    assert POD["enableServiceLinks"] is False


def test_a_pod_needs_the_secret_and_a_gpu():
    assert ENVIRONMENT["FEWSTEP_API_KEY"]["valueFrom"]["secretKeyRef"].keys() == {"name", "key"}
    assert CONTAINER["resources"]["limits"]["nvidia.com/gpu"] == 1


def test_a_pod_can_write_its_cache_and_its_temporary_files(stages):
    volumes = {volume["name"]: volume["emptyDir"] for volume in POD["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in CONTAINER["volumeMounts"]}
    assert mounts.keys() == {*stages["image"].all("VOLUME"), "/tmp"}


def test_a_pod_has_time_to_stop():
    _, pause = CONTAINER["lifecycle"]["preStop"]["exec"]["command"]
    assert (
        POD["terminationGracePeriodSeconds"] > int(pause) + Settings.model_fields["shutdown_timeout"].default
    )


@pytest.mark.slow
@pytest.mark.parametrize("probe", ["startupProbe", "readinessProbe", "livenessProbe"])
def test_the_probes_need_no_key(server, probe):
    call = CONTAINER[probe]["httpGet"]
    assert call["port"] == PORT["name"]
    assert server.http.get(call["path"], headers={"authorization": ""}).status_code == 200


@pytest.mark.slow
def test_the_autoscaler_sees_a_pods_queue(server):
    [rule] = yaml.safe_load((FOLDER / "monitoring/adapter.yaml").read_text())["rules"]["custom"]
    [metric] = [one["pods"] for one in MANIFESTS["HorizontalPodAutoscaler"]["spec"]["metrics"]]
    query = rule["metricsQuery"].replace("<<.Series>>", metric["metric"]["name"])
    query = query.replace("<<.LabelMatchers>>", 'namespace="fewstep",pod=~"one|two"')
    query = query.replace("<<.GroupBy>>", "pod")

    found = {"namespace": "fewstep", "pod_name": "one", "pod_container_port_name": PORT["name"]}
    found |= {f"pod_label_{name}": value for name, value in LABELS.items()}
    target = {f"__meta_kubernetes_{name}": value for name, value in found.items()}
    with Prometheus(server.url, [target], SCRAPE) as prometheus:
        assert {labels["__name__"] for labels, _ in prometheus.query(rule["seriesQuery"])} == {
            metric["metric"]["name"]
        }
        assert prometheus.query(query) == [({"pod": "one"}, 0)]
        long = {"model": "ring-fm", "steps": 128, "n": 100_000, "stream": True}
        with server.http.stream("POST", "/v1/sample", json=long):
            assert eventually(lambda: prometheus.query(f"{query} > {metric['target']['averageValue']}"))
