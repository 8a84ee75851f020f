import os
import subprocess
from pathlib import PurePath

import pytest
import yaml

from fewstep.settings import Settings
from serving import KEY, ROOT

DEPLOY = ROOT / "deploy"
SECRETS = {"FEWSTEP_API_KEY": KEY, "GRAFANA_PASSWORD": "pa55word"}


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


SERVICES = read("compose.yaml")["services"]
[JOB] = read("prometheus/prometheus.yml")["scrape_configs"]


def address(service):
    [port] = SERVICES[service]["ports"]
    return f"{service}:{port.rpartition(':')[2]}"


def mounted(service, path):
    """The file of this repository that `service` sees at `path`."""
    mounts = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
    [(source, target)] = [mount for mount in mounts if PurePath(path).is_relative_to(mount[1])]
    return DEPLOY / source / PurePath(path).relative_to(target)


@pytest.fixture
def validate(tmp_path):
    (no_secrets := tmp_path / "env").touch()  # in place of a deploy/.env

    def run(*files, **environment):
        command = ["docker-compose", f"--env-file={no_secrets}", *(f"--file={file}" for file in files)]
        environment["PATH"] = os.environ["PATH"]
        return subprocess.run(
            [*command, "config"], cwd=DEPLOY, env=environment, capture_output=True, text=True
        )

    return run


def test_every_published_port_is_on_loopback():
    services = [one for file in DEPLOY.glob("compose*.yaml") for one in read(file)["services"].values()]
    assert {port.split(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services)


def test_the_services_find_each_other(stages):
    assert address("fewstep") == f"fewstep:{stages['image'].environment['FEWSTEP_PORT']}"
    assert JOB["static_configs"] == [{"targets": [address("fewstep")]}]
    [source] = read("grafana/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://{address('prometheus')}"


def test_the_services_find_their_files():
    flags = dict(flag.split("=") for flag in SERVICES["prometheus"]["command"][1:])
    assert mounted("prometheus", flags["--config.file"]).is_file()
    home = mounted("grafana", SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    [provider] = read("grafana/dashboards/provider.yml")["providers"]
    assert list(mounted("grafana", provider["options"]["path"]).glob("*.json")) == [home]


def test_prometheus_starts_with_the_key_in_its_file(tmp_path):
    key, service = "a$b*%s\\n", SERVICES["prometheus"]
    assert service["environment"] == SERVICES["fewstep"]["environment"]
    command = [*service["entrypoint"], "cat", JOB["authorization"]["credentials_file"]]
    command = [word.replace("$$", "$").replace("/tmp/", f"{tmp_path}/") for word in command]
    assert subprocess.check_output(command, env={**os.environ, "FEWSTEP_API_KEY": key}, text=True) == key


def test_the_server_has_time_to_stop():
    grace = int(SERVICES["fewstep"]["stop_grace_period"].removesuffix("s"))
    assert grace > Settings.model_fields["shutdown_timeout"].default


@pytest.mark.slow
@pytest.mark.parametrize(("more", "device"), [([], "cpu"), (["compose.gpu.yaml"], "cuda")])
def test_compose_accepts_the_files(validate, more, device):
    result = validate("compose.yaml", *more, **SECRETS)
    assert (result.returncode, result.stderr) == (0, "")
    assert yaml.safe_load(result.stdout)["services"]["fewstep"]["build"]["args"] == {"DEVICE": device}


@pytest.mark.slow
@pytest.mark.parametrize("name", SECRETS)
def test_nothing_starts_without_a_secret(validate, name):
    others = {other: value for other, value in SECRETS.items() if other != name}
    for environment in (others, {**others, name: ""}):
        result = validate("compose.yaml", **environment)
        assert result.returncode != 0
        assert f"set {name} to" in result.stderr
